//! Takes what people type in place of a command line: what they know from kubectl, curl and nc.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, bail};
use clap::Command;
use lasthop_model::command_line;
use lasthop_model::target::{Target, Workload};

/// The command line that was meant. Where that would run a program as root, the error has the line to type instead.
pub fn meant(mut words: Vec<OsString>, command: &Command) -> Result<Vec<OsString>> {
    let text = |word: &OsString| word.to_string_lossy().into_owned();
    let Some(first) = words.get(1).map(text) else { return Ok(words) };
    if command.find_subcommand(&first).is_none() && first != "help" {
        let is_recording = [".hop", ".hop.gz"].iter().any(|ending| first.ends_with(ending));
        let is_address = first.contains(['.', ':', '/']) && !first.starts_with('-');
        let runs_commands = command.find_subcommand("show").is_some();
        let is_command = runs_commands && (first == "--" || (words.len() > 2 && is_a_client(&first)));
        match is_recording && runs_commands {
            true => words.insert(1, "show".into()),
            false if is_address || is_command => words.insert(1, "trace".into()),
            false => {}
        }
    }
    let Some((at, verb)) =
        words.iter().enumerate().skip(1).find_map(|(at, word)| Some((at, command.find_subcommand(word)?)))
    else {
        return Ok(words);
    };
    let plain = read_flags(&mut words, at + 1, verb)?;
    if let ("trace", [first, rest @ ..]) = (verb.get_name(), &plain[..]) {
        let (target, name) = (text(&words[*first]), command.get_bin_name().unwrap_or(command.get_name()));
        let line = |middle: &str, from: usize| {
            let quoted = |part: &[OsString]| part.iter().map(|word| quote(&text(word))).collect::<Vec<_>>();
            [vec![name.to_owned()], quoted(&words[1..*first]), vec![middle.to_owned()], quoted(&words[from..])]
                .concat()
                .join(" ")
        };
        let port =
            rest.first().filter(|&&next| next == first + 1).and_then(|&next| text(&words[next]).parse::<u16>().ok());
        let joined = port
            .map(|port| if target.contains(':') { format!("[{target}]:{port}") } else { format!("{target}:{port}") });
        let takes_a_command = verb.get_arguments().any(|argument| argument.is_last_set());
        if target.parse::<Target>().is_ok() {
            return Ok(words);
        } else if takes_a_command && is_a_client(&target) {
            bail!("{target} is a command, so put -- before it: {}", line("--", *first));
        } else if is_a_client(&target) {
            bail!("{name} runs no command; give it the URL or the HOST:PORT that {target} would call");
        } else if let Some(joined) = joined.filter(|joined| joined.parse::<Target>().is_ok()) {
            bail!("write the port after a colon: {}", line(&quote(&joined), first + 2));
        }
    }
    Ok(words)
}

fn quote(word: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_./:=,@+".contains(letter);
    match !word.is_empty() && word.chars().all(is_plain) {
        true => word.to_owned(),
        false => shlex::try_quote(word).map_or_else(|_| word.to_owned(), Into::into),
    }
}

/// Whether it is a program's name or path. Nothing is run.
fn is_a_client(word: &str) -> bool {
    let on_path = || {
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(word).is_file())
    };
    command_line::is_known_program(word) || if word.contains('/') { Path::new(word).is_file() } else { on_path() }
}

/// Turns kubectl's `-o FORMAT` into lasthop's flag, and returns the indexes of the words that are neither flags nor their
/// values. It stops at `--`, and at what looks like a command, whose flags are its own.
fn read_flags(words: &mut Vec<OsString>, mut at: usize, verb: &Command) -> Result<Vec<usize>> {
    let takes_a_value = |word: &str| {
        // In `-vw FILE`, the first letter that takes a value must be the last.
        let has_value = |letter: char| {
            verb.get_arguments().any(|flag| flag.get_short() == Some(letter) && flag.get_action().takes_values())
        };
        let ends_in_one = word.starts_with('-') && word.find(has_value).is_some_and(|at| at + 1 == word.len());
        let is_it = |flag: &&clap::Arg| match word.strip_prefix("--") {
            Some(long) => flag.get_long() == Some(long) || flag.get_all_aliases().unwrap_or_default().contains(&long),
            None => ends_in_one && flag.get_short() == word.chars().last(),
        };
        // The plugin's flags for the cluster belong to no one command.
        ["--kubeconfig", "--context", "--namespace", "-n"].contains(&word) && verb.get_name() == "trace"
            || verb.get_arguments().find(is_it).is_some_and(|flag| flag.get_action().takes_values())
    };
    let has = |name: &str| verb.get_arguments().any(|flag| flag.get_long() == Some(name));
    let mut plain = Vec::new();
    while let Some(word) = words.get(at).map(|word| word.to_string_lossy().into_owned()).filter(|word| word != "--") {
        let attached = ["--output=", "-o=", "-o"].iter().find_map(|flag| word.strip_prefix(flag));
        if let Some(attached) = attached.or((word == "--output").then_some("")).filter(|_| has("json")) {
            let next =
                words.get(at + 1).filter(|_| attached.is_empty()).map(|next| next.to_string_lossy().into_owned());
            let flag = match &*next.as_deref().unwrap_or(attached).to_lowercase() {
                "json" => "--json",
                "wide" if verb.get_arguments().any(|flag| flag.get_short() == Some('v')) => "-v",
                _ if has("write") => bail!("-o takes only json; for a recording, use -w FILE.hop"),
                _ => bail!("-o takes only json"),
            };
            words.splice(at..at + 1 + usize::from(next.is_some()), [flag.into()]);
        } else if takes_a_value(&word) {
            at += 1;
        } else if !word.starts_with('-') {
            plain.push(at);
            if verb.get_name() == "trace" && plain.len() == 1 && is_a_client(&word) && word.parse::<Target>().is_err() {
                break;
            }
        }
        at += 1;
    }
    Ok(plain)
}

