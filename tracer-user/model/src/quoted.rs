//! Lists of names for error messages.

const MOST_SHOWN: usize = 5;

/// The first few names in sorted order, each quoted, and then how many more there are.
pub fn quoted_list(mut names: Vec<String>) -> String {
    names.sort();
    names.dedup();
    let shown: Vec<String> = names.iter().take(MOST_SHOWN).map(|name| format!("{name:?}")).collect();
    let more = names.len().saturating_sub(MOST_SHOWN);
    shown.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}
