//! Masks a traced command before it is recorded, so that no password, token or header value is stored or shown.
//!
//! A secret cannot be recognised, so this module recognises what is safe instead: the program's name, the options that
//! `programs.rs` lists for it, and the hosts and ports that it is told to reach. Every other word becomes `***`. That
//! includes all the arguments of a program that is not listed.

mod programs;
mod script;
#[cfg(test)]
mod tests;
mod url;

use self::programs::{Operands, Program, Takes};
use self::script::Token;

const MASK: &str = "***";

/// Gives the text to store for a name that is no secret, but is private: a host, a variable or an unlisted program.
pub(crate) type Rename<'a> = &'a mut dyn FnMut(&str) -> String;

/// A command as it may be recorded. The result has one word for each of `words`.
pub fn mask(words: &[String]) -> Vec<String> {
    mask_with(words, &mut str::to_owned)
}

/// The TARGET of `lasthop trace` as it may be recorded: without a URL's path and query.
pub fn mask_target(target: &str) -> String {
    mask_target_with(target, &mut str::to_owned)
}

pub(crate) fn mask_with(words: &[String], rename: Rename<'_>) -> Vec<String> {
    let mut masked = mask_command(words, rename);
    // The first word is the file that lasthop itself runs, so it is no secret even if it is not listed.
    let is_path = |word: &&String| word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-./_".contains(&byte));
    if let Some(program) = words.first().filter(is_path).filter(|_| masked[0] == MASK) {
        masked[0] = rename(program);
    }
    // A report warns that `kubectl exec` starts its command where it is not traced, whatever words surround these two.
    let is_runner = |word: &String| {
        programs::find(file_name(word)).is_some_and(|program| matches!(program.operands, Operands::Exec))
    };
    if let Some(runner) = words.iter().position(is_runner)
        && let Some(exec) = (runner..words.len()).find(|&at| words[at] == "exec")
    {
        masked[runner] = file_name(&words[runner]).into();
        masked[exec] = "exec".into();
    }
    masked
}

pub(crate) fn mask_target_with(target: &str, rename: Rename<'_>) -> String {
    url::service(target, rename).or_else(|| url::destination(target, true, rename)).unwrap_or_else(|| MASK.into())
}

pub fn is_known_program(name: &str) -> bool {
    programs::find(name).is_some()
}

/// Masks assignments, a program and its arguments, and the command that the program may run in its turn.
fn mask_command(words: &[String], rename: Rename<'_>) -> Vec<String> {
    let mut masked = Vec::with_capacity(words.len());
    while let Some(word) = words.get(masked.len()) {
        if let Some((variable, _)) = word.split_once('=') {
            masked.push(if is_variable(variable) { format!("{}={MASK}", rename(variable)) } else { MASK.into() });
            continue;
        }
        let name = file_name(word);
        let Some(program) = programs::find(name) else { break };
        masked.push(name.to_owned());
        let mut arguments = Arguments { program, rename: &mut *rename, operands: 0, has_masked: false };
        if !arguments.mask(words, &mut masked) {
            break;
        }
    }
    masked.resize(words.len(), MASK.into());
    masked
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn is_variable(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_uppercase())
        && name.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_')
}

/// A count, a port, a range of ports or a time, such as `5`, `0.5` or `10s`.
fn is_small_number(word: &str) -> bool {
    let is_digits = |part: &str| (1..=5).contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_digit());
    word.strip_suffix(['s', 'm', 'h']).unwrap_or(word).splitn(2, ['.', '-']).all(is_digits)
}

