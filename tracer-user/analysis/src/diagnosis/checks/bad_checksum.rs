use crate::diagnosis::{Case, Check, Diagnosis, words};

pub const CHECK: Check = Check {
    id: "bad-checksum",
    meaning: "The receiver discards the packet for a wrong checksum, which is often a fault of checksum offload.",
    recognised: "The kernel names the checksum as its reason. A kernel that gives no reasons gets no such verdict.",
    fix: "Turn transmit checksum offload off on the sender's tunnel device: ethtool -K DEVICE tx-checksum-ip-generic off.",
    run,
};

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let protocol = case.trail.discard()?.bad_checksum()?;
    let was_tunnelled = case.trail.sightings.iter().any(|sighting| sighting.headers.tunnelled());
    let header = match case.trail.last().headers.tunnelled() {
        true => "outer ",
        false if was_tunnelled => "inner ",
        false => "",
    };
    let label = words::label(case.trail);
    Some(Diagnosis {
        summary: format!("{}: the {header}{protocol} checksum of the {label} is wrong", case.headline()),
        next: vec![case.command(&["nstat", "-az", "*InCsumErrors"])],
        ..Diagnosis::default()
    })
}
