//! Puts a flow's history, which the probes send newest first, back in order.

use rustc_hash::FxHashMap;
use tracer_common::event::flag;

use super::event::Event;

/// A whole history arrives within microseconds. If its end marker has not come after this long, it was lost.
const MAX_WAIT: u64 = 100_000_000;

#[derive(Default)]
pub struct Histories {
    /// By the kernel's flow: when its history began to come, and all its events since.
    coming: FxHashMap<u64, (u64, Vec<Event>)>,
}

impl Histories {
    /// Hands on whatever events are now in order. `now` is the time of the latest event so far.
    pub fn take(&mut self, event: &Event, now: u64, mut next: impl FnMut(&Event)) {
        match (event, event.sighting()) {
            (Event::Recalled(end), _) => {
                let (_, events) = self.coming.remove(&end.flow).unwrap_or_default();
                in_order(events, end.whole != 0).iter().for_each(next);
            }
            (_, Some(sighting)) if sighting.flags & flag::RECALLED != 0 || self.coming.contains_key(&sighting.flow) => {
                self.coming.entry(sighting.flow).or_insert((now, Vec::new())).1.push(event.clone());
            }
            _ => next(event),
        }
    }

    /// Hands on the histories whose end is overdue.
    pub fn expire(&mut self, now: u64, mut next: impl FnMut(&Event)) {
        for (_, (_, events)) in self.coming.extract_if(|_, (since, _)| now.saturating_sub(*since) > MAX_WAIT) {
            in_order(events, false).iter().for_each(&mut next);
        }
    }
}

fn in_order(mut events: Vec<Event>, whole: bool) -> Vec<Event> {
    events.reverse();
    events.sort_by_key(Event::time);
    // The earliest packet has lost its start, and would seem to have been sent with its translated addresses.
    let packet = |event: &Event| event.sighting().map(|sighting| sighting.packet);
    let (earliest, latest) = (events.first().and_then(packet), events.last().and_then(packet));
    if !whole && earliest != latest {
        events.retain(|event| packet(event) != earliest);
    }
    events
}

#[cfg(test)]
mod tests {
    use tracer_common::event::{Recalled, Sighting, kind};

    use super::*;
    use crate::capture::event::decode;

    fn sighting(flow: u64, packet: u64, time: u64, flags: u8) -> Event {
        let mut bytes = [0; size_of::<Sighting>()];
        bytes[0] = kind::SIGHTING;
        let Some(Event::Sighting(empty)) = decode(&bytes) else { panic!("it decodes") };
        Event::Sighting(Sighting { flow, packet, time, flags, ..empty })
    }

    /// Flow 1's history is of packets 7 and 8. Flow 2, and a new packet of flow 1, come in between.
    fn times(whole: Option<bool>) -> Vec<u64> {
        let recalled = |packet, time| sighting(1, packet, time, flag::RECALLED);
        let end =
            |whole| Event::Recalled(Recalled { kind: kind::RECALLED, whole: u8::from(whole), _pad: [0; 6], flow: 1 });
        let events = [recalled(8, 30), sighting(2, 1, 31, 0), recalled(8, 20), sighting(1, 9, 32, 0), recalled(7, 10)];
        let (mut histories, mut times) = (Histories::default(), Vec::new());
        events.into_iter().chain(whole.map(end)).for_each(|one| histories.take(&one, 30, |one| times.push(one.time())));
        histories.expire(31 + MAX_WAIT, |event| times.push(event.time()));
        times
    }

    #[test]
    fn a_history_comes_before_its_flows_later_events() {
        assert_eq!(times(Some(true)), [31, 10, 20, 30, 32]);
    }

    #[test]
    fn a_packet_whose_start_may_be_missing_is_left_out() {
        assert_eq!([times(Some(false)), times(None)], [[31, 20, 30, 32]; 2]);
    }
}
