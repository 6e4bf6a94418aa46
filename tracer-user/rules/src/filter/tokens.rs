//! Cuts a filter's text into words and signs.

const LONG_SIGNS: [&str; 8] = ["&&", "||", "!=", "==", "<=", ">=", "<<", ">>"];

/// `&&`, `||` and `!` become their words. `/` stands alone, since `net 192.0.2.0 / 24` is allowed, and so does `:`
/// between square brackets.
pub fn split(text: &str) -> Vec<&str> {
    let (mut tokens, mut brackets) = (Vec::new(), 0_usize);
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        let in_word = |c: char| c.is_alphanumeric() || ".-_".contains(c) || (c == ':' && brackets == 0);
        let length = match rest.find(|c| !in_word(c)).unwrap_or(rest.len()) {
            0 if LONG_SIGNS.iter().any(|sign| rest.starts_with(sign)) => 2,
            0 => first.len_utf8(),
            _ if first == '-' => 1,
            word => word,
        };
        brackets = (brackets + usize::from(first == '[')).saturating_sub(usize::from(first == ']'));
        tokens.push(match &rest[..length] {
            "&&" => "and",
            "||" => "or",
            "!" => "not",
            "==" => "=",
            token => token,
        });
        rest = rest[length..].trim_start();
    }
    tokens
}

/// The tokens that are still to be parsed.
pub struct Tokens<'a>(pub &'a [&'a str]);

impl<'a> Tokens<'a> {
    pub fn peek(&self) -> Option<&'a str> {
        self.0.first().copied()
    }

    pub fn advance(&mut self) -> Option<&'a str> {
        self.0.split_off_first().copied()
    }

    /// Finds the first row whose words are the next tokens, consumes them, and gives that row's value.
    pub fn take<T: Copy>(&mut self, rows: &[(&[&str], T)]) -> Option<T> {
        let comes = |words: &[&str]| {
            words.len() <= self.0.len() && words.iter().zip(self.0).all(|(word, next)| word.eq_ignore_ascii_case(next))
        };
        let &(words, value) = rows.iter().find(|row| comes(row.0))?;
        self.0 = &self.0[words.len()..];
        Some(value)
    }

    /// As [`Self::take`], for rows of one word.
    pub fn take_one<T: Copy>(&mut self, rows: &[(&'static str, T)]) -> Option<(&'static str, T)> {
        let next = self.peek()?;
        rows.iter().find(|row| row.0.eq_ignore_ascii_case(next)).inspect(|_| _ = self.advance()).copied()
    }

    pub fn skip(&mut self, word: &str) -> bool {
        self.take(&[(&[word], ())]).is_some()
    }
}
