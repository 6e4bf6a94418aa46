use std::fs;

use crate::support::{cli, recording};

#[test]
fn the_page_stands_alone_and_markup_stays_text() {
    let page = cli!("export", recording("added-drop"), "--html", "-").out;
    assert!(page.contains("rule-drop") && page.contains("&lt;script&gt;alert(1)"));
    assert!(!["<script", "src=", "href=", "url(", "@import", "\x1b"].iter().any(|part| page.contains(part)));
}

#[test]
fn no_file_is_lost_to_a_run_that_fails() {
    let folder = tempfile::tempdir().unwrap();
    let (kept, foreign) = (folder.path().join("kept.hop"), folder.path().join("foreign"));
    fs::copy(recording("healthy"), &kept).unwrap();
    fs::write(&foreign, "text").unwrap();
    for input in [&kept, &foreign] {
        assert_eq!(cli!("export", input, "--pcapng", kept).status, 2);
        assert_eq!(cli!("redact", input, kept).status, 2);
    }
    assert_eq!(fs::read(kept).unwrap(), fs::read(recording("healthy")).unwrap());
}
