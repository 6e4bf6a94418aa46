//! Addresses, numbers and masks in the bytes that rules compare.

use std::net::IpAddr;

pub type Bytes = Vec<u8>;

pub fn address_from(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

pub fn address_bytes(address: IpAddr) -> Bytes {
    match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    }
}

/// The number that bytes in network order hold.
pub fn big_endian(bytes: &[u8]) -> u128 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u128::from(byte))
}

/// The number that bytes in the host's order hold.
pub fn host_endian(bytes: &[u8]) -> u128 {
    if cfg!(target_endian = "big") {
        return big_endian(bytes);
    }
    bytes.iter().rfold(0, |number, &byte| number << 8 | u128::from(byte))
}

/// The length of a mask that is ones and then zeros.
pub fn prefix_length(mask: &[u8]) -> Option<u32> {
    let full = mask.iter().take_while(|&&byte| byte == 0xff).count();
    let Some((edge, rest)) = mask[full..].split_first() else { return Some(full as u32 * 8) };
    let clean = edge.leading_ones() == edge.count_ones() && rest.iter().all(|&byte| byte == 0);
    clean.then(|| full as u32 * 8 + edge.leading_ones())
}
