//! The parts of a recorded rule for which the recording has no field.
//!
//! A recording holds a rule in the syntax of `iptables-save` or `nft list`, and a policy routing rule in that of
//! `ip rule`. Those tools fix the syntax, so it is the same in recordings of any age. This is the only code that reads
//! it. It reads word by word, so that a comment or a name is never taken for a keyword.

use lasthop_model::{Action, Backend, Rule};

/// A target that [`lasthop_model::Action`] has no variant for, or that the kernel's verdict replaced there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Notrack,
    /// iptables' `TPROXY`. Unlike nftables' `tproxy`, it drops a packet that no socket takes.
    Tproxy,
    Redirect,
    Masquerade,
}

/// One end of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Source,
    Destination,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DecodedRule<'a> {
    /// Its table, chain, position and action.
    pub rule: &'a Rule,
    pub comments: Vec<String>,
    pub targets: Vec<Target>,
    /// It tests or sets the mark of the packet or of its connection.
    pub uses_mark: bool,
    /// The first address that it tests. An ipset does not count.
    pub tests_address: Option<Side>,
    /// Each address that it tests, also in an ipset.
    pub tested_sides: Vec<Side>,
    /// It looks up the way back to the packet's source.
    pub tests_reverse_path: bool,
    /// It is an iptables rule for only the packets that are not of an established connection.
    pub spares_established: bool,
    /// The device in iptables' `! -i DEVICE`.
    pub exempt_input: Option<String>,
    /// It is an iptables rule for only the packets that conntrack finds INVALID.
    pub requires_invalid: bool,
    /// The list of iptables' `recent`, or the nftables set, that it adds the packet to.
    pub adds_to: Option<String>,
}

impl<'a> DecodedRule<'a> {
    pub fn new(rule: &'a Rule) -> Self {
        let mut decoded = Self {
            rule,
            comments: Vec::new(),
            targets: Vec::new(),
            uses_mark: false,
            tests_address: None,
            tested_sides: Vec::new(),
            tests_reverse_path: false,
            spares_established: false,
            exempt_input: None,
            requires_invalid: false,
            adds_to: None,
        };
        let words = shlex::split(&rule.text).unwrap_or_default();
        let words = words.iter().map(String::as_str);
        match rule.backend {
            Backend::Nftables => decoded.read_nftables(words),
            Backend::IptablesNft | Backend::IptablesLegacy => decoded.read_iptables(words),
        }
        decoded
    }

    /// The chain that it sent the packet to.
    pub fn leads_to(&self) -> Option<&'a str> {
        if let Action::Jump(chain) | Action::Goto(chain) = &self.rule.action { Some(chain) } else { None }
    }

    /// If the iptables rule just before it accepts the same packets, provided that they meet more conditions: those.
    pub fn exempted_by(&self) -> Option<String> {
        let before = self.rule.neighbours.iter().find(|one| Some(one.position + 1) == self.rule.position)?;
        let (wider, narrower) = (self.rule.text.rsplit_once(" -j ")?.0, before.text.strip_suffix(" -j ACCEPT")?);
        let mut own = wider.split(" -m ").peekable();
        let more: Vec<&str> = narrower.split(" -m ").filter(|part| own.next_if_eq(part).is_none()).collect();
        (own.next().is_none() && !more.is_empty()).then(|| format!("-m {}", more.join(" -m ")))
    }

    fn note_address(&mut self, side: Side) {
        self.tests_address.get_or_insert(side);
        self.tested_sides.push(side);
    }

    fn read_iptables<'w>(&mut self, mut words: impl Iterator<Item = &'w str>) {
        let mut previous = "";
        while let Some(word) = words.next() {
            match word {
                "-i" if previous == "!" => self.exempt_input = words.next().map(str::to_owned),
                "--ctstate" => {
                    let (states, negated) = (words.next().unwrap_or_default(), previous == "!");
                    self.requires_invalid = states == "INVALID" && !negated;
                    self.spares_established = negated && states.split(',').any(|state| state == "ESTABLISHED");
                }
                "--name" if previous == "--set" => self.adds_to = words.next().map(str::to_owned),
                // iptables escapes an apostrophe between double quotes, where a shell would not.
                "--comment" => self.comments.extend(words.next().map(|comment| comment.replace("\\'", "'"))),
                "--log-prefix" | "--nflog-prefix" | "--string" | "-i" | "-o" => _ = words.next(),
                "-s" => self.note_address(Side::Source),
                "-d" => self.note_address(Side::Destination),
                "--match-set" => self.tested_sides.extend(
                    words.nth(1).map(|sides| if sides.starts_with("src") { Side::Source } else { Side::Destination }),
                ),
                "--notrack" => self.targets.push(Target::Notrack),
                "-m" => match words.next() {
                    Some("mark" | "connmark") => self.uses_mark = true,
                    Some("rpfilter") => self.tests_reverse_path = true,
                    _ => {}
                },
                "-j" => match words.next() {
                    Some("MARK" | "CONNMARK") => self.uses_mark = true,
                    Some("NOTRACK") => self.targets.push(Target::Notrack),
                    Some("TPROXY") => self.targets.push(Target::Tproxy),
                    Some("REDIRECT") => self.targets.push(Target::Redirect),
                    Some("MASQUERADE") => self.targets.push(Target::Masquerade),
                    _ => {}
                },
                _ => {}
            }
            previous = word;
        }
    }

    fn read_nftables<'w>(&mut self, mut words: impl Iterator<Item = &'w str>) {
        let mut previous = "";
        while let Some(word) = words.next() {
            self.tests_reverse_path |= (std::mem::replace(&mut previous, word), word) == ("fib", "saddr");
            match word {
                "comment" => self.comments.extend(words.next().map(str::to_owned)),
                // A name, a value or a set of them follows. `redirect` is also a type of ICMP.
                "prefix" | "type" | "iifname" | "oifname" | "iif" | "oif" | "jump" | "goto" => {
                    let value = words.find(|word| *word != "!=");
                    if value == Some("{") {
                        words.find(|word| *word == "}");
                    }
                }
                "add" | "update" => {
                    self.adds_to = words.next().and_then(|set| set.strip_prefix('@')).map(str::to_owned)
                }
                "saddr" => self.note_address(Side::Source),
                "daddr" => self.note_address(Side::Destination),
                "mark" => self.uses_mark = true,
                "notrack" => self.targets.push(Target::Notrack),
                "redirect" => self.targets.push(Target::Redirect),
                "masquerade" => self.targets.push(Target::Masquerade),
                _ => {}
            }
        }
    }
}

