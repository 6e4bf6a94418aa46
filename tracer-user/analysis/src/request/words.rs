//! Times, TLS alerts and certificates' faults in plain words.

use lasthop_model::CertificateFault;

/// `0.3 ms`, `12 ms` or `2.0 s`.
pub fn milliseconds(time: f64) -> String {
    match time {
        ..9.95 => format!("{time:.1} ms"),
        ..999.5 => format!("{time:.0} ms"),
        _ => format!("{:.1} s", time / 1e3),
    }
}

pub fn nanoseconds(time: u64) -> String {
    milliseconds(time as f64 / 1e6)
}

/// The alert's name in RFC 8446, for those that a failed handshake commonly gives.
pub(super) fn alert(code: u8) -> String {
    let name = match code {
        10 => "unexpected_message",
        20 => "bad_record_mac",
        40 => "handshake_failure",
        42 => "bad_certificate",
        45 => "certificate_expired",
        46 => "certificate_unknown",
        47 => "illegal_parameter",
        48 => "unknown_ca",
        49 => "access_denied",
        50 => "decode_error",
        70 => "protocol_version",
        71 => "insufficient_security",
        80 => "internal_error",
        112 => "unrecognized_name",
        116 => "certificate_required",
        120 => "no_application_protocol",
        _ => return format!("alert {code}"),
    };
    format!("alert {code} ({name})")
}

/// What is wrong, as the predicate of "its certificate".
pub(super) fn certificate(fault: CertificateFault) -> &'static str {
    match fault {
        CertificateFault::Expired => "has expired",
        CertificateFault::NotYetValid => "is not valid yet",
        CertificateFault::OtherName => "is for another name",
        CertificateFault::UnknownIssuer => "is self-signed, or from an issuer that this node does not trust",
        _ => "is not valid",
    }
}
