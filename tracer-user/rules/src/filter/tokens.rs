//! Cuts a filter's text into words and signs.

/// `&&`, `||` and `!` become their words. `/` stands alone, since `net 192.0.2.0 / 24` is allowed.
pub fn split(text: &str) -> Vec<&str> {
    let in_word = |c: char| c.is_alphanumeric() || ".:-_".contains(c);
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        let length = match rest.find(|c| !in_word(c)).unwrap_or(rest.len()) {
            0 if ["&&", "||", "!="].iter().any(|sign| rest.starts_with(sign)) => 2,
            0 => first.len_utf8(),
            word => word,
        };
        tokens.push(match &rest[..length] {
            "&&" => "and",
            "||" => "or",
            "!" => "not",
            token => token,
        });
        rest = rest[length..].trim_start();
    }
    tokens
}
