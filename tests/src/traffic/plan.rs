//! What each flow of a batch is to do. The seed decides all of it.

use std::fmt;
use std::time::Duration;

use fastrand::Rng;

use super::Batch;
use super::network::{Backend, Family, Route, Source, Target};
use super::rules::{Rule, Selector, Site};
use crate::lab::Proxy;

/// A flow's source port is the first of Linux's ephemeral ports, plus its number.
const FIRST_PORT: u16 = 32_768;
pub const MAX_FLOWS: usize = 28_000;

#[derive(Clone, Debug)]
pub struct Flow {
    /// Its index in the plan.
    pub number: usize,
    pub route: Route,
    pub port: u16,
    /// None for UDP.
    pub tcp: Option<Tcp>,
    pub exchanges: Vec<Exchange>,
    pub fault: Option<Fault>,
    /// It begins when the flow before it in the plan has ended, and takes that flow's port.
    pub reuse: Option<Reuse>,
}

/// A request and its reply, each as the sizes of its writes. A datagram is one write.
#[derive(Clone, Debug)]
pub struct Exchange {
    pub request: Vec<usize>,
    pub reply: Vec<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Tcp {
    pub quirk: Option<Quirk>,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quirk {
    /// The first request travels in the SYN, once the client has a cookie.
    FastOpen,
    /// The connection idles before its last exchange, for long enough to send a keepalive probe.
    KeepaliveProbe,
    /// The client has a tiny buffer and reads late, so the server has to probe a closed window.
    ZeroWindow,
    /// The first write of each message is held back on its way, and the later ones overtake it.
    Reordering,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    ClientCloses,
    ServerCloses,
    /// The client closes its direction with the last request, before the reply.
    HalfClose,
    ClientResets,
    ServerResets,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reuse {
    /// The same client connects again, with the same addresses and ports.
    SameClient,
    /// Masquerade gives another client the same address and port, so its SYN meets the server's TIME_WAIT.
    TimeWait,
}

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub victim: Victim,
    pub rule: Rule,
    /// None if the victim is dropped once. Otherwise it is dropped for good, and the client waits this long for it.
    pub gives_up_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Victim {
    Syn,
    SynAck,
    Request { exchange: usize, write: usize },
    Reply { exchange: usize, write: usize },
}

impl Victim {
    pub fn goes_to_the_server(self) -> bool {
        matches!(self, Self::Syn | Self::Request { .. })
    }
}

impl Flow {
    pub fn has(&self, quirk: Quirk) -> bool {
        self.tcp.is_some_and(|tcp| tcp.quirk == Some(quirk))
    }

    /// Whether it waits for no timer, and so ends as fast as the machine can carry it.
    pub fn is_quick(&self) -> bool {
        self.fault.is_none() && self.reuse.is_none() && self.tcp.is_none_or(|tcp| tcp.quirk.is_none())
    }
}

pub fn plan(batch: Batch) -> Vec<Flow> {
    let mut random = Rng::with_seed(batch.seed);
    let mut flows: Vec<Flow> = Vec::new();
    while flows.len() < batch.flows {
        let (number, random) = (flows.len(), &mut random);
        let mut flow = match random.u8(..100) {
            ..25 => udp(random, number, batch.proxy),
            25..33 if number + 1 < batch.flows => {
                let [first, second] = sharing_a_port(random, number);
                flows.push(first);
                second
            }
            _ => tcp(random, number),
        };
        flow.fault = (random.u8(..100) < 30).then(|| fault(random, &flow, batch.proxy));
        flows.push(flow);
    }
    flows
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn route(random: &mut Rng, targets: &[Target]) -> Route {
    let target = pick(random, targets);
    let source = match target {
        Target::NodePort => Source::Outside,
        Target::Pod(_) => Source::Pod,
        Target::Service(_) | Target::UdpService => pick(random, &[Source::Pod, Source::Pod, Source::Outside]),
    };
    Route { family: pick(random, &[Family::V4, Family::V6]), source, target }
}

fn flow(number: usize, route: Route, tcp: Option<Tcp>, exchanges: Vec<Exchange>) -> Flow {
    Flow { number, route, port: FIRST_PORT + number as u16, tcp, exchanges, fault: None, reuse: None }
}

fn udp(random: &mut Rng, number: usize, proxy: Proxy) -> Flow {
    let targets = [Target::UdpService, Target::UdpService, Target::Pod(Backend::Local), Target::Pod(Backend::Web)];
    let (route, count) = (route(random, &targets), pick(random, &[1, 1, 1, 2]));
    // The pods' MTU is 1450, so one datagram in three is sent in fragments.
    let mut datagram = || vec![if random.u8(..3) == 0 { random.usize(1500..5000) } else { random.usize(200..1200) }];
    let mut exchanges: Vec<_> = (0..count).map(|_| Exchange { request: datagram(), reply: datagram() }).collect();
    // IPVS answers an IPv6 datagram that was reassembled on a bridge with Packet Too Big.
    if (proxy, route.family, route.source, route.target) == (Proxy::Ipvs, Family::V6, Source::Pod, Target::UdpService) {
        exchanges.iter_mut().for_each(|exchange| exchange.request[0] = exchange.request[0].min(1200));
    }
    flow(number, route, None, exchanges)
}

fn tcp(random: &mut Rng, number: usize) -> Flow {
    use Ending::*;
    let targets = [
        Target::Service(Backend::Web),
        Target::Service(Backend::Local),
        Target::Service(Backend::Local),
        Target::NodePort,
        Target::Pod(Backend::Web),
    ];
    let quirks = [Quirk::FastOpen, Quirk::KeepaliveProbe, Quirk::ZeroWindow, Quirk::Reordering];
    let quirk = (random.u8(..100) < 30).then(|| pick(random, &quirks));
    let ending = pick(random, &[ClientCloses, ClientCloses, ServerCloses, HalfClose, ClientResets, ServerResets]);

    let count = if quirk == Some(Quirk::KeepaliveProbe) { 2 } else { pick(random, &[1, 1, 1, 1, 2, 3]) };
    let mut message = || -> Vec<usize> {
        let writes = if quirk == Some(Quirk::Reordering) { 2 } else { pick(random, &[1, 1, 1, 1, 2, 3]) };
        (0..writes)
            .map(|_| if random.u8(..8) == 0 { random.usize(1500..6000) } else { random.usize(200..1200) })
            .collect()
    };
    let mut exchanges: Vec<_> = (0..count).map(|_| Exchange { request: message(), reply: message() }).collect();
    match quirk {
        Some(Quirk::FastOpen) => exchanges[0].request = vec![random.usize(200..1200)],
        Some(Quirk::ZeroWindow) => exchanges[0].reply = vec![random.usize(4000..8000)],
        _ => {}
    }
    flow(number, route(random, &targets), Some(Tcp { quirk, ending }), exchanges)
}

/// A plain request, and any connection that then reuses its port.
fn sharing_a_port(random: &mut Rng, number: usize) -> [Flow; 2] {
    let mut second = tcp(random, number + 1);
    let reuse = pick(random, &[Reuse::SameClient, Reuse::TimeWait]);
    let mut route = second.route;
    // The end that closes first holds the TIME_WAIT, and that must not be the client.
    let mut ending = pick(random, &[Ending::ServerCloses, Ending::ClientResets]);
    if reuse == Reuse::TimeWait {
        // Whether the server accepts the new SYN depends on whose timestamps are ahead, so either client may be first.
        let twin = random.bool();
        route = Route { source: Source::Twin(twin), target: Target::Service(route.target.backend()), ..route };
        second.route = Route { source: Source::Twin(!twin), ..route };
        ending = Ending::ServerCloses;
    }
    let exchange = Exchange { request: vec![200], reply: vec![200] };
    let first = flow(number, route, Some(Tcp { quirk: None, ending }), vec![exchange]);
    let second = Flow { port: first.port, reuse: Some(reuse), ..second };
    [first, second]
}

fn fault(random: &mut Rng, flow: &Flow, proxy: Proxy) -> Fault {
    let exchange = random.usize(..flow.exchanges.len());
    let request = Victim::Request { exchange, write: random.usize(..flow.exchanges[exchange].request.len()) };
    let reply = Victim::Reply { exchange, write: random.usize(..flow.exchanges[exchange].reply.len()) };
    let victim = match flow.tcp {
        None => pick(random, &[request, reply]),
        Some(_) if flow.has(Quirk::FastOpen) && exchange == 0 => pick(random, &[Victim::Syn, Victim::SynAck, reply]),
        Some(_) => pick(random, &[Victim::Syn, Victim::SynAck, request, request, reply, reply]),
    };

    let for_good = random.bool();
    // On a reused port, the first SYN may be lost to the old connection, and the client has to outwait that.
    let waits: &[u64] = if flow.reuse.is_some() { &[2500] } else { &[500, 1500, 2500] };
    let gives_up_after = for_good.then(|| Duration::from_millis(pick(random, waits)));

    let on_its_way = |site: &Site| site.is_passed(flow.route, victim.goes_to_the_server(), proxy);
    let site = pick(random, &Site::ALL.into_iter().filter(on_its_way).collect::<Vec<_>>());
    let rule = match victim {
        Victim::Syn => Rule { site, selector: Selector::Any },
        Victim::SynAck if for_good => Rule { site, selector: Selector::SynAck },
        Victim::SynAck => Rule::FIRST_REPLY,
        _ => Rule { site, selector: pick(random, &[Selector::Any, Selector::Large]) },
    };
    Fault { victim, rule, gives_up_after }
}

/// The flow's shape, in one line.
impl fmt::Display for Flow {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Route { source, target, .. } = self.route;
        write!(out, "{source:?} to {target:?}")?;
        self.reuse.iter().try_for_each(|reuse| write!(out, ", {reuse:?}"))?;
        self.tcp.iter().filter_map(|tcp| tcp.quirk).try_for_each(|quirk| write!(out, ", {quirk:?}"))?;
        self.exchanges.iter().try_for_each(|Exchange { request, reply }| write!(out, ", {request:?} for {reply:?}"))?;
        self.tcp.iter().try_for_each(|tcp| write!(out, ", {:?}", tcp.ending))?;
        let Some(Fault { victim, rule, gives_up_after }) = self.fault else { return Ok(()) };
        write!(out, "; {victim:?} is dropped by {} ({:?}, {:?}) ", rule.comment(), rule.site, rule.selector)?;
        match gives_up_after {
            Some(wait) => write!(out, "for good, and the client waits {wait:?}"),
            None => write!(out, "once"),
        }
    }
}
