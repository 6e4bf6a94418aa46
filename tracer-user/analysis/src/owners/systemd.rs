//! systemd. It enforces a unit's network settings by BPF programs on the unit's cgroup.

use lasthop_model::CgroupFilter;

use super::{Claim, Fix, Object, Ownership, Role};
use crate::diagnosis::commands;

/// The owner of the one program that filters a dropped packet. Older versions give their programs no names.
pub(crate) fn of_filter(filter: &CgroupFilter, packet: &str) -> Option<Ownership> {
    let (setting, shown) = match &*filter.program {
        "sd_fw_ingress" | "sd_fw_egress" => ("IPAddressDeny= or IPAccounting=", "IPAddressAllow,IPAddressDeny"),
        name if name.starts_with("sd_restrictif_") => ("RestrictNetworkInterfaces=", "RestrictNetworkInterfaces"),
        _ => return None,
    };
    let unit = &filter.cgroup.0;
    commands::is_plain_name(&unit.replace('@', "-")).then_some(())?;
    let advice = "Allow the traffic in a drop-in for that unit, or for the slice that it inherits the setting from.";
    let claim = Claim {
        objects: vec![Object { kind: "unit", name: unit.clone() }],
        role: Role::Program,
        reason: Some(format!("a filter on its socket drops {packet}, and systemd's unit {unit} has one for {setting}")),
        fix: Some(Fix::showing(advice, &["systemctl", "show", "-p", shown, unit])),
        // The kernel does not say which filter dropped the packet, and a socket may have one of its own.
        presumed: true,
        ..Claim::default()
    };
    Some(Ownership { program: "systemd", claim })
}