/// The script of `sh -c`.
fn mask_script(text: &str, rename: Rename<'_>) -> String {
    let Some(tokens) = script::split(text) else { return MASK.into() };
    let (mut masked, mut redirected) = (Vec::new(), false);
    for token in tokens {
        match token {
            Token::Operator(operator) => {
                redirected = operator.contains(['<', '>']);
                masked.push(operator.replace('\n', ";"));
            }
            // These words are a file's name, and perhaps more arguments of the command before the redirection.
            Token::Words(words) if redirected => masked.extend(words.iter().map(|_| MASK.to_owned())),
            Token::Words(words) => {
                let quote = |word: String| if word.contains(' ') { format!("'{word}'") } else { word };
                masked.extend(mask_command(&words, rename).into_iter().map(quote));
            }
        }
    }
    masked.join(" ")
}

/// The arguments of one listed program, as they are being masked.
struct Arguments<'a> {
    program: &'static Program,
    rename: Rename<'a>,
    /// How many words so far were neither an option nor an option's value.
    operands: usize,
    /// A word has been masked. If it was not quoted as it should have been, the next operands are the rest of it.
    has_masked: bool,
}

impl Arguments<'_> {
    /// Goes on from the first word that is not yet in `masked`. Returns whether it stopped at another command.
    fn mask(&mut self, words: &[String], masked: &mut Vec<String>) -> bool {
        let mut pending = Takes::Nothing;
        while let Some(word) = words.get(masked.len()) {
            let is_option = word.starts_with('-') && word != "-";
            let shown = if pending != Takes::Nothing {
                let value = self.value(pending, word);
                // Some values are optional, so this may have been an option with a value of its own.
                pending = if is_option && value.is_none() { Takes::Secret } else { Takes::Nothing };
                value
            } else if is_option {
                let option = self.option(word);
                if option.is_none() && matches!(self.program.operands, Operands::Command { .. } | Operands::Script) {
                    // Nothing tells where the command starts.
                    return false;
                }
                pending = option.as_ref().map_or(Takes::Secret, |(_, takes)| *takes);
                option.map(|(shown, _)| shown)
            } else if matches!(self.program.operands, Operands::Command { after } if after == self.operands) {
                return true;
            } else {
                self.operands += 1;
                self.operand(word)
            };
            self.has_masked |= shown.is_none();
            masked.push(shown.unwrap_or_else(|| MASK.into()));
        }
        false
    }

    /// A listed option as it is shown, and what it takes from the next word.
    fn option(&mut self, word: &str) -> Option<(String, Takes)> {
        if let Some(takes) = self.program.option(word) {
            return Some((word.to_owned(), takes));
        }
        let (name, takes, value) = self.program.option_with_value(word)?;
        if value.is_empty() && !name.ends_with('=') {
            return Some((word.to_owned(), takes));
        }
        // After a masked word, `-hunter2` may be the rest of a secret, and not the option `-h` with a host.
        let is_doubtful = self.has_masked && takes == Takes::Host && !name.ends_with('=');
        let value = if is_doubtful { None } else { self.value(takes, value) };
        self.has_masked |= value.is_none();
        Some((format!("{name}{}", value.as_deref().unwrap_or(MASK)), Takes::Nothing))
    }

    fn value(&mut self, takes: Takes, value: &str) -> Option<String> {
        match takes {
            Takes::Number => is_small_number(value).then(|| value.to_owned()),
            Takes::Host => url::destination(value, true, self.rename),
            Takes::Secret | Takes::Nothing => None,
        }
    }

    fn operand(&mut self, word: &str) -> Option<String> {
        match self.program.operands {
            Operands::Hosts => url::destination(word, !self.has_masked, self.rename),
            Operands::HostAndPort if self.operands == 2 && !self.has_masked => self.value(Takes::Number, word),
            Operands::HostAndPort if self.operands == 1 => url::destination(word, !self.has_masked, self.rename),
            Operands::Url if self.operands == 1 => url::destination(word, false, self.rename),
            Operands::Script if self.operands == 1 => Some(mask_script(word, self.rename)),
            Operands::Command { .. } => {
                (is_small_number(word) || ["netns", "exec"].contains(&word)).then(|| word.to_owned())
            }
            _ => None,
        }
    }
}
