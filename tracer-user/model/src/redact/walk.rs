//! The walk over a record's typed fields.
//!
//! [`Redact`] is implemented for addresses, numbers and [`Private`], and on purpose not for `String`. The macros here
//! destructure a type in full. So the compiler refuses a new field or variant until `fields.rs` lists it, and a new
//! `String` until it is marked there with the kind of [`Text`] that it holds.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use super::Redactor;
use crate::{FlowId, IfIndex, Mac, NetnsId, PacketId, Private, Protocol, SocketId, TcpFlags};

/// What a `String` field holds, which decides how it is redacted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Text {
    /// A word that the kernel or lasthop chose, such as a drop reason. It is never changed.
    Public,
    /// The name of a host, pod, Service or network namespace, or a namespace's path. [`Private`] is treated the same.
    Name,
    /// The name of a device.
    Device,
    /// The name of a table or chain.
    Identifier,
    /// The name of a process.
    Process,
    /// An XDP program, or a tc filter or program.
    BpfProgram,
    /// A netfilter rule, a set's element, or a `watch` filter.
    Rule,
    /// A policy routing rule, as `ip rule` prints it.
    RoutingRule,
    /// The condition that a rule failed on, in words.
    FailedCondition,
    /// One of lasthop's own messages, which may quote names and paths.
    Message,
    /// The TARGET of `lasthop trace`.
    Target,
    /// As `uname -r` prints it.
    KernelRelease,
    /// A path under `/proc/sys`.
    SysctlPath,
    SysctlValue,
}

#[diagnostic::on_unimplemented(
    message = "redaction does not know what `{Self}` holds",
    note = "make a name a `Private`; or, in redact/fields.rs, list the type or mark the `String` with a kind of `Text`"
)]
pub(crate) trait Redact {
    fn redact(&mut self, redactor: &mut Redactor);
}

/// A `String`, or a container of them.
pub(crate) trait RedactText {
    fn redact_as(&mut self, kind: Text, redactor: &mut Redactor);
}

/// Redacts one field: by its type, or as the kind of [`Text`] that follows it.
macro_rules! field {
    ($redactor:ident, $field:ident) => {
        $crate::redact::walk::Redact::redact($field, $redactor)
    };
    ($redactor:ident, $field:ident, $kind:ident) => {
        $crate::redact::walk::RedactText::redact_as($field, $crate::redact::walk::Text::$kind, $redactor)
    };
}

macro_rules! structs {
    ($($name:ident { $($field:ident $(: $kind:ident)?),* $(,)? })*) => {$(
        impl $crate::redact::walk::Redact for $crate::$name {
            fn redact(&mut self, redactor: &mut $crate::redact::Redactor) {
                let Self { $($field),* } = self;
                $($crate::redact::walk::field!(redactor, $field $(, $kind)?);)*
            }
        }
    )*};
}

macro_rules! enums {
    ($($name:ident {$(
        $variant:ident $(($item:ident $(: $item_kind:ident)?))? $({ $($field:ident $(: $kind:ident)?),* })?
    ),* $(,)?})*) => {$(
        impl $crate::redact::walk::Redact for $crate::$name {
            fn redact(&mut self, _redactor: &mut $crate::redact::Redactor) {
                match self {$(
                    Self::$variant $(($item))? $({ $($field),* })? => {
                        $($crate::redact::walk::field!(_redactor, $item $(, $item_kind)?);)?
                        $($($crate::redact::walk::field!(_redactor, $field $(, $kind)?);)*)?
                    }
                )*}
            }
        }
    )*};
}

pub(crate) use {enums, field, structs};

macro_rules! never_changed {
    ($($name:ty),*) => {$(
        impl Redact for $name {
            fn redact(&mut self, _: &mut Redactor) {}
        }
    )*};
}

never_changed!(bool, u8, u16, u32, u64, i32, FlowId, IfIndex, NetnsId, PacketId, SocketId, Protocol, TcpFlags);

impl Redact for Private {
    fn redact(&mut self, redactor: &mut Redactor) {
        self.0.redact_as(Text::Name, redactor);
    }
}

impl Redact for IpAddr {
    fn redact(&mut self, redactor: &mut Redactor) {
        *self = redactor.address(*self);
    }
}

impl Redact for IpNet {
    fn redact(&mut self, redactor: &mut Redactor) {
        *self = redactor.network(*self);
    }
}

impl Redact for Mac {
    fn redact(&mut self, redactor: &mut Redactor) {
        *self = redactor.mac(*self);
    }
}

impl<T: Redact> Redact for Option<T> {
    fn redact(&mut self, redactor: &mut Redactor) {
        self.iter_mut().for_each(|item| item.redact(redactor));
    }
}

impl<T: Redact> Redact for Vec<T> {
    fn redact(&mut self, redactor: &mut Redactor) {
        self.iter_mut().for_each(|item| item.redact(redactor));
    }
}

impl<T: Redact> Redact for Box<T> {
    fn redact(&mut self, redactor: &mut Redactor) {
        T::redact(self, redactor);
    }
}

impl<T: Redact + Clone + Send + Sync + 'static> Redact for Arc<T> {
    fn redact(&mut self, redactor: &mut Redactor) {
        *self = redactor.shared(self);
    }
}

impl<A: Redact, B: Redact> Redact for (A, B) {
    fn redact(&mut self, redactor: &mut Redactor) {
        self.0.redact(redactor);
        self.1.redact(redactor);
    }
}

impl RedactText for String {
    fn redact_as(&mut self, kind: Text, redactor: &mut Redactor) {
        *self = redactor.text(kind, self);
    }
}

impl<T: RedactText> RedactText for Option<T> {
    fn redact_as(&mut self, kind: Text, redactor: &mut Redactor) {
        self.iter_mut().for_each(|item| item.redact_as(kind, redactor));
    }
}

impl<T: RedactText> RedactText for Vec<T> {
    fn redact_as(&mut self, kind: Text, redactor: &mut Redactor) {
        self.iter_mut().for_each(|item| item.redact_as(kind, redactor));
    }
}
