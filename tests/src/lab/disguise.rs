//! Other names and addresses for the same lab, to show that no verdict rests on them.

/// Replacements that are made in all that goes into the lab, and in all that is expected of it.
#[derive(Clone, Debug, Default)]
pub struct Disguise(Vec<(&'static str, String)>);

impl Disguise {
    pub fn from_seed(seed: u64) -> Self {
        let [pods, services, nodes, name, ..] = seed.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes();
        Self(vec![
            ("10.42.", format!("172.{}.", 16 + pods % 15)),
            ("10.43.", format!("100.{}.", 64 + services % 64)),
            ("192.0.2.", format!("198.18.{nodes}.")),
            ("node-a", format!("work{name}")),
            ("node-b", format!("pool{name}")),
            ("shop/", format!("team{name}/")),
            ("namespace: shop", format!("namespace: team{name}")),
            ("cni0", format!("cbr{name}")),
            ("flannel.1", format!("ovl{name}")),
            ("v-", format!("p{name}")),
        ])
    }

    pub fn apply(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, (usual, other)| replace_word_starts(&text, usual, other))
    }
}

fn replace_word_starts(text: &str, usual: &str, other: &str) -> String {
    let mut pieces = text.split(usual);
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |done, piece| {
        let inside_word = done.ends_with(|last: char| last.is_ascii_alphanumeric());
        done + if inside_word { usual } else { other } + piece
    })
}
