//! lasthop as its user runs it, on a real kernel.

mod answers;
mod bad_input;
mod busy_node;
mod cable;
mod cards;
mod checkup;
mod choosing;
mod client;
mod decoders;
mod depth;
mod descriptors;
mod fragments;
mod hardened;
mod harness;
mod hazards;
mod in_pod;
mod inventory;
mod kernels;
mod losses;
mod outline;
mod overload;
mod regression;
mod routed_pods;
mod saved_ruleset;
mod slow_reader;
mod staged;
mod sweep;
mod targets;
mod top;
mod trace;
mod traffic;
mod tui;
mod unfit_kernel;
mod watch;

use std::env;
use std::process::ExitCode;

use anyhow::Result;
use tests::lab::{Lab, Proxy};

const DROP_AT_WEB: &str = "iptables-nft -A INPUT -p tcp --dport 8080 -j DROP";

fn main() -> ExitCode {
    if let Ok(end) = env::var("LASTHOP_CABLE_END") {
        return harness::main(vec![cable::end(&end)]);
    }
    let groups = [
        inventory::tests(),
        client::tests(),
        staged::all(),
        routed_pods::all(),
        trace::all(),
        sweep::all(),
        targets::all(),
        answers::all(),
        in_pod::all(),
        bad_input::all(),
        busy_node::all(),
        watch::all(),
        losses::all(),
        top::all(),
        choosing::all(),
        depth::all(),
        outline::all(),
        overload::all(),
        fragments::all(),
        descriptors::all(),
        saved_ruleset::all(),
        slow_reader::all(),
        traffic::all(),
        regression::all(),
        kernels::all(),
        cards::all(),
        checkup::all(),
        hardened::all(),
        hazards::all(),
        unfit_kernel::all(),
        decoders::all(),
        tui::tests(),
    ];
    harness::main(groups.into_iter().flatten().collect())
}

/// The healthy cluster, with kube-proxy's rules.
fn cluster() -> Result<Lab> {
    let lab = Lab::new()?;
    lab.proxy(Proxy::Iptables)?;
    Ok(lab)
}

/// An array of tests, each called after its group and its function.
macro_rules! group {
    ($group:literal: $($function:ident),+ $(,)?) => {
        [$(Test::new(concat!($group, "::", stringify!($function)), $function)),+]
    };
}
use group;