/// The value of `-n`, with or without the `ns/` that `kubectl get -o name` puts before it.
pub fn namespace(text: &str) -> Result<String, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let name = ["ns/", "namespace/"].iter().find_map(|kind| text.strip_prefix(kind)).unwrap_or(&text);
    let is_label =
        (1..=63).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    is_label.then(|| name.to_owned()).ok_or("a Kubernetes namespace has only letters, digits and hyphens")
}

/// A target, with `namespace` put into `svc/NAME`.
pub fn service_in(target: &str, namespace: Option<&str>) -> String {
    let is_service = target.parse::<Target>().is_ok_and(|target| target.service().is_some());
    match (target.trim().split_once('/'), namespace) {
        (Some((kind, name)), Some(namespace)) if is_service && !name.contains('/') => {
            format!("{kind}/{namespace}/{name}")
        }
        _ => target.to_owned(),
    }
}

/// A source, with `namespace` put into `KIND/NAME`. A name alone may be a container's or a network namespace's.
pub fn source_in(source: &str, namespace: Option<&str>) -> String {
    let lacks_one = Workload::parse(source).is_some_and(|workload| workload.namespace.is_none());
    match (source.trim().split_once('/'), namespace) {
        (Some((kind, name)), Some(namespace)) if lacks_one => format!("{kind}/{namespace}/{name}"),
        _ => source.to_owned(),
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn meant_by(line: &str) -> String {
        let words = line.split(' ').map(OsString::from).collect();
        meant(words, &crate::cli::Cli::command())
            .map_or_else(|error| error.to_string(), |words| words.join(" ".as_ref()).display().to_string())
    }

    #[test]
    fn what_was_meant_is_run_or_printed() {
        for (typed, result) in [
            ("lasthop 192.0.2.80:80 -o json", "lasthop trace 192.0.2.80:80 --json"),
            ("lasthop svc/shop/web --from curl", "lasthop trace svc/shop/web --from curl"),
            ("lasthop a.hop -ojson", "lasthop show a.hop --json"),
            ("lasthop check --output=JSON a.hop", "lasthop check --json a.hop"),
            ("lasthop trace -vw /bin/sh 192.0.2.80:80", "lasthop trace -vw /bin/sh 192.0.2.80:80"),
            ("lasthop sweep -o wide", "lasthop sweep -v"),
            ("lasthop -- curl -o json web", "lasthop trace -- curl -o json web"),
            (
                "lasthop trace --from a curl -o x http://web/?a&b",
                "lasthop trace --from a -- curl -o x 'http://web/?a&b'",
            ),
            ("lasthop curl http://web", "put -- before it: lasthop trace -- curl http://web"),
            ("lasthop trace 192.0.2.80 80 -v", "after a colon: lasthop trace 192.0.2.80:80 -v"),
            ("lasthop trace web:80 -o web.hop", "use -w FILE.hop"),
            ("lasthop watch -n port 80", "lasthop watch -n port 80"),
            ("lasthop tarce web:80", "lasthop tarce web:80"),
        ] {
            assert!(meant_by(typed).ends_with(result), "{typed}: {}", meant_by(typed));
        }
    }

    #[test]
    fn a_namespace_is_added_only_where_one_is_lacking() {
        let shop = Some("shop");
        assert_eq!(
            ["svc/web:80", "svc/a/web", "http://web/a"].map(|one| service_in(one, shop)),
            ["svc/shop/web:80", "svc/a/web", "http://web/a"]
        );
        assert_eq!(
            ["deploy/web", "pod/a/web", "a/web", "web"].map(|one| source_in(one, shop)),
            ["deploy/shop/web", "pod/a/web", "a/web", "web"]
        );
    }
}
