//! Which flow a proxy or a resolver opened each of its own flows for.
//!
//! A mark that two requests share, such as a token or a DNS question, links them however busy the process is. Without
//! one, a link is guessed only if the process served nobody else meanwhile. Every link here is tentative: `onward.rs`
//! confirms it when the client's flow ends.

use lasthop_model::{FlowId, LinkedBy};
use rustc_hash::FxHashMap;

use super::clock::{MILLISECOND, SECOND};
use crate::capture::{Activity, Mark, Task};

/// A process that read from another flow this lately, or opened one unasked, has other work. It gets no guess.
const BUSY: u64 = 50 * MILLISECOND;
/// One that did so within this time gets a guess that rests on timing.
const QUIET: u64 = SECOND;
/// A read from another client this soon after an onward flow opened shows that the process was busy after all.
const STILL_BUSY: u64 = 20 * MILLISECOND;
/// A flow that opens later than this after the read may be for a timer's sake, such as a health check.
const PROMPT: u64 = 250 * MILLISECOND;
/// How many of a process's latest flows are considered, and how many of a flow's requests and onward flows.
const RECENT: usize = 4;
const MAX_REQUESTS: usize = 64;
const MAX_ONWARD: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub parent: FlowId,
    pub by: LinkedBy,
    /// When the parent was read, and when the onward flow opened or sent its request.
    pub served: u64,
    pub time: u64,
}

impl Link {
    pub fn is_guess(&self) -> bool {
        !matches!(self.by, LinkedBy::Token | LinkedBy::Question)
    }
}

/// What is known of one open flow.
#[derive(Debug, Default)]
pub struct Entry {
    /// Who last accepted or read it, and when.
    pub server: Option<(Task, u64)>,
    pub requests: Vec<(u64, Vec<Mark>)>,
    opener: Option<u32>,
    pub link: Option<Link>,
    /// When the process that opened it first turned to another client.
    pub disturbed: Option<u64>,
    /// The flows that may have been opened for it, linked or not.
    pub suspects: Vec<FlowId>,
}

#[derive(Debug, Default)]
struct Process {
    /// The open flows that it served last, oldest first.
    served: Vec<FlowId>,
    /// The flows that it has opened on a guess, and not yet turned away from.
    undisturbed: Vec<FlowId>,
}

#[derive(Debug, Default)]
pub struct Links {
    flows: FxHashMap<FlowId, Entry>,
    processes: FxHashMap<u32, Process>,
    marks: FxHashMap<Mark, Vec<FlowId>>,
}

/// What linking needs to know of the open flows.
pub trait OpenFlows {
    /// Whether it is followed only because a server opened it. None if it is not open.
    fn is_unselected(&self, flow: FlowId) -> Option<bool>;
    /// Whether the server sent data or closed between these times.
    fn was_answered(&self, flow: FlowId, from: u64, until: u64) -> bool;
    /// Whether `onward` begins in the network namespace in which `flow` is served.
    fn begins_at_the_server(&self, onward: FlowId, flow: FlowId) -> bool;
}

impl Links {
    pub fn get(&self, flow: FlowId) -> Option<&Entry> {
        self.flows.get(&flow)
    }

    /// The open flow that this one is linked to.
    pub fn parent(&self, flow: FlowId) -> Option<FlowId> {
        self.get(flow)?.link.map(|link| link.parent).filter(|parent| self.flows.contains_key(parent))
    }

    /// The open flows that are linked to this one.
    pub fn onward(&self, flow: FlowId) -> impl Iterator<Item = FlowId> {
        let suspects = self.get(flow).into_iter().flat_map(|entry| entry.suspects.iter().copied());
        suspects.filter(move |&suspect| self.parent(suspect) == Some(flow))
    }

    /// The flow, then the one that it is linked to, and so on.
    pub fn ancestry(&self, flow: FlowId) -> impl Iterator<Item = FlowId> {
        std::iter::successors(Some(flow), |&flow| self.parent(flow))
    }

    pub fn take(&mut self, activity: Activity, open: &impl OpenFlows) {
        match activity {
            Activity::ReadAnother { process, time } => self.disturb(process, None, time),
            Activity::Served { flow, time, task } if open.is_unselected(flow).is_some() => {
                self.disturb(task.process, Some(flow), time);
                let served = &mut self.processes.entry(task.process).or_default().served;
                served.retain(|&other| other != flow);
                served.push(flow);
                served.drain(..served.len().saturating_sub(RECENT));
                let former = self.flows.entry(flow).or_default().server.replace((task.clone(), time));
                former
                    .into_iter()
                    .filter(|(former, _)| former.process != task.process)
                    .for_each(|(former, _)| self.unlist(former.process, flow));
            }
            Activity::Opened { flow, time, task } if open.is_unselected(flow).is_some() => {
                self.flows.entry(flow).or_default().opener = Some(task.process);
                self.guess(flow, time, &task, open);
            }
            Activity::Request { flow, time, marks } => {
                if let Some(unselected) = open.is_unselected(flow) {
                    self.request(flow, time, marks, unselected);
                }
            }
            Activity::Served { .. } | Activity::Opened { .. } => {}
        }
    }

