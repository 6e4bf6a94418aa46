//! The names of DNS's record types and response codes.

pub const PORT: u16 = 53;
pub const A: u16 = 1;
pub const AAAA: u16 = 28;
pub const NOERROR: u8 = 0;
pub const NXDOMAIN: u8 = 3;

const TYPES: [(u16, &str); 11] = [
    (A, "A"),
    (2, "NS"),
    (5, "CNAME"),
    (6, "SOA"),
    (12, "PTR"),
    (15, "MX"),
    (16, "TXT"),
    (AAAA, "AAAA"),
    (33, "SRV"),
    (64, "SVCB"),
    (65, "HTTPS"),
];
const CODES: [&str; 6] = ["NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED"];

pub fn type_name(kind: u16) -> String {
    TYPES.iter().find(|known| known.0 == kind).map_or_else(|| format!("TYPE{kind}"), |known| known.1.to_owned())
}

pub fn type_named(name: &str) -> Option<u16> {
    TYPES.iter().find(|known| known.1.eq_ignore_ascii_case(name)).map(|known| known.0)
}

pub fn code_name(code: u8) -> String {
    CODES.get(usize::from(code)).map_or_else(|| format!("RCODE{code}"), |name| (*name).to_owned())
}
