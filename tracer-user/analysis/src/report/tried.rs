//! Ties flows to the tries of a sweep, or of a trace of several targets.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use lasthop_model::{Protocol, Purpose, SocketId, Try};
use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Flow, Original, Outcome, Request, Step, Verdict};

/// The try that a flow was opened for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Tried {
    /// Its place among the tries, from 0. A connection shares it with its look-ups and its onward flows.
    pub number: u32,
    pub target: String,
    pub from: Option<String>,
    pub purpose: Purpose,
    /// The gateway, or the tunnel's far end, that the packet of the verdict was bound for when it was last seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub toward: Option<IpAddr>,
    /// The target or the source was not found. The flow has no packet, and only stands for the try.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub not_found: bool,
}

/// The recorded tries whose flows have yet to be reported.
#[derive(Debug, Default)]
pub(super) struct Pending {
    by_socket: FxHashMap<SocketId, Arc<Try>>,
    /// Those that no flow stands for so far, by their numbers.
    without_flow: BTreeMap<u32, Arc<Try>>,
}

impl Pending {
    pub fn add(&mut self, tried: Try) {
        let tried = Arc::new(tried);
        self.by_socket.extend(tried.sockets.iter().map(|&socket| (socket, tried.clone())));
        self.without_flow.insert(tried.number, tried);
    }

    pub fn of(&self, socket: SocketId) -> Option<&Try> {
        self.by_socket.get(&socket).map(Arc::as_ref)
    }

    /// Notes that a flow is in the report.
    pub fn reported(&mut self, flow: &Flow) {
        let Some(number) = flow.request.tried.as_ref().map(|tried| tried.number) else { return };
        // The look-ups of a name that did not resolve may all have been delivered.
        if self.without_flow.get(&number).is_some_and(|tried| tried.error.is_none()) {
            self.without_flow.remove(&number);
        }
    }

    /// A flow for each try that has none.
    pub fn into_stand_ins(self) -> impl Iterator<Item = Flow> {
        self.without_flow.into_values().map(|tried| stand_in(&tried))
    }
}

/// Says in a flow which try it is of.
pub(super) fn mark(mut flow: Flow, tried: Option<&Try>) -> Flow {
    let Some(Try { number, target, from, service, purpose, .. }) = tried.cloned() else { return flow };
    let (from, toward) = (from.map(|from| from.0), toward(&flow));
    flow.request.tried = Some(Tried { number, target, from, purpose, toward, not_found: false });
    flow.service = service.map(|service| service.0).or(flow.service);
    flow
}

fn toward(flow: &Flow) -> Option<IpAddr> {
    let hops = &flow.packets[flow.shown_packet().filter(|_| flow.verdict.outcome != Outcome::Delivered)?].hops;
    let last = hops.last()?;
    let mut here = hops.iter().rev().take_while(|hop| hop.namespace == last.namespace);
    let gateway = here.find_map(|hop| if let Step::Route { gateway, .. } = hop.step { Some(gateway) } else { None });
    last.headers.tunnelled().then_some(last.headers.ip.destination).or(gateway.flatten())
}

fn stand_in(tried: &Try) -> Flow {
    let verdict = match &tried.error {
        Some(error) => Verdict::without_packet(Outcome::NotSent, format!("Not sent: {error}")),
        None => Verdict::without_packet(Outcome::Unknown, format!("Unknown: no packet to {} was seen", tried.target)),
    };
    let protocol = match tried.target.split_once("://") {
        Some(("udp" | "dns", _)) => Protocol::UDP,
        Some(("icmp", _)) => Protocol::ICMP,
        _ => Protocol::TCP,
    };
    let original =
        Original { protocol: protocol.to_string(), source: String::new(), destination: tried.target.clone() };
    let (service, backend, packets, request) = (None, None, Vec::new(), Request::default());
    let mut flow = mark(Flow { original, began: tried.time, service, backend, verdict, packets, request }, Some(tried));
    flow.request.tried.iter_mut().for_each(|marked| marked.not_found = tried.error.is_some());
    flow
}
