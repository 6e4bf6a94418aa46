//! The report: what every view presents, and what `--json` prints.
//!
//! Its strings come from rules, packets and recordings. A view makes them safe for its medium.

use std::net::IpAddr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use lasthop_model::{
    Basis, Conntrack, Device, Direction, Discard, Endpoint, Family, Header, Headers, Hook, IpvsStep, Mac, PacketState,
    RuleMatch,
};
pub use lasthop_model::{Fate, Outcome};

use super::{Answer, CommandResult, Context, Delay, Leg, OpenedBy, Question, Timing, Tried};

/// The version of the JSON document. Fields are added without changing it.
pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub schema: u32,
    /// The recordings that it was made from.
    pub recordings: Vec<Header>,
    /// In the order in which they began.
    pub flows: Vec<Flow>,
    pub coverage: Coverage,
    /// Remarks on the whole: that the command opened no flow, how repeats fared by backend.
    pub notes: Vec<String>,
    /// How COMMAND ended, if there was one and it did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<CommandResult>,
    /// The target's name did not resolve, so the flows are only its look-up.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unresolved: bool,
}

impl Report {
    /// A report with no flows.
    pub fn empty(recordings: Vec<Header>, coverage: Coverage, notes: Vec<String>) -> Self {
        Self { schema: SCHEMA, recordings, flows: Vec::new(), coverage, notes, command: None, unresolved: false }
    }

