//! The kernel's descriptions of chains, sets and elements. Attribute numbers are those of `nf_tables.h`.

use crate::nla::{Attributes, c_text};
use crate::{Base, Bytes, Element, Set, Verdict};
use lasthop_model::Family;

/// `NFTA_DATA_VALUE` in an attribute.
pub(super) fn data(attributes: Attributes<'_>, kind: u16) -> Option<Bytes> {
    Some(attributes.nested(kind)?.bytes(1)?.to_vec())
}

/// `NFTA_DATA_VERDICT` in an attribute.
pub(super) fn verdict(attributes: Attributes<'_>, kind: u16) -> Option<Verdict> {
    let verdict = attributes.nested(kind)?.nested(2)?;
    Some(match verdict.be32(1)?.cast_signed() {
        0 => Verdict::Drop,
        1 => Verdict::Accept,
        3 => Verdict::Queue,
        -1 => Verdict::Continue,
        -3 => Verdict::Jump(verdict.text(2)?),
        -4 => Verdict::Goto(verdict.text(2)?),
        -5 => Verdict::Return,
        _ => return None,
    })
}

/// The comment in user data, which is a run of one-byte types and lengths.
pub(super) fn comment(mut user_data: &[u8]) -> Option<String> {
    loop {
        let (&[kind, length], rest) = user_data.split_first_chunk()?;
        let (value, rest) = rest.split_at_checked(length.into())?;
        if kind == 0 {
            return Some(c_text(value));
        }
        user_data = rest;
    }
}

/// None for a chain that is on no hook.
pub fn decode_base(chain: Attributes<'_>, family: Family) -> Option<Base> {
    let hook = chain.nested(4)?;
    let listed = hook.nested(4).map(|devices| devices.iter().map(|device| c_text(device.1)).collect());
    Some(Base {
        hook: family.hook(hook.be32(1)?.try_into().ok()?)?,
        priority: hook.be32(2)?.cast_signed(),
        drops: chain.be32(5) == Some(0),
        nat: chain.text(7).as_deref() == Some("nat"),
        devices: listed.unwrap_or_else(|| hook.text(3).into_iter().collect()),
    })
}

pub fn decode_set(set: Attributes<'_>) -> Set {
    let flags = set.be32(3).unwrap_or(0);
    Set {
        anonymous: flags & 1 != 0,
        interval: flags & 4 != 0,
        key_type: set.be32(4).unwrap_or(0),
        data_type: set.be32(6).unwrap_or(0),
    }
}

/// The elements in one message, each with whether it only marks the first key after an interval.
pub fn decode_elements(message: Attributes<'_>) -> impl Iterator<Item = (Element, bool)> {
    message.nested(3).unwrap_or_default().iter().map(|(_, element)| {
        let element = Attributes(element);
        let decoded = Element {
            key: data(element, 1),
            last: data(element, 10),
            data: data(element, 2),
            verdict: verdict(element, 2),
            comment: element.bytes(6).and_then(comment),
        };
        (decoded, element.be32(3).unwrap_or(0) & 1 != 0)
    })
}

/// Sorts a set's elements, and gives each interval its last key. The kernel stores an interval as two elements.
pub fn join_intervals(set: &Set, mut elements: Vec<(Element, bool)>) -> Vec<Element> {
    elements.sort_by(|a, b| (a.0.key.is_none(), &a.0.key, !a.1).cmp(&(b.0.key.is_none(), &b.0.key, !b.1)));
    let concatenated = set.key_type >> 6 != 0;
    let mut joined = Vec::new();
    let mut elements = elements.into_iter().peekable();
    while let Some((mut element, end)) = elements.next() {
        if end {
            continue;
        }
        if let Some(key) = element.key.as_ref().filter(|_| set.interval && !concatenated && element.last.is_none()) {
            let next = elements.peek().and_then(|next| next.0.key.clone());
            element.last = Some(next.map_or_else(|| vec![0xff; key.len()], predecessor));
        }
        joined.push(element);
    }
    joined
}

fn predecessor(mut key: Bytes) -> Bytes {
    for byte in key.iter_mut().rev() {
        *byte = byte.wrapping_sub(1);
        if *byte != 0xff {
            break;
        }
    }
    key
}
