//! Linux's error numbers. A recording holds these, whichever system reads it, and other systems number them otherwise.

pub const EPERM: i32 = 1;
pub const EACCES: i32 = 13;
pub const EINVAL: i32 = 22;
pub const EMSGSIZE: i32 = 90;
pub const EAFNOSUPPORT: i32 = 97;
pub const EADDRNOTAVAIL: i32 = 99;
pub const ENETDOWN: i32 = 100;
pub const ENETUNREACH: i32 = 101;
pub const ENOBUFS: i32 = 105;
pub const ECONNREFUSED: i32 = 111;
pub const EHOSTUNREACH: i32 = 113;

/// The usual text of an error that `connect` or a send gives. `std::io::Error` would give the reading system's.
pub fn text(number: i32) -> String {
    let text = match number {
        EPERM => "operation not permitted",
        EACCES => "permission denied",
        EINVAL => "invalid argument",
        EMSGSIZE => "message too long",
        EAFNOSUPPORT => "address family not supported",
        EADDRNOTAVAIL => "cannot assign requested address",
        ENETDOWN => "network is down",
        ENETUNREACH => "network is unreachable",
        ENOBUFS => "no buffer space available",
        ECONNREFUSED => "connection refused",
        EHOSTUNREACH => "no route to host",
        _ => return format!("errno {number}"),
    };
    text.to_owned()
}

#[cfg(all(test, target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod tests {
    use std::io::{Error, ErrorKind};

    use super::*;

    #[test]
    fn the_numbers_that_checks_test_are_those_of_linux() {
        for (number, kind) in [
            (EPERM, ErrorKind::PermissionDenied),
            (EACCES, ErrorKind::PermissionDenied),
            (EINVAL, ErrorKind::InvalidInput),
            (EADDRNOTAVAIL, ErrorKind::AddrNotAvailable),
            (ENETDOWN, ErrorKind::NetworkDown),
            (ENETUNREACH, ErrorKind::NetworkUnreachable),
            (ECONNREFUSED, ErrorKind::ConnectionRefused),
            (EHOSTUNREACH, ErrorKind::HostUnreachable),
        ] {
            assert_eq!(Error::from_raw_os_error(number).kind(), kind, "{}", text(number));
        }
    }
}
