//! A pod's name, as lasthop shows it.

/// `namespace/name`. None unless Kubernetes would allow both, since the files that they come from could hold anything.
pub fn pod_name(namespace: &str, name: &str) -> Option<String> {
    let is_name = |text: &str| {
        (1..=253).contains(&text.len())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
    };
    (is_name(namespace) && is_name(name)).then(|| format!("{namespace}/{name}"))
}
