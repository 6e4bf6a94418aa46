//! Splits a shell script into its simple commands and the operators between them.
//!
//! A library that splits words does not say whether a `;` was quoted, and that decides whether a command follows.

const OPERATORS: &str = ";&|()<>\n";
/// After these, quotes no longer pair up in the simple way: substitutions, `$'…'` strings and here-documents.
const UNSUPPORTED: [&str; 5] = ["$(", "${", "`", "$'", "<<"];

pub enum Token {
    /// Without their quotes.
    Words(Vec<String>),
    Operator(String),
}

/// None if the script has a comment, an unclosed quote, or syntax that is not supported.
pub fn split(script: &str) -> Option<Vec<Token>> {
    if UNSUPPORTED.iter().any(|syntax| script.contains(syntax)) {
        return None;
    }
    let (mut tokens, mut characters) = (Vec::new(), script.chars().peekable());
    let ends_word = |character: &char| OPERATORS.contains(*character) || matches!(character, ' ' | '\t');
    while let Some(first) = characters.peek().copied() {
        if matches!(first, ' ' | '\t') {
            characters.next();
        } else if first == '#' {
            return None;
        } else if OPERATORS.contains(first) {
            let operator = std::iter::from_fn(|| characters.next_if(|character| OPERATORS.contains(*character)));
            tokens.push(Token::Operator(operator.collect()));
        } else {
            let (mut word, mut quote) = (String::new(), None);
            while let Some(character) = characters.next_if(|character| quote.is_some() || !ends_word(character)) {
                match (quote, character) {
                    (None, '\'' | '"') => quote = Some(character),
                    (Some(open), _) if open == character => quote = None,
                    (None | Some('"'), '\\') => word.extend(Some(characters.next()?).filter(|next| *next != '\n')),
                    _ => word.push(character),
                }
            }
            match tokens.last_mut() {
                _ if quote.is_some() => return None,
                Some(Token::Words(words)) => words.push(word),
                _ => tokens.push(Token::Words(vec![word])),
            }
        }
    }
    Some(tokens)
}