    pub fn remove(&mut self, flow: FlowId) {
        let Some(entry) = self.flows.remove(&flow) else { return };
        for process in entry.server.map(|(task, _)| task.process).into_iter().chain(entry.opener) {
            self.unlist(process, flow);
        }
        for mark in entry.requests.iter().flat_map(|(_, marks)| marks) {
            if self.marks.get_mut(mark).is_some_and(|flows| {
                flows.retain(|&other| other != flow);
                flows.is_empty()
            }) {
                self.marks.remove(mark);
            }
        }
    }

    fn unlist(&mut self, id: u32, flow: FlowId) {
        let Some(process) = self.processes.get_mut(&id) else { return };
        process.served.retain(|&other| other != flow);
        process.undisturbed.retain(|&other| other != flow);
        if process.served.is_empty() && process.undisturbed.is_empty() {
            self.processes.remove(&id);
        }
    }

    /// The process has turned to the followed flow `to`, or else to a client that is not followed.
    fn disturb(&mut self, process: u32, to: Option<FlowId>, time: u64) {
        let Some(process) = self.processes.get_mut(&process) else { return };
        process.undisturbed.retain(|flow| {
            let Some(entry) = self.flows.get_mut(flow) else { return false };
            if to.is_some() && entry.link.map(|link| link.parent) == to {
                return true;
            }
            entry.disturbed = Some(time);
            entry.link.take_if(|link| to.is_none() && link.is_guess() && time < link.time + STILL_BUSY);
            false
        });
    }

    fn guess(&mut self, flow: FlowId, time: u64, task: &Task, open: &impl OpenFlows) -> Option<()> {
        let served = self.processes.get(&task.process)?.served.iter().filter(|&&other| other != flow);
        let served = served.filter(|&&other| open.begins_at_the_server(flow, other));
        let served = served.filter_map(|&other| Some((other, self.get(other)?.server.as_ref()?)));
        let waiting: Vec<(FlowId, &(Task, u64))> =
            served.filter(|(other, (_, since))| !open.was_answered(*other, *since, time)).collect();
        let &(parent, (server, served)) = waiting.iter().max_by_key(|(_, (server, _))| server.thread == task.thread)?;

        let delay = time.saturating_sub(*served);
        let quiet_before = task.since_other_read.map_or(u64::MAX, |since| since.saturating_sub(delay));
        // A client that has its own onward flow already is only waiting for that.
        let mut rivals = waiting.iter().map(|(other, _)| *other).filter(|&other| other != parent);
        let by = match quiet_before {
            _ if !rivals.all(|rival| self.onward(rival).next().is_some()) => None,
            ..BUSY => None,
            QUIET.. if waiting.len() == 1 && delay < PROMPT && server.thread == task.thread => Some(LinkedBy::Thread),
            _ => Some(LinkedBy::Timing),
        };
        let link = by.map(|by| Link { parent, by, served: *served, time });
        self.suspect(flow, parent, link)?;
        self.processes.get_mut(&task.process)?.undisturbed.extend(link.map(|_| flow));
        Some(())
    }

    /// Notes that `flow` may be for `parent`, and links them if `link` is given.
    fn suspect(&mut self, flow: FlowId, parent: FlowId, link: Option<Link>) -> Option<()> {
        // No flow may come to be linked to itself, by whatever way.
        self.ancestry(parent).all(|ancestor| ancestor != flow).then_some(())?;
        let suspects = &mut self.flows.get_mut(&parent)?.suspects;
        if !suspects.contains(&flow) {
            (suspects.len() < MAX_ONWARD).then(|| suspects.push(flow))?;
        }
        self.flows.get_mut(&flow)?.link = link;
        Some(())
    }

