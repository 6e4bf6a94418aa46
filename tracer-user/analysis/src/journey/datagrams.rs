//! Judges a UDP or ICMP flow, which has no acknowledgements.
//!
//! Nothing below the application sends a datagram again, so a dropped one is a failure unless the flow shows that the
//! application got by: it tried again and was answered, or both ends talked on without a pause.

use lasthop_model::{ConntrackState, Direction, Fate, Outcome, Transport};
use rustc_hash::FxHashMap;

use super::finding::{Judgement, Loss, last_known};
use super::{EarlyClose, Finding, Journey, Kind, Remark, Trail};

/// A datagram that follows a lost one sooner than this was not sent because a timer ran out.
const SHORTEST_TIMEOUT: u64 = 20_000_000;
/// While a reply is still to come, a request that follows sooner than this is another one, and no retry.
const SHORTEST_PATIENCE: u64 = 200_000_000;

/// What followed the loss of a datagram.
#[derive(Clone, Copy, PartialEq)]
enum Aftermath {
    /// It was sent again and arrived, and the request was answered.
    Repaired,
    /// The ends talked on, as those of QUIC or of a call do. It was not seen to be sent again.
    Tolerated,
    Nothing,
}

pub(super) fn judge<'a>(journey: &'a Journey<'a>) -> Option<Judgement<'a>> {
    let passed = Passed::new(journey);
    let failures =
        || lost(journey).map(|(_, trail)| trail).filter(|trail| passed.aftermath(trail) == Aftermath::Nothing);
    let last_failure =
        |direction| failures().rfind(|trail| trail.direction() == direction && trail.kind != Kind::Fragment);
    // The first fragment of a datagram that never comes together just waits, so a later fragment must show the drop.
    let failure =
        last_failure(Direction::Request).or_else(|| last_failure(Direction::Reply)).or_else(|| failures().next_back());
    if let Some(failure) = failure {
        return Some(Finding::lost(journey, failure).into());
    }

    let requests = datagrams(journey, Direction::Request);
    let replies = datagrams(journey, Direction::Reply);
    let (request, reply) = (last_known(requests.clone()), last_known(replies.clone()));
    let first = requests.clone().find(|trail| trail.got_through()).or(request).or(reply)?;
    let delivered = Finding::new(Outcome::Delivered, first);
    Some(match reply.map(|reply| (reply, reply.fate)) {
        Some((_, Fate::Arrived)) => delivered.into(),
        Some((_, Fate::Left)) if request.is_some() => delivered.with(Remark::ReplyLeft).into(),
        Some((_, Fate::Dropped)) if replies.clone().any(Trail::got_through) => delivered.into(),
        Some((_, Fate::Dropped)) => delivered.closed(EarlyClose::ClientBeforeAnswer),
        Some((reply, _)) => Finding::lost(journey, reply).into(),
        None if first.fate == Fate::Arrived && first.kind != Kind::EchoRequest => {
            delivered.with(Remark::Unanswered).into()
        }
        None => Finding::lost(journey, request?).into(),
    })
}

pub(super) fn losses(journey: &Journey<'_>) -> Vec<Loss> {
    let passed = Passed::new(journey);
    let loss = |(index, trail)| Loss { trail: index, repaired: passed.aftermath(trail) == Aftermath::Repaired };
    lost(journey).map(loss).collect()
}

/// Whole datagrams and first fragments.
fn datagrams<'a>(
    journey: &'a Journey<'a>,
    direction: Direction,
) -> impl DoubleEndedIterator<Item = &'a Trail<'a>> + Clone {
    journey.going(direction).filter(|trail| !matches!(trail.kind, Kind::Error | Kind::Fragment))
}

/// The datagrams and fragments that were dropped while their receiver was there to take them, with their indexes.
fn lost<'a>(journey: &'a Journey<'a>) -> impl DoubleEndedIterator<Item = (usize, &'a Trail<'a>)> {
    let is_lost = move |&(index, trail): &(usize, &Trail<'_>)| match trail.kind {
        _ if trail.fate != Fate::Dropped => false,
        Kind::Error => false,
        // The other fragments are freed along with a first one that arrives or is dropped, which then says it all.
        Kind::Fragment => {
            let is_first = |one: &&Trail<'_>| one.direction() == trail.direction() && one.kind != Kind::Fragment;
            journey.trails[..index]
                .iter()
                .rfind(is_first)
                .is_none_or(|first| matches!(first.fate, Fate::Unknown | Fate::Left))
        }
        _ => !met_a_closed_client(journey, trail),
    };
    journey.trails.iter().enumerate().filter(is_lost)
}

