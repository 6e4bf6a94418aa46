//! A hop in one line.

use std::fmt;

use super::{ProgramHook, ProgramVerdict, Step, Translation};
use crate::diagnosis::words;
use lasthop_model::{Family, IpvsStep};

const MAIN_TABLE: u32 = 254;
const LOCAL_TABLE: u32 = 255;

impl fmt::Display for Translation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Dnat => "DNAT",
            Self::Snat => "SNAT",
            Self::Masquerade => "masquerade",
            Self::UndoDnat => "DNAT undone, source",
            Self::UndoSnat => "SNAT undone, destination",
            Self::Connect => "socket program rewrote",
            Self::RewriteSource => "source rewritten",
            Self::RewriteDestination => "destination rewritten",
        })
    }
}

/// Writes `before` and the value, if there is one.
fn optional(out: &mut fmt::Formatter<'_>, before: &str, value: Option<impl fmt::Display>) -> fmt::Result {
    value.map_or(Ok(()), |value| write!(out, "{before}{value}"))
}

impl fmt::Display for Step {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Send { process } => {
                out.write_str("sent")?;
                optional(out, " by ", process.as_ref())
            }
            Self::Hook { family: Family::Ip | Family::Ip6, hook } => write!(out, "hook {hook}"),
            Self::Hook { family, hook } => write!(out, "hook {family} {hook}"),
            Self::Rule { rule } if rule.rule.policy => out.write_str(&rule.rule.place()),
            Self::Rule { rule } => write!(out, "{}  {}", rule.rule.place(), rule.rule.text),
            Self::Conntrack { conntrack } => write!(out, "conntrack {conntrack}"),
            Self::Mark { from, to } => write!(out, "mark {from:#x} → {to:#x}"),
            Self::Translate { how, from, to } => write!(out, "{how} {from} → {to}"),
            Self::Ipvs { step, server, scheduler, backend } => {
                write!(out, "IPVS {server}")?;
                optional(out, " ", scheduler.as_ref())?;
                optional(out, " → ", backend.as_ref())?;
                out.write_str(match step {
                    IpvsStep::NoBackend => ": no backend",
                    IpvsStep::Direct => " (direct routing)",
                    IpvsStep::Tunnel => " (tunnel)",
                    IpvsStep::Schedule | IpvsStep::Nat => "",
                })
            }
            Self::Route { local: true, .. } => out.write_str("route local"),
            Self::Route { prefix, table, policy_rule, gateway, output, .. } => {
                out.write_str("route")?;
                optional(out, " ", prefix.as_ref())?;
                optional(out, " via ", gateway.as_ref())?;
                write!(out, " dev {output}")?;
                optional(out, " table ", table.filter(|table| ![MAIN_TABLE, LOCAL_TABLE].contains(table)))?;
                optional(out, ", by rule ", policy_rule.as_ref())
            }
            Self::Neighbour { address, mac: Some(mac) } => write!(out, "neighbour {address} is {mac}"),
            Self::Neighbour { address, mac: None } => write!(out, "waits for neighbour {address}"),
            Self::Bridge { from, to } => write!(out, "bridge {from} → {to}"),
            Self::Tc { ingress } => out.write_str(if *ingress { "tc ingress" } else { "tc egress" }),
            Self::Programs { at, programs, verdict } => {
                let names: Vec<String> = programs.iter().map(|one| words::program(&one.name, one.id)).collect();
                let at = match at {
                    ProgramHook::Xdp => "XDP",
                    ProgramHook::TcIngress => "tc ingress",
                    ProgramHook::TcEgress => "tc egress",
                };
                let verdict = verdict.map(|verdict| match verdict {
                    ProgramVerdict::Pass => "pass",
                    ProgramVerdict::Redirect => "redirect",
                    ProgramVerdict::Drop => "drop",
                });
                write!(out, "{at} runs {}", names.join(", "))?;
                optional(out, ": ", verdict)
            }
            Self::Function { name } => write!(out, "{name}()"),
            Self::Transmit { by } => write!(out, "out by {by}"),
            Self::Receive { by } => write!(out, "in by {by}"),
            Self::Encapsulate { tunnel, vni, from, to } => {
                out.write_str(tunnel)?;
                optional(out, " ", *vni)?;
                write!(out, ", {} → {to}", from.address)
            }
            Self::Decapsulate { tunnel, vni } => {
                out.write_str(tunnel)?;
                optional(out, " ", *vni)?;
                out.write_str(" unwrapped")
            }
            Self::Upcall => out.write_str("Open vSwitch upcall"),
            Self::Deliver { listening: true, .. } => out.write_str("reached the listening socket"),
            Self::Deliver { socket: true, .. } => out.write_str("reached the socket"),
            Self::Deliver { .. } => out.write_str("reached the address it was sent to"),
            Self::Drop { meaning, .. } => write!(out, "dropped: {meaning}"),
            Self::Wire { from, to } => write!(out, "network from {from} to {to}"),
        }
    }
}
