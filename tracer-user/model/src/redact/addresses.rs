//! Replacements for IP addresses that keep subnets related, in the manner of Crypto-PAn.
//!
//! Each bit is flipped, or not, by a keyed hash of the bits before it, so two addresses share exactly as long a prefix
//! as before. Bits that lead to a special range are never flipped, so private stays private and loopback loopback. The
//! last byte stays too, and with it the meaning of `.0`, `.1` and `.255`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::Secret;

/// A prefix, at the top of 128 bits, and its length.
type Range = (u128, u32);

const fn v4(first: u8, second: u8, length: u32) -> Range {
    ((first as u128) << 120 | (second as u128) << 112, length)
}

const fn v6(first: u16, length: u32) -> Range {
    ((first as u128) << 112, length)
}

/// Ranges that mean the same on every network, and are not changed. 255.0.0.0/8 is there for netmasks. Most of IPv6
/// multicast is not, since such an address may hold a part of a unicast one.
const KEPT_V4: &[Range] = &[v4(0, 0, 24), v4(127, 0, 8), v4(169, 254, 16), v4(224, 0, 4), v4(255, 0, 8)];
const KEPT_V6: &[Range] = &[(0, 120), v6(0xff02, 120)];
/// Ranges whose addresses stay within them.
const CLASSES_V4: &[Range] = &[v4(10, 0, 8), v4(100, 64, 10), v4(172, 16, 12), v4(192, 168, 16), v4(240, 0, 4)];
const CLASSES_V6: &[Range] = &[v6(0xfd00, 8), v6(0xfe80, 64), v6(0xff00, 8), v6(0xff02, 16), v6(0x2000, 3)];

fn top(bits: u128, length: u32) -> u128 {
    bits & !u128::MAX.checked_shr(length).unwrap_or(0)
}

pub fn replacement(secret: &Secret, address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(address) => {
            let bits = scramble(secret, u128::from(address.to_bits()) << 96, 24, KEPT_V4, CLASSES_V4);
            Ipv4Addr::from_bits((bits >> 96) as u32).into()
        }
        IpAddr::V6(address) => match address.to_ipv4_mapped().map(|inner| replacement(secret, inner.into())) {
            Some(IpAddr::V4(inner)) => inner.to_ipv6_mapped().into(),
            _ => Ipv6Addr::from_bits(scramble(secret, address.to_bits(), 120, KEPT_V6, CLASSES_V6)).into(),
        },
    }
}

fn scramble(secret: &Secret, bits: u128, length: u32, kept: &[Range], classes: &[Range]) -> u128 {
    if kept.iter().any(|(prefix, length)| top(bits, *length) == *prefix) {
        return bits;
    }
    let (mut scrambled, mut flipped) = (bits, false);
    for at in 0..length {
        let before = top(bits, at);
        if kept.iter().chain(classes).any(|(prefix, length)| at < *length && top(*prefix, at) == before) {
            continue;
        }
        let chosen = secret.hash(at as u8, &[&before.to_be_bytes()[..], &[length as u8]].concat())[0] & 1 == 1;
        // The last free bit is flipped if no other was, so that an address is not replaced by itself.
        if chosen || (!flipped && at == length - 1) {
            scrambled ^= 1 << (127 - at);
            flipped = true;
        }
    }
    scrambled
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn map(bits: u32) -> Ipv4Addr {
        let IpAddr::V4(address) = replacement(&Secret::new(b"test"), Ipv4Addr::from_bits(bits).into()) else {
            unreachable!()
        };
        address
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn shared_prefixes_and_special_ranges_are_kept(a: u32, noise: u32, shared in 0..32_u32) {
            let (b, original) = (a ^ (noise >> shared), Ipv4Addr::from_bits(a));
            prop_assert_eq!((map(a).to_bits() ^ map(b).to_bits()).leading_zeros(), (a ^ b).leading_zeros());
            let class = |address: Ipv4Addr| (address.is_private(), address.is_loopback(), address.is_multicast());
            prop_assert_eq!(class(map(a)), class(original));
        }

        #[test]
        fn a_private_address_never_stays(host: u16) {
            let address = 0xc0a8_0000 | u32::from(host);
            prop_assert_ne!(map(address).to_bits(), address);
        }
    }
}
