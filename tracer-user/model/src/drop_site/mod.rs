//! Where the kernel drops packets. All code that asks why a packet was dropped asks for a [`DropSite`].
//!
//! The kernel reports a drop with the function that freed the packet and, since Linux 5.17 and for more drops with
//! each release, with a reason. Both names differ between releases, and the function also depends on what the compiler
//! inlined. `table.rs` is the one place that knows them.

mod table;
#[cfg(test)]
mod tests;

pub use table::DropSite;

use crate::Discard;

/// The kernel's name for a reason or a function. One `*` in it stands for any text.
struct Name {
    pattern: &'static str,
    /// What a drop with this name means, as a clause about the packet.
    words: Option<&'static str>,
}

impl Name {
    /// The part of `name` that the `*` stands for, if the pattern matches. It is empty for a pattern without one.
    fn matches<'a>(&self, name: &'a str) -> Option<&'a str> {
        match self.pattern.split_once('*') {
            Some((start, end)) => name.strip_prefix(start)?.strip_suffix(end),
            None => (name == self.pattern).then_some(""),
        }
    }
}

/// A row of the table.
struct Row {
    /// A drop with one of these reasons is at the site.
    reasons: &'static [Name],
    /// So is a drop in one of these functions, whatever its reason.
    functions: &'static [Name],
    /// So is a drop in one of these functions, if the kernel gave no reason. They drop packets for other reasons
    /// too, so a check confirms its cause from the node's state.
    without_reason: &'static [Name],
}

impl Discard {
    /// The reason as a recording holds it, from the name of its enumerator in the kernel's BTF.
    pub fn reason_named(enumerator: &str) -> Option<&str> {
        Some(enumerator.strip_prefix(table::REASON_PREFIX).unwrap_or(enumerator))
            .filter(|name| *name != table::NO_REASON)
    }

    /// Whether the kernel dropped the packet at this site. Sites overlap, so one drop can be at several.
    pub fn is_at(&self, site: DropSite) -> bool {
        let row = site.row();
        let among = |names: &[Name], name: &Option<String>| {
            name.as_deref().is_some_and(|name| names.iter().any(|known| known.matches(name).is_some()))
        };
        among(row.reasons, &self.reason)
            || among(row.functions, &self.function)
            || self.reason.is_none() && among(row.without_reason, &self.function)
    }

    pub fn is_by_netfilter(&self) -> bool {
        self.is_at(DropSite::Netfilter)
    }

    /// A socket or a sniffer let go of a packet that it had taken, which is no loss.
    pub fn is_routine(&self) -> bool {
        self.is_at(DropSite::QueuePurge)
    }

    /// Whether a drop here is a loss, with nothing else known of the flow. `opens` says that the packet asks for a
    /// socket: it is a SYN, a client's datagram, or a tunnel's packet.
    ///
    /// Drivers free sent packets in the same way, from functions that are not known here, and give no reason.
    pub fn is_a_loss_by_itself(&self, opens: bool) -> bool {
        let copies = [DropSite::QueuePurge, DropSite::RawSocket, DropSite::OtherHost, DropSite::OtherGroup];
        let is_known = |site: &DropSite| self.is_at(*site);
        match &self.reason {
            _ if self.is_at(DropSite::NoSocket) => opens,
            _ if self.is_by_tcp() || copies.iter().any(is_known) => false,
            Some(_) => true,
            None => !self.is_at(DropSite::BufferList) && DropSite::ALL.iter().any(is_known),
        }
    }

    /// TCP had no use for a segment: it is a duplicate, is outside the window, or its socket has been closed.
    pub fn is_by_tcp(&self) -> bool {
        self.is_at(DropSite::Tcp) && !self.is_at(DropSite::SocketRefused) && !self.is_at(DropSite::ListenOverflow)
    }

    /// The header whose checksum was wrong, such as `TCP`, if that is why the packet was dropped.
    pub fn bad_checksum(&self) -> Option<&str> {
        let reason = self.reason.as_deref()?;
        DropSite::BadChecksum.row().reasons.iter().find_map(|name| name.matches(reason).filter(|part| !part.is_empty()))
    }

    /// What the reason means, or else what the function does, as a clause about the packet.
    pub fn words(&self) -> Option<&'static str> {
        let rows = || DropSite::ALL.iter().map(|site| site.row());
        let words = |known: &Name, name: &Option<String>| known.matches(name.as_deref()?).and(known.words);
        let mut functions = rows().flat_map(|row| row.functions.iter().chain(row.without_reason));
        (rows().flat_map(|row| row.reasons).find_map(|known| words(known, &self.reason)))
            .or_else(|| functions.find_map(|known| words(known, &self.function)))
    }
}
