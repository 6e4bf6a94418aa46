//! A running capture: it loads and attaches the probes, and reads their events.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result, bail};
use aya_log::EbpfLogger;
use lasthop_model::{FlowId, NeighbourFrames, NeighbourFramesFor, ProbeSet, Record};

use super::activity::Activity;
use super::annotate::Annotator;
use super::attach::{self, Attached};
use super::clock::monotonic;
use super::history::Histories;
use super::options::{Detail, Options};
use super::payload::Payloads;
use super::privileges::{check_privileges, raise_limits};
use super::programs::{Adopter, Programs};
use super::queue::EventQueue;
use super::{descriptors, object, table};
use crate::inventory::Inventory;
use crate::kernel::bpf::MappedCounters;
use crate::kernel::function_tracer;
use crate::kernel::layout::Layout;

/// The most events that one call of [`Capture::read`] takes, so that it ends however fast they come.
const BATCH: usize = 4096;
/// How often deleted namespaces are looked for, in nanoseconds.
const RELEASE_EVERY: u64 = 1_000_000_000;

/// The probes at work. Dropping it, or the death of the process, removes all that it added.
pub struct Capture {
    attached: Attached,
    programs: Programs,
    events: EventQueue,
    log: EbpfLogger<&'static dyn log::Log>,
    counters: MappedCounters,
    /// How many lost events have been recorded.
    lost: u64,
    /// When lost events were last noticed.
    last_loss: u64,
    /// The time up to which all events have been read.
    horizon: u64,
    /// When dead namespaces were last looked for.
    released: u64,
    histories: Histories,
    annotator: Annotator,
}

impl Capture {
    pub fn start(options: &Options, inventory: &mut Inventory) -> Result<Self> {
        Self::start_with(options, Detail::default(), inventory)
    }