/// Whether a reply came to the very socket address that the request had left, and found it closed.
fn met_a_closed_client(journey: &Journey<'_>, reply: &Trail<'_>) -> bool {
    if reply.direction() != Direction::Reply || !reply.met_a_closed_port() {
        return false;
    }
    match datagrams(journey, Direction::Request).next() {
        Some(request) => reply.came_back_to(request),
        // The request has had its verdict already. Conntrack vouches for the reply's way if it still knew the flow.
        None => {
            let own = reply.sightings.iter().filter(|sighting| !sighting.headers.tunnelled());
            let mut entries = own.filter_map(|sighting| sighting.state.conntrack);
            entries.clone().any(|entry| entry.reply) && entries.all(|entry| entry.state != ConntrackState::New)
        }
    }
}

/// When the datagrams that got through were sent.
struct Passed {
    /// In order, under their direction, and again under their direction and size.
    times: FxHashMap<(Direction, Option<u32>), Vec<u64>>,
    /// The size of each request, under its time.
    request_sizes: FxHashMap<u64, u32>,
    unreported: Option<u64>,
}

impl Passed {
    fn new(journey: &Journey<'_>) -> Self {
        let mut times: FxHashMap<_, Vec<u64>> = FxHashMap::default();
        for direction in [Direction::Request, Direction::Reply] {
            for trail in datagrams(journey, direction).filter(|trail| trail.got_through()) {
                for size in [None, Some(size(trail))] {
                    times.entry((direction, size)).or_default().push(trail.first().time);
                }
            }
        }
        times.values_mut().for_each(|times| times.sort_unstable());
        let request_sizes = datagrams(journey, Direction::Request).map(|one| (one.first().time, size(one))).collect();
        Self { times, request_sizes, unreported: journey.unreported }
    }

    /// When the first datagram since a time was sent, of any size or of the one given.
    fn next(&self, direction: Direction, size: Option<u32>, since: u64) -> Option<u64> {
        let times = self.times.get(&(direction, size))?;
        times.get(times.partition_point(|&time| time < since)).copied()
    }

    /// When the client sent again the request that it was waiting on at a time. Its timer runs from that request, so
    /// behind a slow server the retry comes before the first reply.
    fn retry_of_open_request(&self, time: u64) -> Option<u64> {
        let replies = self.times.get(&(Direction::Reply, None))?;
        let last_answered = replies[..replies.partition_point(|&reply| reply < time)].last().copied().unwrap_or(0);
        let asked = self.next(Direction::Request, None, last_answered).filter(|&asked| asked < time)?;
        self.next(Direction::Request, Some(self.request_sizes[&asked]), asked.saturating_add(SHORTEST_PATIENCE))
    }

    fn aftermath(&self, lost: &Trail<'_>) -> Aftermath {
        let (direction, time) = (lost.direction(), lost.first().time);
        // No payload is kept, so a datagram of the same size is taken for the same one. A later fragment does not show
        // its datagram's size.
        let same_size = |going| (going == direction && lost.kind != Kind::Fragment).then(|| size(lost));
        let retry = self.next(Direction::Request, same_size(Direction::Request), time.saturating_add(SHORTEST_TIMEOUT));
        let early_retry = direction.is_reply().then(|| self.retry_of_open_request(time)).flatten();
        let is_answered =
            |retry: u64| self.next(Direction::Reply, same_size(Direction::Reply), retry.max(time)).is_some();
        if retry.into_iter().chain(early_retry).any(is_answered) {
            return Aftermath::Repaired;
        }
        // An end that waits for a lost datagram falls silent, and the flow with it.
        let turns = [direction.opposite(), direction, direction.opposite()];
        let talked_on = turns.into_iter().try_fold(time, |since, sender| self.next(sender, None, since)).is_some();
        // Of a busy flow, only a few datagrams after each drop are reported. One that passes must do.
        let went_on = self.unreported.is_some_and(|since| since > time)
            && self.next(direction, None, time).is_some()
            && self.next(Direction::Reply, None, 0).is_some();
        if talked_on || went_on { Aftermath::Tolerated } else { Aftermath::Nothing }
    }
}

/// The size of a datagram's payload, also if it is fragmented.
fn size(trail: &Trail<'_>) -> u32 {
    match trail.ip().transport {
        Transport::Udp(udp) => udp.payload,
        _ => trail.ip().length,
    }
}
