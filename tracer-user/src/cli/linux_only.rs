//! `trace`, `sweep`, `watch`, `top` and `doctor` on a system other than Linux, where they say what to use in their place.

/// A command that takes any arguments, so that a line copied from the manual gets the advice and no usage error.
macro_rules! refused {
    ($name:ident, $about:literal, $instead:literal) => {
        pub mod $name {
            #[derive(clap::Args, Debug)]
            #[command(about = $about, after_help = concat!("On this system, ", $instead))]
            pub struct Args {
                #[arg(hide = true, trailing_var_arg = true, allow_hyphen_values = true)]
                _ignored: Vec<std::ffi::OsString>,
            }

            pub fn run(_: Args) -> anyhow::Result<std::process::ExitCode> {
                anyhow::bail!(concat!(stringify!($name), " needs a Linux kernel; ", $instead))
            }
        }
    };
}

refused!(
    trace,
    "Open one connection, or run a command, and explain where its packets end (only on Linux)",
    "use `kubectl lasthop trace` for a cluster, or run `sudo lasthop trace -w FILE.hop TARGET` on the Linux machine \
     and `lasthop show FILE.hop` here"
);
refused!(
    sweep,
    "Try every port and backend of every Service that a node knows, and say what is broken (only on Linux)",
    "use `kubectl lasthop sweep` for the network between a cluster's nodes, or run `sudo lasthop sweep -w FILE.hop` on \
     a node and `lasthop show FILE.hop` here"
);
refused!(
    watch,
    "Send nothing, and explain the flows that match a tcpdump filter (only on Linux)",
    "use `kubectl lasthop watch` for a cluster, or run `sudo lasthop watch -w FILE.hop FILTER` on the Linux machine \
     and `lasthop show FILE.hop` here"
);
refused!(
    top,
    "Count what this node is losing, by kind, and explain each kind once (only on Linux)",
    "use `kubectl lasthop top` for a cluster, or run `sudo lasthop top -w FILE.hop` on the Linux machine and \
     `lasthop show FILE.hop` here"
);
refused!(
    doctor,
    "Say what a kernel lets lasthop see (only on Linux)",
    "run `sudo lasthop doctor` on the Linux machine; a report of `kubectl lasthop` lists under \"Not seen\" what its \
     nodes lack"
);

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    enum Command {
        Trace(trace::Args),
        Sweep(sweep::Args),
        Watch(watch::Args),
        Top(top::Args),
        Doctor(doctor::Args),
    }

    #[test]
    fn any_arguments_get_the_advice() {
        for (line, advice) in [
            ("trace", "kubectl lasthop trace"),
            ("trace --json -w a.hop -- curl -m 5 192.0.2.80", "lasthop show FILE.hop"),
            ("sweep -n shop", "kubectl lasthop sweep"),
            ("watch -c 1 port 80", "kubectl lasthop watch"),
            ("top --metrics 127.0.0.1:9473", "kubectl lasthop top"),
            ("doctor --json", "sudo lasthop doctor"),
        ] {
            let refusal = match Command::try_parse_from(["lasthop"].into_iter().chain(line.split(' '))).unwrap() {
                Command::Trace(args) => trace::run(args),
                Command::Sweep(args) => sweep::run(args),
                Command::Watch(args) => watch::run(args),
                Command::Top(args) => top::run(args),
                Command::Doctor(args) => doctor::run(args),
            };
            let refusal = refusal.unwrap_err().to_string();
            assert!(refusal.contains("needs a Linux kernel") && refusal.contains(advice), "{refusal}");
        }
    }
}
