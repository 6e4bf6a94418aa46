//! A packet's headers before and after a hop, with the changed fields marked.

use crate::tui::look::{CHANGED, PLAIN};
use crate::tui::text::{Paragraphs, Text};
use lasthop_model::{Ethernet, Headers, Ip, TcpFlags, Transport};

const FLAGS: [(TcpFlags, &str); 5] = [
    (TcpFlags::SYN, "SYN"),
    (TcpFlags::FIN, "FIN"),
    (TcpFlags::RST, "RST"),
    (TcpFlags::PSH, "PSH"),
    (TcpFlags::ACK, "ACK"),
];

/// The fields of one header, always in the same order.
type Fields = Vec<String>;

pub fn add(paragraphs: &mut Paragraphs, before: Option<&Headers>, after: &Headers) {
    let before = before.unwrap_or(after);
    match (outer(before), outer(after)) {
        (Some(old), None) => paragraphs.add("Was in", marked(&old, &[])),
        (None, Some(new)) => paragraphs.add("Outer", marked(&new, &[])),
        (Some(old), Some(new)) => layer(paragraphs, "Outer", &old, &new),
        (None, None) => {}
    }
    if !after.encrypted {
        let old = if before.encrypted { after } else { before };
        layer(paragraphs, if after.inner.is_some() { "Inner" } else { "Packet" }, &ip(old.own()), &ip(after.own()));
    }
    if let Some(quoted) = &after.quoted {
        layer(paragraphs, "About", &ip(before.quoted.as_ref().unwrap_or(quoted)), &ip(quoted));
    }
    if let Some(link) = after.link {
        layer(paragraphs, "Link", &ethernet(before.link.unwrap_or(link)), &ethernet(link));
    }
    if let Some(link) = after.inner.and_then(|inner| inner.link) {
        paragraphs.add("Inner MAC", Text::plain(ethernet(link).join(" ")));
    }
}

fn layer(paragraphs: &mut Paragraphs, label: &str, before: &Fields, after: &Fields) {
    if before == after {
        paragraphs.add(label, marked(after, before));
    } else {
        paragraphs.add_after(label, Text::plain("before "), marked(before, after));
        paragraphs.add_after("", Text::plain("after  "), marked(after, before));
    }
}

/// With a star on each field that `other` has differently.
fn marked(fields: &[String], other: &[String]) -> Text {
    let mut text = Text::default();
    for (index, field) in fields.iter().enumerate().filter(|(_, field)| !field.is_empty()) {
        let same = other.get(index).is_none_or(|other| other == field);
        text = if same { text.and(PLAIN, field) } else { text.and(CHANGED, format!("*{field}")) }.and(PLAIN, " ");
    }
    text
}

fn outer(headers: &Headers) -> Option<Fields> {
    let tunnel = match headers.inner {
        Some(inner) => inner.vni.map_or(inner.kind.to_string(), |vni| format!("{} {vni}", inner.kind)),
        None => headers.tunnel_name()?.into(),
    };
    Some([tunnel, "in".into()].into_iter().chain(ip(&headers.ip)).collect())
}

fn ethernet(link: Ethernet) -> Fields {
    vec![link.source.to_string(), "→".into(), link.destination.to_string()]
}

fn ip(ip: &Ip) -> Fields {
    let when = |condition: bool, field: String| if condition { field } else { String::new() };
    let fragment = ip.fragment.map(|part| format!("fragment={}{}", part.offset, if part.more { "+" } else { "" }));
    let (kind, numbers) = match ip.transport {
        Transport::Tcp(tcp) => {
            let flags: Vec<&str> = FLAGS.iter().filter(|flag| tcp.flags.has(flag.0)).map(|flag| flag.1).collect();
            let ack = when(tcp.flags.has(TcpFlags::ACK), format!("ack={}", tcp.ack));
            (
                flags.join("-"),
                vec![format!("seq={}", tcp.seq), ack, when(tcp.payload > 0, format!("data={}", tcp.payload))],
            )
        }
        Transport::Icmp(icmp) => (format!("type={} code={}", icmp.kind, icmp.code), Vec::new()),
        Transport::Udp(_) | Transport::Other => (String::new(), Vec::new()),
    };
    let mut fields = vec![ip.protocol.to_string(), ip.from().to_string(), "→".into(), ip.to().to_string(), kind];
    fields.extend([format!("ttl={}", ip.ttl), format!("len={}", ip.length), when(ip.dont_fragment, "DF".into())]);
    fields.extend([when(ip.tos != 0, format!("tos={:#x}", ip.tos)), fragment.unwrap_or_default()]);
    fields.extend(numbers);
    fields
}
