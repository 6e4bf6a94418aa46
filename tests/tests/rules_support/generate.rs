//! Rules made from a seed.

pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: u32) -> u32 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 32) as u32 % bound
    }

    pub fn pick<'a>(&mut self, words: &[&'a str]) -> &'a str {
        words[self.below(words.len() as u32) as usize]
    }

    /// Near 127.0.0.1, so that a packet on loopback is sometimes in it.
    fn network(&mut self, ipv6: bool) -> String {
        // Half are single addresses, for which the evaluator has a shortcut.
        let free = self.below(2) * self.below(if ipv6 { 100 } else { 26 });
        match ipv6 {
            true => format!("{}::{:x}/{}", self.pick(&["", "2001:db8"]), self.below(4), 128 - free),
            false => format!("127.{}.0.{}/{}", self.below(4) / 3, self.below(4), 32 - free),
        }
    }

    fn ports(&mut self, separator: char) -> String {
        let first = 7998 + self.below(4);
        if self.below(2) == 0 { first.to_string() } else { format!("{first}{separator}{}", first + 1 + self.below(3)) }
    }

    /// Each of these, with this chance in eight.
    fn some(&mut self, chance: u32, makers: &[&dyn Fn(&mut Self) -> String]) -> String {
        let mut made = Vec::new();
        for make in makers {
            if self.below(8) < chance {
                made.push(make(self));
            }
        }
        made.join(" ")
    }

    /// A rule for a filter chain, whose every match the evaluator can decide.
    pub fn iptables_rule(&mut self, ipv6: bool, chains: &[&str]) -> String {
        let not = |dice: &mut Self| dice.pick(&["", "", "!"]);
        let protocol = self.pick(&["tcp", "tcp", "udp"]);
        let tests = self.some(
            1,
            &[
                &|dice| format!("{} -s {}", not(dice), dice.network(ipv6)),
                &|dice| format!("{} -d {}", not(dice), dice.network(ipv6)),
                &|dice| format!("{} -o {}", not(dice), dice.pick(&["lo", "l+", "l", "eth0", "fifteen-letters"])),
                &|dice| format!("-m {protocol} {} --dport {}", not(dice), dice.ports(':')),
                &|dice| format!("-m multiport {} --dports 1,{}", not(dice), dice.ports(':')),
                &|dice| format!("-m mark {} --mark {}/{}", not(dice), dice.below(4), 1 + dice.below(7)),
                &|dice| {
                    format!("-m conntrack {} --ctstate {}", not(dice), dice.pick(&["NEW", "DNAT,RELATED", "NEW,SNAT"]))
                },
                &|dice| format!("-m addrtype {} --dst-type {}", not(dice), dice.pick(&["LOCAL", "MULTICAST"])),
                &|dice| format!("-m comment --comment \"{}\"", dice.pick(&["a", "two words", "it's", "\\\"", "né"])),
            ],
        );
        let target = match self.below(12) {
            0..=3 if !chains.is_empty() => format!("{} {}", self.pick(&["-j", "-j", "-g"]), self.pick(chains)),
            4 => format!("-j {}", self.pick(&["ACCEPT", "DROP", "REJECT"])),
            5 => "-j RETURN".to_owned(),
            6 | 7 => String::new(),
            _ => format!("-j MARK --set-xmark {}/{}", self.below(8), self.below(8)),
        };
        format!("-p {protocol} {tests} {target}")
    }

    /// The same for a table of nftables' inet family. Each has a counter.
    pub fn nft_rule(&mut self, ipv6: bool, chains: &[&str]) -> String {
        let not = |dice: &mut Self| dice.pick(&["", "", "!="]);
        let (ip, protocol) = (if ipv6 { "ip6" } else { "ip" }, self.pick(&["tcp", "tcp", "udp"]));
        let tests = self.some(
            1,
            &[
                &|dice| format!("{ip} saddr {} {}", not(dice), dice.network(ipv6)),
                &|dice| format!("oifname {} \"{}\"", not(dice), dice.pick(&["lo", "l*", "l", "fifteen-letters"])),
                &|dice| format!("{ip} daddr {} {{ {}, {} }}", not(dice), dice.network(ipv6), dice.network(ipv6)),
                &|dice| format!("{protocol} dport {} {}", not(dice), dice.ports('-')),
                &|dice| format!("meta mark & {} {} {}", 1 + dice.below(7), dice.pick(&["==", "!="]), dice.below(4)),
                &|dice| format!("{protocol} dport {} {{ 1, {} }}", not(dice), dice.ports('-')),
                &|dice| format!("{ip} daddr . {protocol} dport {{ {} . {} }}", dice.network(ipv6), dice.ports('-')),
                &|dice| {
                    format!("ct state {}", dice.pick(&["new", "!= new", "established,related", "{ new, invalid }"]))
                },
                &|dice| format!("fib daddr type {} {}", not(dice), dice.pick(&["local", "multicast"])),
            ],
        );
        let statement = match self.below(12) {
            0..=3 if !chains.is_empty() => format!("{} {}", self.pick(&["jump", "jump", "goto"]), self.pick(chains)),
            4 => self.pick(&["accept", "drop", "reject with icmpx no-route"]).to_owned(),
            5 => "return".to_owned(),
            6 | 7 => String::new(),
            _ => format!("meta mark set meta mark {} {}", self.pick(&["|", "^", "&"]), 1 + self.below(7)),
        };
        format!("{tests} counter {statement}")
    }

    /// Rules for OUTPUT and three chains, each of which only jumps to later ones.
    fn chains(&mut self, mut rule: impl FnMut(&mut Self, &str, &[&str]) -> String) -> String {
        const CHAINS: [&str; 4] = ["OUTPUT", "one", "two", "three"];
        (0..40).map(|index| rule(self, CHAINS[index / 10], &CHAINS[index / 10 + 1..]) + "\n").collect()
    }

    pub fn iptables_table(&mut self, ipv6: bool) -> String {
        let rules = self.chains(|dice, chain, later| format!("-A {chain} {}", dice.iptables_rule(ipv6, later)));
        let policy = self.pick(&["ACCEPT", "DROP"]);
        format!("*filter\n:OUTPUT {policy} [0:0]\n:one - [0:0]\n:two - [0:0]\n:three - [0:0]\n{rules}COMMIT\n")
    }

    pub fn nft_table(&mut self, ipv6: bool) -> String {
        let rules =
            self.chains(|dice, chain, later| format!("add rule inet made {chain} {}", dice.nft_rule(ipv6, later)));
        let base = format!(
            "chain OUTPUT {{ type filter hook output priority 0; policy {}; }}",
            self.pick(&["accept", "drop"])
        );
        format!("table inet made {{\n{base}\nchain one {{}}\nchain two {{}}\nchain three {{}}\n}}\n{rules}")
    }
}
