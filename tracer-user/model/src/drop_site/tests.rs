use std::collections::BTreeSet;

use super::*;

fn discard(reason: Option<&str>, function: &str) -> Discard {
    Discard { reason: reason.map(Into::into), function: Some(function.into()) }
}

#[test]
fn a_function_stands_in_only_for_a_reason_that_is_missing() {
    assert!(discard(None, "tcp_v4_rcv").is_at(DropSite::NoSocket));
    assert!(discard(Some("NO_SOCKET"), "udp_rcv").is_at(DropSite::NoSocket));
    assert!(!discard(Some("TCP_CSUM"), "tcp_v4_rcv").is_at(DropSite::NoSocket));
    assert!(discard(Some("XFRM_POLICY"), "ip_forward").is_at(DropSite::ForwardV4));
    assert!(DropSite::ALL.iter().all(|site| !Discard::default().is_at(*site)));
}

#[test]
fn a_star_stands_for_any_text_and_nothing_else_does() {
    assert!(discard(Some("FQ_BAND_LIMIT"), "").is_at(DropSite::Qdisc));
    assert!(discard(None, "br_nf_dev_queue_xmit").is_at(DropSite::BridgeTransmit));
    assert!(!discard(None, "br_flood").is_at(DropSite::BridgeTransmit));
    assert!(!discard(None, "ip_rcv_finish").is_at(DropSite::OtherHost));
    assert_eq!(discard(Some("UDP_CSUM"), "").bad_checksum(), Some("UDP"));
    assert_eq!(discard(Some("NO_SOCKET"), "").bad_checksum(), None);
}

#[test]
fn the_reason_gives_the_words_and_the_function_only_if_it_has_none() {
    assert_eq!(discard(Some("XFRM_POLICY"), "ip_forward").words(), Some("an IPsec policy refused it"));
    assert_eq!(discard(Some("0x7f"), "ip_forward").words(), Some("it could not be forwarded"));
    assert_eq!(discard(None, "a_driver").words(), None);
}

#[test]
fn a_reason_loses_its_prefix() {
    assert_eq!(Discard::reason_named("SKB_DROP_REASON_OTHERHOST"), Some("OTHERHOST"));
    assert_eq!(Discard::reason_named("OVS_DROP_LAST_ACTION"), Some("OVS_DROP_LAST_ACTION"));
    assert_eq!(Discard::reason_named("SKB_DROP_REASON_NOT_SPECIFIED"), None);
}

#[test]
fn every_name_is_well_formed_and_has_words_at_most_once() {
    let mut worded = BTreeSet::new();
    for site in DropSite::ALL {
        let Row { reasons, functions, without_reason } = site.row();
        assert!(!reasons.is_empty() || !functions.is_empty(), "{site:?} is never reached on a recent kernel");
        for (names, capitals) in [(reasons, true), (functions, false), (without_reason, false)] {
            for Name { pattern, words } in *names {
                let fits = |c: char| c.is_ascii_alphanumeric() && !(c.is_alphabetic() && c.is_uppercase() != capitals);
                assert!(pattern.replacen('*', "", 1).chars().all(|c| c == '_' || fits(c)), "{site:?}: {pattern}");
                assert!(words.is_none() || worded.insert(*pattern), "{pattern} has words twice");
            }
        }
    }
}
