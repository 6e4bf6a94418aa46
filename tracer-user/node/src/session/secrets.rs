//! Keeps the secrets on a command line out of reports and recordings.

const MASK: &str = "***";
/// Parts of the names of options and headers whose value is a secret.
const SECRET_NAMES: [&str; 10] =
    ["auth", "bearer", "cookie", "credential", "jwt", "key", "pass", "secret", "session", "token"];
/// curl's and wget's options for a login, a cookie or a request's body.
const SECRET_OPTIONS: [&str; 11] = [
    "-u",
    "-U",
    "-b",
    "-d",
    "--user",
    "--proxy-user",
    "--data",
    "--data-raw",
    "--data-binary",
    "--json",
    "--post-data",
];

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SECRET_NAMES.iter().any(|part| name.contains(part))
}

fn is_secret_option(word: &str) -> bool {
    SECRET_OPTIONS.contains(&word) || (word.starts_with('-') && is_name(word) && is_secret_name(word))
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}

pub fn mask(words: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    let mut secret_follows = false;
    let mask_next = |word: &str| {
        let masked = if secret_follows && !word.starts_with('-') { MASK.to_owned() } else { mask_word(word) };
        // `-su` ends in `-u`.
        let bundled = word.strip_prefix('-').is_some_and(|rest| is_name(rest) && rest.len() < 6 && rest.ends_with('u'));
        secret_follows = bundled || is_secret_option(word) || ["Bearer", "Basic"].contains(&word);
        masked
    };
    let words: Vec<_> = words.into_iter().collect();
    words.iter().map(AsRef::as_ref).map(mask_next).collect()
}

pub fn mask_word(word: &str) -> String {
    if let Some((name, value)) = word.split_once('=').filter(|(name, _)| is_name(name)) {
        let secret = !name.starts_with('-') || is_secret_option(name);
        return format!("{name}={}", if secret { MASK.to_owned() } else { mask_word(value) });
    }
    if let Some((header, _)) = word.split_once(':').filter(|(name, rest)| {
        is_name(name) && is_secret_name(name) && !rest.starts_with(|first: char| first.is_ascii_digit())
    }) {
        return format!("{header}: {MASK}");
    }
    if word.contains(char::is_whitespace) {
        // A script for `sh -c`. One that cannot be taken apart may hide anything.
        return match shlex::split(word) {
            Some(words) if words.iter().all(|inner| inner.len() < word.len()) => {
                let masked = mask(&words);
                if masked == words { word.to_owned() } else { masked.join(" ") }
            }
            _ => MASK.to_owned(),
        };
    }
    if let Some(option) = ["-u", "-U"].into_iter().find(|option| word.starts_with(option) && word.contains(':')) {
        return format!("{option}{MASK}");
    }
    let (scheme, rest) = word.split_at(word.find("://").map_or(0, |at| at + 3));
    let rest = match rest.rsplit_once('@') {
        Some((user, host)) if !scheme.is_empty() || user.contains(':') => format!("{MASK}@{host}"),
        _ => rest.to_owned(),
    };
    // A query, or an assignment that follows `;` or `(`.
    let url = format!("{scheme}{rest}");
    url.split_once('=').map_or(url.clone(), |(name, _)| format!("{name}={MASK}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn masked(line: &str) -> String {
        mask(shlex::split(line).unwrap()).join(" ")
    }

    #[test]
    fn secrets_go() {
        for line in [
            "env A=hunter2 curl 192.0.2.1",
            "env 'A=x hunter2' curl 192.0.2.1",
            "curl https://me:hunter2@192.0.2.1/",
            "curl me:hunter2@192.0.2.1",
            "curl 'http://192.0.2.1/?a=1&sig=hunter2'",
            "curl -H 'Authorization: Bearer hunter2'",
            "curl '-HAuthorization: Bearer hunter2'",
            "curl -H X-Api-Key:hunter2",
            "wget '--header=Cookie: hunter2'",
            "curl -su me:hunter2",
            "curl -ume:hunter2",
            "kubectl --token hunter2 --password=hunter2",
            "sh -c 'cd /;A=hunter2 curl -H \"Authorization: Basic hunter2\" x'",
            "sh -c 'echo \"hunter2 x'",
        ] {
            assert!(!masked(line).contains("hunter2"), "{}", masked(line));
        }
    }

    #[test]
    fn the_rest_stays() {
        for line in ["curl -sS --max-time=4 http://192.0.2.1:80/a", "kubectl exec web -- nc -u -w1 keycloak:80"] {
            assert_eq!(masked(line), line);
        }
        assert_eq!(masked("env A=b curl http://me:pw@web/"), "env A=*** curl http://***@web/");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_variable_keeps_its_value(before in "[a-z=:@'\" é-]{0,12}", name in "[A-Z_]{1,8}", value in "[ -~]{0,8}") {
            let masked = mask([before, format!("{name}={value}hunter2")]);
            prop_assert!(!masked[1].contains("hunter2"));
        }
    }
}
