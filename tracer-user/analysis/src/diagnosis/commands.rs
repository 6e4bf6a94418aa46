//! Commands to suggest. They only read, and are safe to paste whatever a name holds.

use lasthop_model::{Backend, Facts, Family, NameOf, NetnsId, Rule};

const NSENTER: &str = "nsenter";

/// The words as one command line. A control character becomes `?`.
pub fn quoted(words: &[&str]) -> String {
    let quote = |word: &&str| {
        let word: String = word.chars().map(|letter| if letter.is_control() { '?' } else { letter }).collect();
        let plain = !word.is_empty()
            && word.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-./:=,@+".contains(letter));
        if plain { word } else { format!("'{}'", word.replace('\'', r"'\''")) }
    };
    words.iter().map(quote).collect::<Vec<String>>().join(" ")
}

/// A command line that runs `command` in a namespace, when it is typed in the namespace in which lasthop ran.
pub fn within(facts: &Facts, namespace: NetnsId, command: &[&str]) -> String {
    let described = facts.ask(NameOf { namespace });
    match described.filter(|described| !described.own).and_then(|described| described.path.as_ref()) {
        Some(path) => quoted(&[&[NSENTER, &format!("--net={path}")], command].concat()),
        // The comment is quoted too, because some interactive shells do not treat `#` as the start of a comment.
        None => format!("{}  # in {}", quoted(command), quoted(&[&facts.name(namespace)])),
    }
}

/// Whether [`within`] made this command enter a namespace by its path. A report keeps a command only as a line of shell.
pub(crate) fn enters_a_namespace(command: &str) -> bool {
    shlex::Shlex::new(command).next().is_some_and(|program| program == NSENTER)
}

/// Whether a name is safe to pass to a program that parses its arguments again, as `nft` does: it will be read as one
/// name, and not as an option.
pub fn is_plain_name(name: &str) -> bool {
    name.starts_with(|letter: char| letter.is_ascii_alphanumeric())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-./".contains(letter))
}

pub fn list_chain(facts: &Facts, namespace: NetnsId, rule: &Rule) -> String {
    let six = if rule.family == Family::Ip6 { "6" } else { "" };
    let engine = if rule.backend == Backend::IptablesLegacy { "legacy" } else { "nft" };
    let (program, family) = (format!("ip{six}tables-{engine}"), rule.family.to_string());
    let plain = is_plain_name(&rule.table) && is_plain_name(&rule.chain);
    let command: &[&str] = match rule.backend {
        Backend::Nftables if plain => &["nft", "list", "chain", &family, &rule.table, &rule.chain],
        Backend::Nftables => &["nft", "list", "ruleset"],
        _ if !plain => &[&format!("{program}-save")],
        _ if rule.table == "filter" => &[&program, "-S", &rule.chain],
        _ => &[&program, "-t", &rule.table, "-S", &rule.chain],
    };
    within(facts, namespace, command)
}

fn namespace_and_name(service: &str) -> Option<(&str, &str)> {
    service.split_once('/').filter(|parts| is_plain_name(parts.0) && is_plain_name(parts.1))
}

/// Shows the Service `namespace/name`.
pub(crate) fn describe_service(service: &str) -> Option<String> {
    let (namespace, name) = namespace_and_name(service)?;
    Some(quoted(&["kubectl", "-n", namespace, "describe", "service", name]))
}

/// Lists the endpoints of the Service `namespace/name`.
pub fn list_endpoints(service: &str) -> Option<String> {
    let (namespace, name) = namespace_and_name(service)?;
    Some(quoted(&[
        "kubectl",
        "-n",
        namespace,
        "get",
        "endpointslices",
        "-l",
        &format!("kubernetes.io/service-name={name}"),
    ]))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..ProptestConfig::default() })]

        #[test]
        fn a_shell_reads_back_the_same_words(words in prop::collection::vec("[ -~é]{0,12}", 1..4)) {
            let borrowed: Vec<&str> = words.iter().map(String::as_str).collect();
            prop_assert_eq!(shlex::split(&quoted(&borrowed)), Some(words));
        }
    }

    #[test]
    fn a_line_break_cannot_start_a_second_command() {
        assert_eq!(quoted(&["ip", "a\nreboot"]), "ip 'a?reboot'");
    }
}
