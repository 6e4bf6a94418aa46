//! The names of Kubernetes objects, as users type them.

/// Checks a name, and gives it in lower case. It becomes part of a request's path, and a node's name also becomes part
/// of a file's name.
pub fn object_name(text: &str) -> Result<String, String> {
    let name = text.trim().to_ascii_lowercase();
    let fits = name.len() <= 253
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
    if fits {
        Ok(name)
    } else {
        Err(format!("{text:?} is no name in Kubernetes, which takes letters, digits, - and ."))
    }
}
