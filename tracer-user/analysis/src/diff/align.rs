//! Two lists of hops side by side, by their longest common subsequence.

use super::path::Key;

/// Beyond this many cells, only the common start is aligned.
const MAX_CELLS: usize = 1 << 22;

/// A hop of either packet or of both, as indexes into their `hops`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    pub good: Option<usize>,
    pub bad: Option<usize>,
}

impl Row {
    pub fn is_shared(&self) -> bool {
        self.good.is_some() && self.bad.is_some()
    }
}

pub fn rows(good: &[Key], bad: &[Key]) -> Vec<Row> {
    let shared = |(good, bad): (&Key, &Key)| Row { good: Some(good.hop), bad: Some(bad.hop) };
    let mut rows: Vec<Row> = good.iter().zip(bad).take_while(|(good, bad)| good.id == bad.id).map(shared).collect();
    let (good, bad) = (&good[rows.len()..], &bad[rows.len()..]);

    let (mut g, mut b) = (0, 0);
    if good.len().saturating_mul(bad.len()) <= MAX_CELLS {
        // common[g][b] is the length of the longest common subsequence of good[g..] and bad[b..].
        let mut common = vec![vec![0_u16; bad.len() + 1]; good.len() + 1];
        for g in (0..good.len()).rev() {
            for b in (0..bad.len()).rev() {
                let same = good[g].id == bad[b].id;
                common[g][b] = if same { common[g + 1][b + 1] + 1 } else { common[g + 1][b].max(common[g][b + 1]) };
            }
        }
        while g < good.len() && b < bad.len() {
            if good[g].id == bad[b].id {
                rows.push(shared((&good[g], &bad[b])));
                (g, b) = (g + 1, b + 1);
            } else if common[g + 1][b] >= common[g][b + 1] {
                rows.push(Row { good: Some(good[g].hop), bad: None });
                g += 1;
            } else {
                rows.push(Row { good: None, bad: Some(bad[b].hop) });
                b += 1;
            }
        }
    }
    rows.extend(good[g..].iter().map(|key| Row { good: Some(key.hop), bad: None }));
    rows.extend(bad[b..].iter().map(|key| Row { good: None, bad: Some(key.hop) }));
    rows
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn keys(letters: &str) -> Vec<Key> {
        letters.chars().enumerate().map(|(hop, letter)| Key { hop, id: letter.into() }).collect()
    }

    #[test]
    fn paths_meet_again_after_an_extra_hop() {
        let rows = rows(&keys("abd"), &keys("abcd"));
        assert_eq!(rows[2..], [Row { good: None, bad: Some(2) }, Row { good: Some(2), bad: Some(3) }]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_hop_has_one_row_and_shared_rows_agree(good in "[abc]{0,12}", bad in "[abc]{0,12}") {
            let rows = rows(&keys(&good), &keys(&bad));
            prop_assert!(rows.iter().filter_map(|row| row.good).eq(0..good.len()));
            prop_assert!(rows.iter().filter_map(|row| row.bad).eq(0..bad.len()));
            for (g, b) in rows.iter().filter_map(|row| row.good.zip(row.bad)) {
                prop_assert_eq!(good.as_bytes()[g], bad.as_bytes()[b]);
            }
            prop_assert_eq!(rows.iter().all(Row::is_shared), good == bad);
        }
    }
}
