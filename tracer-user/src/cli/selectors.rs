//! The arguments by which `watch` and `top` choose flows.

use clap::ArgAction;
use lasthop_node::inventory::Selection;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Choosing flows")]
pub struct Selectors {
    /// Only the flows of this pod on this node; may be repeated
    #[arg(long = "pod", value_name = "NAMESPACE/NAME")]
    pub pods: Vec<String>,
    /// Only the flows to this Service, by any of its addresses and NodePorts; may be repeated
    #[arg(long = "service", value_name = "NAMESPACE/NAME[:PORT]")]
    pub services: Vec<String>,
    /// Only the flows that pass this device; may be repeated
    #[arg(short = 'i', long = "interface", value_name = "DEVICE")]
    pub devices: Vec<String>,
    /// Only the flows in which a packet gets this mark; may be repeated
    #[arg(long = "mark", value_name = "VALUE[/MASK]")]
    pub marks: Vec<String>,
    /// Accepted for tcpdump's sake: addresses are always shown as numbers
    #[arg(short = 'n', action = ArgAction::Count)]
    pub numeric: u8,
}

impl Selectors {
    /// With the words of a filter.
    pub fn selection(&self, words: &[String]) -> Selection {
        let Self { pods, services, devices, marks, numeric: _ } = self.clone();
        Selection { words: words.to_vec(), pods, services, devices, marks, by_backends: false }
    }
}
