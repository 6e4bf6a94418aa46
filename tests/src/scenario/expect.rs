//! What a flow's JSON must say.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::lab::{Lab, Topology, in_guest};

/// A pattern is text that must occur, in any letter case; `*` in it stands for anything.
#[derive(Clone, Copy, Debug)]
pub enum Expect {
    Outcome(&'static str),
    Cause(&'static str),
    NoCause,
    /// A pattern for `NAMESPACE BACKEND TABLE CHAIN POSITION BASIS TEXT`. A policy's position is `policy`.
    LastRule(&'static str),
    DecidingRule(&'static str),
    ShadowedRule(&'static str),
    /// A pattern for `PROGRAM BASIS`, followed by `KIND NAME` for each object.
    Owner(&'static str),
    NoOwner,
    /// A pattern for the commands to run next.
    Next(&'static str),
    /// A pattern for what the trace says it did not test.
    Untested(&'static str),
    /// The namespace in which it ended.
    EndsIn(&'static str),
    /// A pattern for the summary and the evidence.
    Says(&'static str),
    /// A device, chain or namespace on the way.
    Via(&'static str),
    Backend(&'static str),
    /// A pattern for the JSON of the hops.
    Hops(&'static str),
    /// A pattern for `OK KIND DETAIL` of the answer, such as `false http 503`.
    Answer(&'static str),
    /// A pattern for `PROCESS FLOW LINKED_BY` of an onward flow.
    OpenedBy(&'static str),
    /// A kind of delay that made it slow.
    Delay(&'static str),
    /// Holds only where there are kprobes.
    WithKprobes(&'static Expect),
    /// Holds only where the kernel says why it drops a packet. Elsewhere no cause may be named.
    WithDropReasons(&'static Expect),
    /// Holds only where the pods are on a bridge.
    WhenBridged(&'static Expect),
    /// Holds only where the pods are routed.
    WhenRouted(&'static Expect),
}

impl Expect {
    pub const HEALTHY: [Self; 2] = [Self::Outcome("delivered"), Self::NoCause];

    /// What was seen in its place, if it does not hold.
    fn miss(self, lab: &Lab, flow: &Value) -> Option<String> {
        let verdict = &flow["verdict"];
        let equals = |seen: &Value, wanted| (*seen != lab.spell(wanted)).then(|| seen.to_string());
        let matches = |seen: String, pattern| (!occurs(&lab.spell(pattern), &seen)).then_some(seen);
        match self {
            Self::Outcome(outcome) => equals(&verdict["outcome"], outcome),
            Self::Cause(cause) => equals(&verdict["cause"], cause),
            Self::NoCause => (!verdict["cause"].is_null()).then(|| verdict["cause"].to_string()),
            Self::LastRule(pattern) => matches(rule_line(&verdict["last_rule"]), pattern),
            Self::DecidingRule(pattern) => matches(rule_line(&verdict["deciding_rule"]), pattern),
            Self::ShadowedRule(pattern) => matches(rule_line(&verdict["shadowed_rule"]), pattern),
            Self::Owner(pattern) => matches(owner_line(&verdict["owner"]), pattern),
            Self::NoOwner => (!verdict["owner"].is_null()).then(|| verdict["owner"].to_string()),
            Self::Next(pattern) => matches(verdict["next"].to_string(), pattern),
            Self::Untested(pattern) => matches(verdict["untested"].to_string(), pattern),
            Self::EndsIn(namespace) => equals(&verdict["place"]["namespace"], namespace),
            Self::Says(pattern) => matches(said(verdict), pattern),
            Self::Backend(backend) => equals(&flow["backend"], backend),
            Self::Answer(pattern) => matches(fields(&verdict["answer"], &["ok", "kind", "detail"]), pattern),
            Self::OpenedBy(pattern) => matches(fields(&flow["opened_by"], &["process", "flow", "linked_by"]), pattern),
            Self::Delay(kind) => matches(flow["delays"].to_string(), kind),
            Self::Via(name) => {
                let name = lab.spell(name);
                let on_the_way = hops(flow).any(|hop| {
                    [&hop["namespace"], &hop["device"]["name"], &hop["rule"]["chain"]].into_iter().any(|at| *at == name)
                });
                (!on_the_way).then(|| "no such hop".to_owned())
            }
            Self::Hops(pattern) => matches(flow["packets"].to_string(), pattern).map(|_| "no such hop".to_owned()),
            Self::WhenBridged(expect) => expect.miss(lab, flow).filter(|_| lab.topology() == Topology::Bridged),
            Self::WhenRouted(expect) => expect.miss(lab, flow).filter(|_| lab.topology() == Topology::Routed),
            Self::WithKprobes(expect) => expect.miss(lab, flow).filter(|_| in_guest()),
            Self::WithDropReasons(expect) => if has_drop_reasons() { *expect } else { Self::NoCause }.miss(lab, flow),
        }
    }
}

pub(super) fn has_drop_reasons() -> bool {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    release.split('.').take(2).map_while(|number| number.parse::<u32>().ok()).ge([5, 17])
}

/// Fails with every expectation that `flow` misses.
pub fn judge(lab: &Lab, flow: &Value, expected: &[Expect]) -> Result<()> {
    let misses = expected.iter().filter_map(|expect| Some(format!("{expect:?}, but saw {}", expect.miss(lab, flow)?)));
    let misses: Vec<_> = misses.collect();
    ensure!(misses.is_empty(), "expected {}", misses.join("\nexpected "));
    Ok(())
}

pub fn hops(flow: &Value) -> impl Iterator<Item = &Value> {
    flow["packets"].as_array().into_iter().flatten().filter_map(|packet| packet["hops"].as_array()).flatten()
}

/// The text in which [`Expect::Says`] looks.
pub fn said(verdict: &Value) -> String {
    format!("{} {}", verdict["summary"], verdict["evidence"])
}

fn fields(object: &Value, keys: &[&str]) -> String {
    let text = |key: &&str| object[*key].as_str().map_or_else(|| object[*key].to_string(), str::to_owned);
    keys.iter().map(text).collect::<Vec<_>>().join(" ")
}

fn owner_line(owner: &Value) -> String {
    let objects = owner["objects"].as_array().into_iter().flatten().map(|object| fields(object, &["kind", "name"]));
    [fields(owner, &["program", "basis"])].into_iter().chain(objects).collect::<Vec<_>>().join(" ")
}

fn rule_line(rule: &Value) -> String {
    if rule.is_null() {
        return "no rule".to_owned();
    }
    let field = |key| match &rule[key] {
        Value::String(text) => text.clone(),
        Value::Null => "policy".to_owned(),
        other => other.to_string(),
    };
    ["namespace", "backend", "table", "chain", "position", "basis", "text"].map(field).join(" ")
}

pub fn occurs(pattern: &str, text: &str) -> bool {
    let text = text.to_lowercase();
    pattern.to_lowercase().split('*').try_fold(&text[..], |rest, piece| Some(rest.split_once(piece)?.1)).is_some()
}

#[cfg(test)]
mod tests {
    use super::occurs;

    #[test]
    fn a_pattern_needs_all_its_pieces_in_order() {
        assert!(occurs("filter*drop", "node-b filter FORWARD 1 -j DROP"));
        assert!(!occurs("drop*filter", "node-b filter FORWARD 1 -j DROP"));
        assert!(!occurs("filter*reject", "node-b filter FORWARD 1 -j DROP"));
    }
}