    fn request(&mut self, flow: FlowId, time: u64, marks: Vec<Mark>, unselected: bool) {
        let entry = self.flows.entry(flow).or_default();
        let (opener, is_free) = (entry.opener, entry.link.is_none_or(|link| link.is_guess()));
        // Two clients may ask the same question. Only a server's flow is for another.
        if is_free && (unselected || opener.is_some()) {
            let same_mark = |mark: &Mark| {
                let by = if matches!(mark, Mark::Question(_)) { LinkedBy::Question } else { LinkedBy::Token };
                self.marks.get(mark)?.iter().rev().filter(|&&other| other != flow).find_map(|&parent| {
                    let (server, served) = self.get(parent)?.server.as_ref()?;
                    opener.is_none_or(|opener| opener == server.process).then_some(Link {
                        parent,
                        by,
                        served: *served,
                        time,
                    })
                })
            };
            if let Some(link) = marks.iter().find_map(same_mark) {
                self.suspect(flow, link.parent, Some(link));
            }
        }
        let requests = &mut self.flows.entry(flow).or_default().requests;
        if requests.len() < MAX_REQUESTS {
            for &mark in &marks {
                let flows = self.marks.entry(mark).or_default();
                flows.push(flow);
                flows.drain(..flows.len().saturating_sub(MAX_ONWARD));
            }
            requests.push((time, marks));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLIENT: FlowId = FlowId(1);
    const OTHER: FlowId = FlowId(2);
    const ONWARD: FlowId = FlowId(3);
    /// It is served in another namespace than the one in which `ONWARD` begins.
    const ELSEWHERE: FlowId = FlowId(4);

    struct NoneAnswered;

    impl OpenFlows for NoneAnswered {
        fn is_unselected(&self, flow: FlowId) -> Option<bool> {
            Some(flow == ONWARD)
        }

        fn was_answered(&self, _: FlowId, _: u64, _: u64) -> bool {
            false
        }

        fn begins_at_the_server(&self, _: FlowId, flow: FlowId) -> bool {
            flow != ELSEWHERE
        }
    }

    fn task(thread: u32, since_other_read: Option<u64>) -> Task {
        Task { process: 7, thread, name: "proxy".into(), since_other_read }
    }

    fn served(flow: FlowId) -> Activity {
        Activity::Served { flow, time: 0, task: task(1, None) }
    }

    fn opened(thread: u32, since_other_read: Option<u64>) -> Activity {
        Activity::Opened { flow: ONWARD, time: MILLISECOND, task: task(thread, since_other_read) }
    }

    fn request(flow: FlowId, token: u64) -> Activity {
        Activity::Request { flow, time: 0, marks: vec![Mark::Token(token)] }
    }

    /// The onward flow's link. Once all flows are removed, nothing may be left.
    fn link(activities: Vec<Activity>) -> Option<(FlowId, LinkedBy)> {
        let mut links = Links::default();
        activities.into_iter().for_each(|activity| links.take(activity, &NoneAnswered));
        let link = links.get(ONWARD).and_then(|entry| entry.link).map(|link| (link.parent, link.by));
        [CLIENT, OTHER, ONWARD, ELSEWHERE].into_iter().for_each(|flow| links.remove(flow));
        assert!(links.flows.is_empty() && links.processes.is_empty() && links.marks.is_empty(), "{links:?}");
        link
    }

    #[test]
    fn a_quiet_process_is_linked_by_its_thread_or_else_by_timing() {
        assert_eq!(link(vec![served(CLIENT), opened(1, None)]), Some((CLIENT, LinkedBy::Thread)));
        assert_eq!(link(vec![served(CLIENT), opened(2, None)]), Some((CLIENT, LinkedBy::Timing)));
        assert_eq!(link(vec![served(CLIENT), opened(1, Some(SECOND / 2))]), Some((CLIENT, LinkedBy::Timing)));
    }

    #[test]
    fn a_busy_process_gets_no_guess() {
        assert_eq!(link(vec![served(CLIENT), opened(1, Some(MILLISECOND))]), None);
        assert_eq!(link(vec![served(OTHER), served(CLIENT), opened(1, None)]), None);
        assert_eq!(
            link(vec![served(CLIENT), opened(1, None), Activity::ReadAnother { process: 7, time: 2 * MILLISECOND }]),
            None
        );
    }

    #[test]
    fn a_flow_from_another_namespace_gets_no_guess() {
        assert_eq!(link(vec![served(ELSEWHERE), opened(1, None)]), None);
    }

    #[test]
    fn a_token_links_a_busy_process_to_the_right_client() {
        let busy = || vec![request(CLIENT, 1), request(OTHER, 2), served(CLIENT), served(OTHER), opened(1, Some(0))];
        assert_eq!(link([busy(), vec![request(ONWARD, 1)]].concat()), Some((CLIENT, LinkedBy::Token)));
        assert_eq!(link([busy(), vec![request(ONWARD, 3)]].concat()), None);
    }
}