/// The priority of a policy routing rule, as `ip rule` prints it.
pub fn routing_rule_priority(rule: &str) -> Option<u32> {
    rule.split_once(':')?.0.parse().ok()
}

/// Whether a policy routing rule, as `ip rule` prints it, selects packets by their mark.
pub fn routing_rule_tests_mark(rule: &str) -> bool {
    // The names of devices come after the mark, and might be anything.
    rule.split(' ').take_while(|word| !matches!(*word, "iif" | "oif")).any(|word| word == "fwmark")
}

#[cfg(test)]
mod tests {
    use lasthop_model::Family;

    use super::*;

    fn rule(backend: Backend, text: &str) -> Rule {
        Rule {
            backend,
            family: Family::Ip,
            table: "nat".into(),
            chain: "OUTPUT".into(),
            position: Some(1),
            text: text.into(),
            action: Action::Other,
            policy: false,
            partial: false,
            unread: None,
            service: None,
            neighbours: Vec::new(),
        }
    }

    #[test]
    fn targets_and_marks_are_found_in_both_syntaxes() {
        for (backend, text, targets, uses_mark) in [
            (Backend::IptablesNft, "-p udp -j CT --notrack", &[Target::Notrack][..], false),
            (Backend::IptablesLegacy, "-m mark ! --mark 0x1/0x1 -j MASQUERADE", &[Target::Masquerade], true),
            (Backend::IptablesNft, "-p tcp -j TPROXY --on-port 1", &[Target::Tproxy], false),
            (Backend::Nftables, "ct mark 0x00000001 tcp dport { 1, 2 } redirect to :3", &[Target::Redirect], true),
        ] {
            let rule = rule(backend, text);
            let decoded = DecodedRule::new(&rule);
            assert_eq!((&decoded.targets[..], decoded.uses_mark), (targets, uses_mark), "{text}");
        }
    }

    #[test]
    fn a_comment_or_a_name_is_no_keyword() {
        for (backend, text) in [
            (Backend::IptablesNft, r#"-m comment --comment "mark it -j NOTRACK" -j DROP"#),
            (Backend::IptablesNft, "-m comment --comment --notrack -j mark"),
            (Backend::Nftables, r#"iifname "mark" icmp type redirect jump masquerade comment "notrack""#),
            (Backend::Nftables, "icmp type { echo-request, redirect } drop"),
        ] {
            let rule = rule(backend, text);
            let decoded = DecodedRule::new(&rule);
            assert_eq!((decoded.targets, decoded.uses_mark), (Vec::new(), false), "{text}");
        }
        assert!(routing_rule_tests_mark("100: not from all fwmark 0x1 lookup 7"));
        assert!(!routing_rule_tests_mark("100: from all iif fwmark lookup 7"));
    }

    #[test]
    fn only_a_rule_that_fills_a_list_adds_to_it() {
        for (backend, text, list) in [
            (Backend::IptablesNft, "-m recent --set --name seen --rsource -j ACCEPT", Some("seen")),
            (Backend::IptablesNft, "-m recent --rcheck --name seen --rsource -j ACCEPT", None),
            (Backend::Nftables, "update @seen { ip saddr }", Some("seen")),
            (Backend::Nftables, "ip saddr @seen accept", None),
        ] {
            assert_eq!(DecodedRule::new(&rule(backend, text)).adds_to.as_deref(), list, "{text}");
        }
    }

    #[test]
    fn a_rule_that_takes_other_states_too_does_not_require_invalid() {
        for (states, required) in
            [("--ctstate INVALID", true), ("! --ctstate INVALID", false), ("--ctstate INVALID,NEW", false)]
        {
            let rule = rule(Backend::IptablesNft, &format!("-m conntrack {states} -j DROP"));
            assert_eq!(DecodedRule::new(&rule).requires_invalid, required, "{states}");
        }
    }

    #[test]
    fn a_comment_loses_its_quotes() {
        let rule = rule(Backend::IptablesNft, r#"-m comment --comment "it\'s \"a\" b" -m comment --comment c -j DROP"#);
        assert_eq!(DecodedRule::new(&rule).comments, [r#"it's "a" b"#, "c"]);
    }
}