    /// Under `watch --losses`, no payload is read whatever `detail` says.
    pub fn start_with(options: &Options, detail: Detail, inventory: &mut Inventory) -> Result<Self> {
        if !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
            bail!("the probes know only x86-64 and arm64, so use tcpdump on this machine; `lasthop show` works here");
        }
        check_privileges()?;
        raise_limits();
        descriptors::check()?;
        let layout = Layout::with_functions(options.kernel_btf.as_deref(), &table::busy_functions())?;
        let mut settings = layout.settings;
        settings.busy_bytes = options.ring_bytes / 2;
        settings.socket_reads = u32::from(!layout.lacks_tracepoint(table::SOCKET_READS));
        settings.payloads = u32::from(detail.payloads == Payloads::Read && !options.losses);
        if let Some(filter) = &options.filter {
            let tests = filter.program();
            settings.filter.get_mut(..tests.len()).context("the filter is too long")?.copy_from_slice(&tests);
            (settings.watch, settings.filter_length) = (1, tests.len() as u32);
            // Where nodes share a kernel, the probes do not know at which device a packet leaves this one.
            settings.detail_interval = if options.losses || options.own_node { 0 } else { detail.interval() };
            settings.history = if options.losses { object::history_events() } else { 0 };
        }
        log::debug!("read the kernel's layout");
        let mut annotator = Annotator::new(layout, options.filter.clone());
        let (attached, mut programs) = loop {
            let mut programs = Programs::load(&settings, options.ring_bytes, annotator.layout.cast)?;
            log::debug!("created the maps");
            if let Some(file) = &options.kernel_btf
                && !programs.offsets_fit(inventory.namespaces.own().id())?
            {
                bail!("{} is another kernel's BTF; give the BTF or vmlinux of this very build", file.display());
            }
            if !programs.find_pages(&settings.offsets) {
                let answers = if settings.payloads != 0 { "most answers over TCP, and " } else { "" };
                let lost = format!("{answers}packets whose headers a card leaves in a page");
                annotator.records.push(Record::Blind(format!("{lost}: this kernel's pages cannot be read")));
            }
            annotator.boundary = options.own_node.then(Default::default);
            let attached = attach::attach(&mut programs, &mut annotator, inventory, options);
            if !programs.refused || annotator.layout.cast.take().is_none() {
                break (attached?, programs);
            }
            log::debug!("starting again, with probes that read through a helper");
            annotator = Annotator::new(annotator.layout, options.filter.clone());
        };
        let counters = programs.counters()?;
        let (ring, log) = programs.take_rings()?;
        let events = match options.filter {
            Some(_) => EventQueue::with_thread(ring, options.ring_bytes)?,
            None => EventQueue::direct(ring)?,
        };
        let way = if annotator.layout.cast.is_some() { "by plain loads" } else { "through a helper" };
        log::debug!("attached the probes, which read {way}");
        let histories = Histories::default();
        Ok(Self {
            attached,
            programs,
            events,
            log,
            counters,
            lost: 0,
            last_loss: 0,
            horizon: 0,
            released: 0,
            histories,
            annotator,
        })
    }

    pub fn probe_set(&self) -> ProbeSet {
        self.attached.set
    }

    /// The tracepoints and functions that have a probe.
    pub(super) fn probe_names(&self) -> &[String] {
        &self.attached.names
    }

    /// Nanoseconds since the capture began.
    pub fn now(&self) -> u64 {
        monotonic().saturating_sub(self.annotator.began)
    }

    pub fn adopter(&mut self) -> Option<Adopter> {
        self.attached.adopter.take()
    }

    /// Appends the records of some of the waiting events. Returns the time up to which all have now been read, and
    /// whether more are waiting.
    pub fn read(&mut self, inventory: &mut Inventory, records: &mut Vec<Record>) -> (u64, bool) {
        let (asked, behind_a_loss) = (self.now(), self.horizon < self.last_loss);
        let more = self.events.read(BATCH, |event| {
            self.horizon = self.horizon.max(event.time().saturating_sub(self.annotator.began));
            self.histories.take(event, self.horizon, |event| self.annotator.take(inventory, event));
        });
        if !more {
            self.horizon = self.horizon.max(asked);
        }
        self.histories.expire(self.horizon, |event| self.annotator.take(inventory, event));
        self.log.flush();
        records.append(&mut self.annotator.records);

        // A flow whose first events were still in the ring at a loss is affected too, so the record is repeated.
        let lost = self.counters.lost() + self.annotator.rules.lost();
        let unfollowed = self.counters.read().unfollowed_lookups;
        self.annotator.neighbour_frames.count_unfollowed(unfollowed + lost, asked);
        if lost > self.lost {
            self.last_loss = self.now();
        }
        if lost > self.lost || behind_a_loss {
            records.push(Record::Lost(lost - std::mem::replace(&mut self.lost, lost)));
        }
        (self.horizon, more)
    }

    /// What serving processes did, in the events that have been read since the last call.
    pub(crate) fn take_activity(&mut self) -> Vec<Activity> {
        std::mem::take(&mut self.annotator.activity)
    }

    /// The ARP or NDP frames about an address, among the events that have been read.
    pub(crate) fn neighbour_frames(&self, query: &NeighbourFramesFor) -> NeighbourFrames {
        self.annotator.neighbour_frames.answer(query)
    }

    /// Whether an open flow is followed only because a process opened it while it served another.
    pub(crate) fn is_unselected(&self, flow: FlowId) -> bool {
        self.annotator.is_unselected(flow)
    }

    /// How many flows the probes have shed, because events were not read in time.
    pub fn shed(&self) -> u64 {
        self.counters.read().shed
    }

    /// How many tuples the probes have learnt so far. Keep it as a mark for [`Self::may_have_forgotten`].
    pub fn learnt(&self) -> u64 {
        self.counters.read().learnt
    }

    /// Whether the probes have learnt so many tuples since the mark that they may have evicted those of an idle flow.
    pub fn may_have_forgotten(&self, mark: u64) -> bool {
        self.learnt() - mark > u64::from(tracer_common::settings::TUPLES) / 2
    }

    /// Removes the hook programs and tables that keep a deleted namespace alive. It looks about once a second.
    pub fn release_deleted_namespaces(&mut self, inventory: &mut Inventory) {
        if self.horizon >= self.released + RELEASE_EVERY {
            self.released = self.horizon;
            self.attached.release(|namespace| self.annotator.forget_if_deleted(&mut inventory.namespaces, namespace));
        }
    }

    /// Ends a flow. Should more of its packets come, they open a new one that [`Self::continues`] it.
    pub fn end_flow(&mut self, flow: FlowId) {
        self.annotator.end_flow(flow);
    }

    /// Ends a flow, and ignores its further packets.
    pub fn shed_flow(&mut self, flow: FlowId) {
        self.annotator.shed_flow(flow);
    }

    /// The first flow of the connection of which an open flow is a later part.
    pub fn continues(&self, flow: FlowId) -> Option<FlowId> {
        self.annotator.continues(flow)
    }

    /// Notes on gaps in the capture that are known only at its end.
    pub fn last_records(&self) -> Vec<Record> {
        let skipped = self.programs.skipped_runs();
        let note = format!("the kernel skipped {skipped} probe runs that interrupted others; a hop may be missing");
        let silenced = "kernel.ftrace_enabled was set to 0 meanwhile, so later hooks and rules may be missing";
        let gaps = [(skipped > 0, note), (self.attached.needs_ftrace && function_tracer::is_off(), silenced.into())];
        gaps.into_iter().filter(|gap| gap.0).map(|gap| Record::Blind(gap.1)).collect()
    }
}

impl AsFd for Capture {
    /// Readable when new events have come.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}
