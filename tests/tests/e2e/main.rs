//! lasthop as its user runs it, on a real kernel.

mod client;
mod harness;
mod inventory;

use crate::harness::Test;

fn main() -> std::process::ExitCode {
    let tests = tests::scenarios::all().into_iter().map(|scenario| {
        let guest_only = scenario.guest_only;
        let test = Test::new(format!("real::{}", scenario.name), move || scenario.prove());
        if guest_only { test.guest_only() } else { test.native_only() }
    });
    harness::main(tests.chain(inventory::tests()).chain(client::tests()).collect())
}
