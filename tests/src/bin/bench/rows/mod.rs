//! The benchmarks, in the table's order. A new one is a file here with a `run`, and its line in [`ALL`].

mod bulk;
mod busy_proxy;
mod diagnosis;
mod instructions;
mod kubectl;
mod large_node;
mod long_chain;
mod losses;
mod offline;
mod owners;
mod replay;
mod sweep;
mod system_calls;
mod top;
mod trace;
mod tui;
mod tui_large;
mod untraced;
mod watch;

use anyhow::Result;

use crate::row::Table;

pub struct Bench {
    pub name: &'static str,
    /// On Linux 6.12, with one processor and a clock that counts instructions. Otherwise on this machine.
    pub in_guest: bool,
    pub run: fn(&mut Table) -> Result<()>,
}

const fn host(name: &'static str, run: fn(&mut Table) -> Result<()>) -> Bench {
    Bench { name, in_guest: false, run }
}

pub const ALL: &[Bench] = &[
    Bench { name: "instructions", in_guest: true, run: instructions::run },
    Bench { name: "guest-losing", in_guest: true, run: top::while_losing },
    Bench { name: "guest-calls", in_guest: true, run: system_calls::run },
    host("system-calls", system_calls::run),
    host("untraced", untraced::run),
    host("trace", trace::run),
    host("busy-proxy", busy_proxy::run),
    host("watch", watch::run),
    host("losses", losses::run),
    host("top", top::run),
    host("flood", top::flood),
    host("legacy-services", large_node::services_alone),
    host("sweep", sweep::run),
    host("long-chain", long_chain::run),
    host("bulk", bulk::run),
    host("kubectl", kubectl::run),
    host("replay", replay::run),
    host("offline", offline::speed),
    host("flat-memory", offline::flat_memory),
    host("tui", tui::run),
    host("tui-large", tui_large::run),
    // Last, as the kernel is busy for some seconds afterwards, taking their pods apart.
    host("diagnosis", diagnosis::run),
    host("owners", owners::run),
    host("large-node", large_node::run),
];
