//! Follows a walk through nftables chains, to know each match's chain and depth. The kernel reports neither.

use tracer_common::event::RuleEvent;

use crate::inventory::rules::{NftHit, NftVerdict};
use crate::kernel::layout::Layout;
use lasthop_model::Family;
use lasthop_rules::nla::c_text;

/// `NFT_TRACETYPE_*`.
pub const POLICY: u32 = 1;
pub const RETURN: u32 = 2;

/// The base chain that a walk starts in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Base {
    pub family: Family,
    pub table: String,
    pub table_handle: Option<u64>,
    pub chain: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Rule { handle: u64, verdict: NftVerdict },
    EndOfChain,
    Policy(NftVerdict),
}

pub fn verdict(code: i32, target: impl FnOnce() -> String) -> NftVerdict {
    match code {
        -3 => NftVerdict::Jump(target()),
        -4 => NftVerdict::Goto(target()),
        -5 => NftVerdict::Return,
        -2 | -1 => NftVerdict::Continue,
        // The upper bits hold an errno or a queue's number.
        _ => match code & 0xff {
            0 => NftVerdict::Drop,
            1 => NftVerdict::Accept,
            3 => NftVerdict::Queue,
            _ => NftVerdict::Stolen,
        },
    }
}

impl Step {
    pub fn probed(event: &RuleEvent, layout: &Layout) -> Self {
        let verdict = verdict(event.verdict, || c_text(&event.target));
        match (event.step, layout.rule_handle(event.rule)) {
            (POLICY, _) => Self::Policy(verdict),
            // Older kernels mark a chain's end so, and their rule pointer then means nothing.
            (RETURN, _) if verdict == NftVerdict::Continue => Self::EndOfChain,
            (_, None) => Self::EndOfChain,
            (_, Some(handle)) => Self::Rule { handle, verdict },
        }
    }

    pub fn drops(&self) -> bool {
        matches!(self, Self::Rule { verdict: NftVerdict::Drop, .. } | Self::Policy(NftVerdict::Drop))
    }
}

/// One packet's place in a walk.
///
/// After a lost event it may name the wrong chain. Handles are unique in a table, so the rule is then not found,
/// and never mistaken for another.
#[derive(Debug, Default)]
pub struct Walker {
    /// The name of the base chain that the walk began in.
    base_chain: String,
    /// The chains that will be returned to, and last the current one.
    stack: Vec<Frame>,
    /// The last match, which also names the walk's table. It is written over, so that a match allocates no names.
    hit: Option<NftHit>,
}

#[derive(Debug)]
struct Frame {
    /// None for the base chain.
    chain: Option<String>,
    depth: u8,
}

impl Walker {
    /// Makes the next step the first of a walk.
    pub fn restart(&mut self) {
        self.stack.clear();
    }

    /// Returns the match that a step is. The end of a chain is none.
    pub fn step(&mut self, base: &Base, step: Step, time: u64) -> Option<&NftHit> {
        let Base { family, table, table_handle, chain: base_chain } = base;
        let hit = self.hit.get_or_insert_with(|| NftHit {
            family: *family,
            table: String::new(),
            table_handle: None,
            chain: String::new(),
            handle: None,
            verdict: NftVerdict::Continue,
            depth: 0,
            time,
        });
        let same_table = (&hit.family, &hit.table, &hit.table_handle) == (family, table, table_handle);
        if self.stack.is_empty() || !same_table || self.base_chain != *base_chain {
            (hit.family, hit.table_handle) = (*family, *table_handle);
            hit.table.clone_from(table);
            self.base_chain.clone_from(base_chain);
            self.stack.clear();
            self.stack.push(Frame { chain: None, depth: 0 });
        }
        match step {
            Step::EndOfChain => {
                self.stack.pop();
                return None;
            }
            Step::Policy(verdict) => {
                self.stack.clear();
                hit.chain.clone_from(base_chain);
                (hit.handle, hit.verdict, hit.depth, hit.time) = (None, verdict, 0, time);
            }
            Step::Rule { handle, verdict } => {
                let here = self.stack.last()?;
                hit.chain.clone_from(here.chain.as_ref().unwrap_or(base_chain));
                (hit.handle, hit.verdict, hit.depth, hit.time) = (Some(handle), verdict, here.depth, time);
                let entered = |chain: &String| Frame { chain: Some(chain.clone()), depth: hit.depth.saturating_add(1) };
                match &hit.verdict {
                    NftVerdict::Continue => {}
                    NftVerdict::Jump(chain) => self.stack.push(entered(chain)),
                    NftVerdict::Goto(chain) => *self.stack.last_mut()? = entered(chain),
                    NftVerdict::Return => drop(self.stack.pop()),
                    _ => self.stack.clear(),
                }
            }
        }
        Some(hit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_goto_returns_to_the_last_jump() {
        let base = Base { family: Family::Ip, table: "t".into(), table_handle: None, chain: "base".into() };
        let rule = |verdict| Step::Rule { handle: 1, verdict };
        let steps = [
            rule(NftVerdict::Jump("a".into())),
            rule(NftVerdict::Goto("b".into())),
            rule(NftVerdict::Continue),
            Step::EndOfChain,
            rule(NftVerdict::Continue),
            Step::EndOfChain,
            Step::Policy(NftVerdict::Accept),
            rule(NftVerdict::Drop),
        ];
        let mut walker = Walker::default();
        let place = |step| walker.step(&base, step, 0).map(|hit| format!("{} {}", hit.chain, hit.depth));
        let places: Vec<String> = steps.into_iter().filter_map(place).collect();
        assert_eq!(places, ["base 0", "a 1", "b 2", "base 0", "base 0", "base 0"]);
    }

    #[test]
    fn a_drop_with_an_errno_is_a_drop() {
        assert_eq!([1 << 16, -(1 << 16)].map(|code| verdict(code, String::new)), [NftVerdict::Drop, NftVerdict::Drop]);
    }
}