    /// The worst flow's exit status. It is 3 in place of 0 if flows were shed or events lost, and for a trace that
    /// saw no flow, since that explained nothing.
    pub fn exit_status(&self) -> u8 {
        if let Some(tries) = crate::tries::Tries::of(self) {
            return self.coverage.exit_status(tries.outcomes()).unwrap_or(3);
        }
        let watched = self.recordings.iter().all(|header| matches!(header.mode, lasthop_model::Mode::Watch { .. }));
        let worst = self.coverage.exit_status(self.flows.iter().map(|flow| flow.verdict.outcome));
        worst.unwrap_or(if watched { 0 } else { 3 })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Coverage {
    pub lost_events: u64,
    /// What could not be observed here.
    pub blind: Vec<String>,
    /// What lasthop added to the node while it ran.
    pub added: Vec<String>,
    /// The recording is cut short or damaged.
    pub incomplete: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Flow {
    pub original: Original,
    /// Nanoseconds from the start of the recording to the flow's first packet.
    pub began: u64,
    /// The Service that it was sent to, as `namespace/name`.
    pub service: Option<String>,
    /// Where it was sent after the last translation, if there was one.
    pub backend: Option<String>,
    pub verdict: Verdict,
    /// In the order of their first sending. Packets of one kind that went the same way are one entry.
    pub packets: Vec<Packet>,
    #[serde(flatten)]
    pub request: Request,
}

impl Flow {
    pub fn has_hops(&self) -> bool {
        self.packets.iter().any(|packet| !packet.hops.is_empty())
    }

    /// Leaves out the hops, which are nearly all of a flow's size.
    pub fn forget_hops(&mut self) {
        self.packets.iter_mut().for_each(|packet| packet.hops = Vec::new());
    }
}

/// What is known of a flow's request besides its answer. In JSON, these are fields of the flow.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Request {
    /// Set on an onward flow: one that a proxy or a resolver opened for another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub opened_by: Option<OpenedBy>,
    /// Set in a sweep, and in a trace of several targets.
    #[serde(rename = "try", skip_serializing_if = "Option::is_none")]
    pub tried: Option<Tried>,
    /// The process that took the flow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub served_by: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub questions: Vec<Question>,
    pub timing: Timing,
    /// Where the time went, if the flow was slow.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub delays: Vec<Delay>,
    /// If the request passed through a proxy: the client's flow and each onward flow, this one among them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub story: Vec<Leg>,
    /// The onward flows of a flow that has just ended. [`Flow::into_story`] takes them out, and in a report this is empty.
    #[serde(skip)]
    pub(crate) onward: Vec<Flow>,
}

/// A flow as its sender addressed it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Original {
    pub protocol: String,
    /// Empty if the kernel never chose one.
    pub source: String,
    pub destination: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verdict {
    pub outcome: Outcome,
    /// The id of a known cause. None if the flow is healthy, or none fits.
    pub cause: Option<String>,
    /// The answer, in one sentence.
    pub summary: String,
    /// What the request got. None if nothing was asked, or if the answer is encrypted or in another protocol.
    #[serde(default)]
    pub answer: Option<Answer>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<Context>,
    pub place: Place,
    /// The last rule that the packet, or the tunnel packet around it, matched. Never a policy.
    pub last_rule: Option<PlacedRule>,
    /// The rule or policy to blame, which may lie far earlier.
    pub deciding_rule: Option<PlacedRule>,
    /// The rule that `deciding_rule` kept from matching.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shadowed_rule: Option<PlacedRule>,
    /// Who wrote `deciding_rule`, and what for.
    #[serde(default)]
    pub owner: Option<Owner>,
    pub evidence: Vec<String>,
    /// Packets that a delivered flow lost, and got over.
    #[serde(default)]
    pub repaired_losses: u64,
    /// What this trace did not test.
    pub untested: Vec<String>,
    /// Commands to run next, quoted for a shell.
    pub next: Vec<String>,
}

impl Verdict {
    /// A verdict that has no place, rule or evidence yet.
    pub(crate) fn without_packet(outcome: Outcome, summary: String) -> Self {
        Self {
            outcome,
            cause: None,
            summary,
            answer: None,
            context: None,
            place: Place::default(),
            last_rule: None,
            deciding_rule: None,
            shadowed_rule: None,
            owner: None,
            evidence: Vec::new(),
            repaired_losses: 0,
            untested: Vec::new(),
            next: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Owner {
    /// Such as `calico`, `kube-router`, `kube-proxy`, `istio`, `docker`, `ufw` or `firewalld`.
    pub program: String,
    /// What the user would edit. Empty if the rules do not say.
    pub objects: Vec<OwnedObject>,
    /// Inferred if the rule is, and for a chain's policy, which bears no sign of who set it.
    pub basis: Basis,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct OwnedObject {
    /// Such as `NetworkPolicy`, `Service` or `zone`.
    pub kind: String,
    /// With its namespace, if it has one: `namespace/name`.
    pub name: String,
}

/// Where the packet that the verdict is about ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Place {
    pub namespace: String,
    pub device: Option<String>,
    pub hook: Option<Hook>,
    /// The kernel's drop reason, and the function that freed the packet.
    pub reason: Option<String>,
    pub function: Option<String>,
    /// Its index in `packets`, and the index there of the hop. None if no packet was sent.
    pub packet: Option<usize>,
    /// Also None if no hop ended the flow: the network delivered it, and an end closed before the exchange was over.
    pub hop: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PlacedRule {
    #[serde(flatten)]
    pub matched: Arc<RuleMatch>,
    pub namespace: String,
    /// The tunnel whose outer header the rule matched, such as `vxlan`. Absent if it matched the flow's own header.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layer: Option<String>,
}

impl PlacedRule {
    /// `headers` are those of the packet at the rule.
    pub(crate) fn new(matched: Arc<RuleMatch>, namespace: String, headers: &Headers) -> Self {
        Self { matched, namespace, layer: headers.tunnel_name().map(str::to_owned) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Packet {
    /// `SYN`, `SYN-ACK`, `ACK`, `data`, `FIN`, `RST`, `datagram`, `echo request`, `ICMP port unreachable`.
    pub label: String,
    pub direction: Direction,
    /// How many went this way.
    pub count: u64,
    pub fate: Fate,
    /// The fingerprints of the first few of them, by which another node's recording knows them.
    pub fingerprints: Vec<u32>,
    /// The way of the first of them. It is empty under `--summary`, and for most flows of a sweep.
    pub hops: Vec<Hop>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Hop {
    /// Nanoseconds since the flow's first packet.
    pub time: u64,
    pub namespace: Arc<str>,
    pub device: Option<Arc<Device>>,
    #[serde(flatten)]
    pub step: Step,
    pub basis: Basis,
    /// The packet as it was after this hop.
    pub headers: Arc<Headers>,
    pub state: Arc<PacketState>,
}

/// What happened at a hop. Its `Display` is the hop in one line.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Step {
    /// A socket sent it, or the kernel did in answer to another packet.
    Send {
        process: Option<String>,
    },
    Hook {
        family: Family,
        hook: Hook,
    },
    /// A matched rule, or a policy.
    Rule {
        rule: Arc<RuleMatch>,
    },
    Conntrack {
        conntrack: Conntrack,
    },
    Mark {
        from: u32,
        to: u32,
    },
    Translate {
        how: Translation,
        from: Endpoint,
        to: Endpoint,
    },
    Ipvs {
        step: IpvsStep,
        server: Endpoint,
        scheduler: Option<String>,
        backend: Option<Endpoint>,
    },
    Route {
        /// The table entry's prefix, table and policy rule are inferred; the rest is the kernel's own choice.
        prefix: Option<String>,
        table: Option<u32>,
        policy_rule: Option<String>,
        gateway: Option<IpAddr>,
        output: String,
        local: bool,
    },
    /// The next hop's link address. None while the packet waits for it.
    Neighbour {
        address: IpAddr,
        mac: Option<Mac>,
    },
    /// A bridge passed it from one port to another, or up to the bridge's own device.
    Bridge {
        from: String,
        to: String,
    },
    Tc {
        ingress: bool,
    },
    /// The tc or XDP programs and filters on the device. Their verdict is inferred from where the packet went next.
    Programs {
        at: ProgramHook,
        programs: Vec<Program>,
        verdict: Option<ProgramVerdict>,
    },
    /// A kernel function that `--probe` named.
    Function {
        name: String,
    },
    Transmit {
        by: String,
    },
    Receive {
        by: String,
    },
    /// Wrapped in a tunnel packet; `tunnel` is `vxlan`, `geneve`, `ipip`, `wireguard` or `ipsec`.
    Encapsulate {
        tunnel: String,
        vni: Option<u32>,
        from: Endpoint,
        to: Endpoint,
    },
    Decapsulate {
        tunnel: String,
        vni: Option<u32>,
    },
    /// Open vSwitch passed it to user space.
    Upcall,
    /// It reached its protocol, or a socket.
    Deliver {
        socket: bool,
        listening: bool,
    },
    Drop {
        discard: Arc<Discard>,
        meaning: String,
    },
    /// It left one recording's node, and came into another's.
    Wire {
        from: String,
        to: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ProgramHook {
    Xdp,
    TcIngress,
    TcEgress,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Program {
    pub name: String,
    /// None for a filter that is no BPF program.
    pub id: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ProgramVerdict {
    Pass,
    Redirect,
    Drop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Translation {
    Dnat,
    Snat,
    Masquerade,
    /// A reply gets back the source that the request was sent to.
    UndoDnat,
    /// A reply gets back the destination that the request came from.
    UndoSnat,
    /// A socket program changed the address within `connect`.
    Connect,
    /// Changed outside netfilter, as by a tc program.
    RewriteSource,
    RewriteDestination,
}
