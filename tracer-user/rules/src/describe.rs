//! Turns a chain and an index into the rule that is recorded: its text, its action and its neighbours.

use super::{Chain, Effect, Element, Nat, NatKind, Program, Source, Span, Step, Table, Value, Verdict};
use super::{address_from, big_endian, iptables, meta, nft, service};
use lasthop_model::{Action, Backend, Endpoint, Family, NeighbourRule, Rule, RuleMatch};

/// How many rules on each side are given as neighbours.
const AROUND: usize = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Text {
    pub text: String,
    /// Some match or expression could not be decoded, and is shown by its name only.
    pub partial: bool,
}

/// The texts of a run of rules, all in one syntax: iptables' if it could have written every one of them.
fn texts(chain: &Chain, indices: std::ops::Range<usize>, source: &mut dyn Source) -> (Backend, Vec<Text>) {
    let programs: Vec<&Program> = indices.map(|index| chain.rule(index, source)).collect();
    let ipv6 = chain.table.family == Family::Ip6;
    if chain.iptables
        && let Some(texts) = programs.iter().map(|program| iptables::render(program, ipv6)).collect()
    {
        return (if chain.table.legacy { Backend::IptablesLegacy } else { Backend::IptablesNft }, texts);
    }
    (Backend::Nftables, programs.iter().map(|program| nft::render(program, &chain.table, source)).collect())
}

/// The rule at an index, or with None the chain's policy.
pub fn describe(chain: &Chain, index: Option<usize>, source: &mut dyn Source) -> Rule {
    Rule::clone(chain.described(index).get_or_init(|| Box::new(describe_uncached(chain, index, source))))
}

fn describe_uncached(chain: &Chain, index: Option<usize>, source: &mut dyn Source) -> Rule {
    let at = index.unwrap_or(chain.len());
    let first = at.saturating_sub(AROUND);
    let (backend, texts) = texts(chain, first..chain.len().min(at + AROUND + 1), source);
    let drops = chain.base.as_ref().is_some_and(|base| base.drops);
    let mut rule = Rule {
        backend,
        family: chain.table.family,
        table: chain.table.name.clone(),
        chain: chain.name.clone(),
        position: index.map(|index| index as u32 + 1),
        text: policy_text(drops),
        action: if drops { Action::Drop } else { Action::Accept },
        policy: index.is_none(),
        partial: false,
        unread: None,
        service: None,
        neighbours: Vec::new(),
    };
    for (other, Text { text, partial }) in (first..).zip(texts) {
        if other == at {
            let program = chain.rule(at, source);
            (rule.text, rule.partial, rule.action) = (text, partial, action(program));
            rule.service = service::from_rule(&chain.table.name, &chain.name, program);
        } else {
            rule.neighbours.push(NeighbourRule { position: other as u32 + 1, text });
        }
    }
    rule
}

/// Adds the element of a set by which a packet matched, and what that says about a Service.
pub fn with_element(
    matched: &mut RuleMatch,
    table: &Table,
    program: &Program,
    found: Option<(String, Element)>,
    source: &mut dyn Source,
) {
    let Some((set, element)) = found else { return };
    matched.element = nft::render_element(program, table, &set, &element, source);
    if table.name == service::NFT_TABLE {
        matched.rule.service = service::from_element(&set, &element).or(matched.rule.service.take());
    }
}

pub fn policy_text(drops: bool) -> String {
    format!("policy {}", if drops { "DROP" } else { "ACCEPT" })
}

impl From<&Verdict> for Action {
    fn from(verdict: &Verdict) -> Self {
        match verdict {
            Verdict::Accept => Self::Accept,
            Verdict::Drop => Self::Drop,
            Verdict::Queue => Self::Queue,
            Verdict::Stolen => Self::Other,
            Verdict::Continue => Self::Continue,
            Verdict::Return => Self::Return,
            Verdict::Jump(chain) => Self::Jump(chain.clone()),
            Verdict::Goto(chain) => Self::Goto(chain.clone()),
        }
    }
}

/// What a rule does to any packet that it matches.
pub fn action(program: &Program) -> Action {
    let acts = program.steps.iter().rev().filter_map(|step| match step {
        Step::Verdict(Verdict::Continue) => None,
        Step::Verdict(verdict) => Some(verdict.into()),
        Step::Nat(nat) | Step::Target(_, Effect::Nat(nat)) => Some(nat_action(nat)),
        Step::Reject { .. } | Step::Target(_, Effect::Reject) => Some(Action::Reject),
        Step::Queue { .. } | Step::Target(_, Effect::Queue) => Some(Action::Queue),
        Step::Target(_, Effect::Divert) => Some(Action::Accept),
        Step::Assign { place: Value::Meta(meta::MARK), .. } | Step::Target(_, Effect::Mark(_)) => Some(Action::Mark),
        Step::VerdictMap { .. } | Step::Target(_, Effect::Unknown) | Step::Unknown(_) => Some(Action::Other),
        _ => None,
    });
    acts.into_iter().next().unwrap_or(Action::Continue)
}

fn nat_action(nat: &Nat) -> Action {
    fn single(span: &Span) -> Option<&[u8]> {
        if let Span { first: Value::Constant(bytes), last: None } = span { Some(bytes) } else { None }
    }
    let destination = || {
        let port = match &nat.port {
            Some(port) => Some(big_endian(single(port)?.get(..2)?) as u16),
            None => None,
        };
        Some(Endpoint { address: address_from(single(nat.address.as_ref()?)?)?, port })
    };
    match nat.kind {
        NatKind::Source => Action::Snat,
        NatKind::Destination => Action::Dnat(destination()),
        NatKind::Masquerade => Action::Masquerade,
        NatKind::Redirect => Action::Redirect,
    }
}

/// Makes a rule's action what the kernel said happened. The kernel reports NAT as accept and REJECT as drop, so
/// those two actions are kept.
pub fn apply_verdict(rule: &mut Rule, verdict: &Verdict) {
    // Where modules have no BTF, the probe cannot read a policy, and the one read over netlink stands.
    if rule.policy && *verdict == Verdict::Continue {
        if rule.text.is_empty() {
            rule.text = "policy unknown".into();
        }
        return;
    }
    rule.action = match (verdict, &rule.action) {
        (Verdict::Drop, Action::Reject) => Action::Reject,
        (Verdict::Accept, Action::Dnat(_) | Action::Redirect | Action::Snat | Action::Masquerade)
        | (Verdict::Continue, Action::Mark) => return,
        _ => verdict.into(),
    };
    if rule.policy {
        rule.text = policy_text(*verdict == Verdict::Drop);
    }
}
