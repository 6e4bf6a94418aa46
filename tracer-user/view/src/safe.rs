//! Text from rules, pods and recordings, made harmless to show.

use std::borrow::Cow;
use std::fmt::Write;

/// A character that a terminal obeys, or that reorders or hides the text around it.
pub fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character,
            '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}')
}

/// `text` on one line, with each unsafe character spelt out, as in `\x1b` or `\u{202e}`.
pub fn text(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut safe = String::new();
    for character in text.chars() {
        let _ = match u32::from(character) {
            _ if !is_unsafe(character) => safe.write_char(character),
            code @ ..0x80 => write!(safe, "\\x{code:02x}"),
            code => write!(safe, "\\u{{{code:x}}}"),
        };
    }
    safe.into()
}

/// As [`text`], for an HTML element or a quoted attribute.
pub fn html(raw: &str) -> String {
    text(raw)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
        .replace('\'', "&#39;")
}

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_and_markup_stay_text() {
        assert_eq!(super::text("a\x1b[2J\n\u{9b}\u{202e}é→"), "a\\x1b[2J\\x0a\\u{9b}\\u{202e}é→");
        assert_eq!(super::html("<b a='\"'>&\x07"), "&lt;b a=&#39;&quot;&#39;&gt;&amp;\\x07");
    }
}
