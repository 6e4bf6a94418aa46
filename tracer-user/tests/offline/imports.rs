//! Imports point one way, and the pure modules touch nothing outside the process.

use std::fs;
use std::path::{Path, PathBuf};

/// The pure modules. Each may import only those before it.
const PURE: &[&str] = &[
    "model",
    "nla",
    "filter",
    "rules",
    "recording",
    "redact",
    "journey",
    "diagnosis",
    "report",
    "diff",
    "expect",
    "join",
    "view",
];
const IMPURE: &[&str] = &["aya", "tokio", "rustix", "std::fs", "std::env", "std::process", "SystemTime", "Instant"];

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => [path.with_extension("rs")].into_iter().filter(|path| path.is_file()).collect(),
    }
}

/// A module's files without their comments and tests.
fn code(module: &str) -> Vec<(PathBuf, String)> {
    let files = sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module));
    assert!(!files.is_empty(), "there is no module {module}");
    let code = |path: PathBuf| {
        let text = fs::read_to_string(&path).unwrap();
        let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
        (path, lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n"))
    };
    let is_test = |path: &PathBuf| path.ends_with("tests.rs") || path.to_string_lossy().ends_with("_tests.rs");
    files.into_iter().filter(|path| !is_test(path)).map(code).collect()
}

/// The top-level modules that `crate::a` and `crate::{a, b::c}` name.
fn imports(code: &str) -> Vec<&str> {
    fn name(text: &str) -> &str {
        text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
    }
    let names = code.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(group) => group.split('}').next().unwrap().split(',').map(name).collect(),
        None => vec![name(rest)],
    });
    names.filter(|name| !name.is_empty()).collect()
}

#[test]
fn pure_modules_import_only_earlier_ones() {
    for (rank, module) in PURE.iter().enumerate() {
        for (path, code) in code(module) {
            for import in imports(&code) {
                assert!(PURE[..=rank].contains(&import), "{} imports {import}", path.display());
            }
        }
    }
}

#[test]
fn pure_modules_use_no_clock_file_or_kernel() {
    for (path, code) in PURE.iter().flat_map(|module| code(module)) {
        for name in IMPURE {
            let whole = |(at, _): (usize, &str)| !code[at + name.len()..].starts_with(char::is_alphanumeric);
            assert!(!code.match_indices(name).any(whole), "{} uses {name}", path.display());
        }
    }
}

#[test]
fn nothing_imports_the_command_line() {
    for (path, code) in ["inventory", "kernel", "capture", "client", "session"].into_iter().flat_map(code) {
        assert!(!imports(&code).contains(&"cli"), "{} imports cli", path.display());
    }
}
