//! `docs/report.schema.json` is made from the report's types.

use std::path::Path;
use std::{env, fs};

#[test]
fn the_published_schema_is_current() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/report.schema.json");
    let current = serde_json::to_string_pretty(&lasthop::view::json::schema()).unwrap() + "\n";
    if env::var_os("UPDATE_SCHEMA").is_some() {
        fs::write(&path, &current).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == current, "renew it: UPDATE_SCHEMA=1 cargo test --test offline schema");
}
