//! Matches on where a packet comes from: its socket, its device or its tunnel.

use super::Decoder;
use super::words::{host_or_network, protocol_name, quoted, range};
use lasthop_model::Mac;

pub(super) fn owner(decoder: &mut Decoder<'_>) -> Option<()> {
    let [used, inverted] = decoder.array(16)?;
    let uid = format!("--uid-owner {}", range(decoder.u32(0)?, '-', decoder.u32(4)?));
    let gid = format!("--gid-owner {}", range(decoder.u32(8)?, '-', decoder.u32(12)?));
    decoder.undecidable_options(used, inverted, &[(4, "--socket-exists"), (1, &uid), (2, &gid), (8, "--suppl-groups")]);
    Some(())
}

pub(super) fn socket(decoder: &mut Decoder<'_>) -> Option<()> {
    let flags = if decoder.revision == 0 { 0 } else { decoder.u8(0)? };
    decoder.flags(flags.into(), &[(1, "--transparent"), (2, "--nowildcard"), (4, "--restore-skmark")]);
    decoder.may_fail();
    Some(())
}

pub(super) fn cgroup(decoder: &mut Decoder<'_>) -> Option<()> {
    if decoder.revision == 0 {
        decoder.undecidable(decoder.u32(4)? != 0, format!("--cgroup {}", decoder.u32(0)?));
        return Some(());
    }
    let [has_path, has_class, path_negated, class_negated] = decoder.array(0)?;
    let (length, class) = if decoder.revision == 1 { (4096, 4100) } else { (512, 4) };
    if has_path != 0 {
        decoder.undecidable(path_negated != 0, format!("--path {}", quoted(&decoder.text(4, length)?)));
    }
    if has_class != 0 {
        decoder.undecidable(class_negated != 0, format!("--cgroup {}", decoder.u32(class)?));
    }
    Some(())
}

pub(super) fn physdev(decoder: &mut Decoder<'_>) -> Option<()> {
    let [inverted, used] = decoder.array(64)?;
    let input = format!("--physdev-in {}", decoder.text(0, 16)?);
    let output = format!("--physdev-out {}", decoder.text(32, 16)?);
    let options =
        [(8, "--physdev-is-in"), (1, &input), (16, "--physdev-is-out"), (2, &output), (4, "--physdev-is-bridged")];
    decoder.undecidable_options(used, inverted, &options);
    Some(())
}

pub(super) fn devgroup(decoder: &mut Decoder<'_>) -> Option<()> {
    let flags = decoder.u32(0)?;
    for (bit, option, offset) in [(1, "--src-group", 4), (4, "--dst-group", 12)] {
        if flags & bit != 0 {
            let group = super::marked(decoder.u32(offset)?, decoder.u32(offset + 4)?);
            decoder.undecidable(flags & bit << 1 != 0, format!("{option} {group}"));
        }
    }
    Some(())
}

pub(super) fn mac(decoder: &mut Decoder<'_>) -> Option<()> {
    decoder.undecidable(decoder.u32(8)? != 0, format!("--mac-source {}", Mac(decoder.array(0)?)));
    Some(())
}

pub fn packet_type(kind: u32) -> Option<String> {
    Some(format!("--pkt-type {}", ["unicast", "broadcast", "multicast", "otherhost"].get(kind as usize)?))
}

pub(super) fn pkttype(decoder: &mut Decoder<'_>) -> Option<()> {
    decoder.undecidable(decoder.u32(4)? != 0, packet_type(decoder.u32(0)?)?);
    Some(())
}

pub(super) fn rpfilter(decoder: &mut Decoder<'_>) -> Option<()> {
    let flags = decoder.u8(0)?.into();
    decoder.flags(flags, &[(1, "--loose"), (2, "--validmark"), (4, "--accept-local"), (8, "--invert")]);
    decoder.may_fail();
    Some(())
}

pub(super) fn ipvs(decoder: &mut Decoder<'_>) -> Option<()> {
    let [inverted, used] = decoder.array(38)?;
    let method = ["MASQ", "LOCAL", "IPIP", "GATE"].get(usize::from(decoder.u8(35)?))?;
    if used == 1 {
        decoder.undecidable(inverted & 1 != 0, "--ipvs");
    }
    let options = [
        (2, format!("--vproto {}", decoder.u8(34)?)),
        (4, format!("--vaddr {}", host_or_network(decoder.address(0)?, decoder.address(16)?)?)),
        (8, format!("--vport {}", decoder.be16(32)?)),
        (16, format!("--vdir {}", if inverted & 16 == 0 { "ORIGINAL" } else { "REPLY" })),
        (32, format!("--vmethod {method}")),
        (64, format!("--vportctl {}", decoder.be16(36)?)),
    ];
    decoder.undecidable_options(used, inverted & !16, &options.each_ref().map(|(bit, option)| (*bit, option.as_str())));
    Some(())
}

/// IPsec. Of the four elements that a policy may list, the first is decoded.
pub(super) fn policy(decoder: &mut Decoder<'_>) -> Option<()> {
    let (flags, elements) = (decoder.u16(304)?, decoder.u16(306)?);
    decoder.print(if flags & 1 != 0 { "--dir in" } else { "--dir out" });
    decoder.print(if flags & 4 != 0 { "--pol none" } else { "--pol ipsec" });
    decoder.print_if(flags & 8 != 0, "--strict");
    let [protocol, mode, used, inverted] = decoder.array(72)?;
    let options = [
        (32, format!("--reqid {}", decoder.u32(68)?)),
        (16, format!("--spi {:#x}", u32::from_be(decoder.u32(64)?))),
        (4, format!("--proto {}", protocol_name(protocol))),
        (8, format!("--mode {}", if mode == 0 { "transport" } else { "tunnel" })),
    ];
    decoder.undecidable_options(used, inverted, &options.each_ref().map(|(bit, option)| (*bit, option.as_str())));
    decoder.undecoded_if(elements > 1 || used & 3 != 0);
    decoder.may_fail();
    Some(())
}
