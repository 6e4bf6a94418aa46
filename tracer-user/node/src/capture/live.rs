//! A running capture: it loads and attaches the probes, and reads their events.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result, bail};
use aya_log::EbpfLogger;
use lasthop_model::{FlowId, NeighbourFrames, NeighbourFramesFor, ProbeSet, Record};
use tracer_common::control;
use tracer_common::settings::Settings;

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
use super::tripwire::Tripwire;
use super::{descriptors, object, table};
use crate::inventory::Inventory;
use crate::kernel::bpf::MappedCounters;
use crate::kernel::function_names::FunctionNames;
use crate::kernel::function_tracer;
use crate::kernel::layout::Layout;

/// The most events that one call of [`Capture::read`] takes, so that it ends however fast they come.
const BATCH: usize = 4096;
/// How often deleted namespaces are looked for, in nanoseconds.
const RELEASE_EVERY: u64 = 1_000_000_000;

/// The probes at work. Dropping it, or the death of the process, removes all that it added.
pub struct Capture {
    /// None while `top` has only its tripwire.
    pub(super) attached: Option<Attached>,
    pub(super) tripwire: Option<Tripwire>,
    set: ProbeSet,
    pub(super) programs: Programs,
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
    pub(super) annotator: Annotator,
}

impl Capture {
    pub fn start(options: &Options, inventory: &mut Inventory) -> Result<Self> {
        Self::start_with(options, Detail::default(), inventory)
    }

    /// Under `watch --losses`, no payload is read whatever `detail` says.
    pub fn start_with(options: &Options, detail: Detail, inventory: &mut Inventory) -> Result<Self> {
        Self::begin(options, &detail, false, inventory)
    }

    /// Attaches the full probes. With `top`, they open no flow until they are told which.
    pub(super) fn begin(options: &Options, detail: &Detail, top: bool, inventory: &mut Inventory) -> Result<Self> {
        if !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
            bail!("the probes know only x86-64 and arm64, so use tcpdump on this machine; `lasthop show` works here");
        }
        check_privileges()?;
        raise_limits();
        descriptors::check()?;
        let mut layout = Layout::with_functions(options.kernel_btf.as_deref(), &table::busy_functions())?;
        // Under `top`, a long and healthy flow goes quiet: it may merely share an address with the one that is sought.
        let exact = u32::from(detail.exact && !top);
        layout.settings = Settings { top: top.into(), exact, ..settings(&layout, options, detail)? };
        let settings = layout.settings;
        log::debug!("read the kernel's layout");
        let mut annotator = Annotator::new(layout, options.filter.clone());
        let ((attached, tripwire), mut programs) = loop {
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
            match FunctionNames::find(&annotator.layout) {
                Ok(functions) => annotator.functions = functions,
                Err(error) => annotator.records.push(Record::Blind(format!(
                    "the function that dropped a packet, and so causes such as mtu: the kernel hides its addresses, \
                     and names none ({}); set kernel.kptr_restrict to 1",
                    error.root_cause()
                ))),
            }
            if options.filter.is_some() && !detail.exact {
                programs.control(control::PROBE_RULES, 0)?;
            }
            let attached = attach::attach(&mut programs, &mut annotator, inventory, (options, detail));
            let attached = attached.and_then(|attached| {
                Ok((attached, top.then(|| Tripwire::attach(&mut programs, options)).transpose()?))
            });
            if !programs.refused || annotator.layout.cast.take().is_none() {
                break (attached?, programs);
            }
            log::debug!("starting again, with probes that read through a helper");
            annotator = Annotator::new(annotator.layout, options.filter.clone());
        };
        // Under `watch`, flows open as soon as the first probe is attached. Events from before now are discarded.
        annotator.began = monotonic();
        let counters = programs.counters()?;
        let (ring, log) = programs.take_rings()?;
        let events = match options.filter {
            Some(_) if !top => EventQueue::with_thread(ring, options.ring_bytes)?,
            _ => EventQueue::direct(ring)?,
        };
        let way = if annotator.layout.cast.is_some() { "by plain loads" } else { "through a helper" };
        log::debug!("attached the probes, which read {way}");
        let histories = Histories::default();
        Ok(Self {
            set: attached.set,
            attached: Some(attached),
            tripwire,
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
        self.set
    }

    /// The tracepoints and functions that have a probe.
    pub(super) fn probe_names(&self) -> &[String] {
        self.attached.as_ref().map_or(&[], |attached| &attached.names)
    }

    /// Nanoseconds since the capture began.
    pub fn now(&self) -> u64 {
        monotonic().saturating_sub(self.annotator.began)
    }

    pub fn adopter(&mut self) -> Option<Adopter> {
        self.attached.as_mut()?.adopter.take()
    }

    /// Turns the nftables probe on or off, if there is one. The rules of packets that set out while it is off are
    /// inferred.
    pub(crate) fn probe_rules(&mut self, on: bool) {
        let Some(switch) = self.attached.as_mut().and_then(|attached| attached.switch.as_mut()) else { return };
        let mut change = || -> Result<()> {
            // The probes must never count on a switch that is off.
            self.programs.control(control::PROBE_RULES, 0)?;
            switch.set(on)?;
            self.programs.control(control::PROBE_RULES, on.into())
        };
        if let Err(error) = change() {
            log::debug!("cannot switch nftables tracing: {error:#}");
        }
    }

    /// Whether the nftables probe is on. None if there is no such probe.
    pub(crate) fn probes_rules(&self) -> Option<bool> {
        Some(self.attached.as_ref()?.switch.as_ref()?.is_on())
    }

    /// Has the probes look only for packets that match the filter, unless they have followed one since this time. That
    /// is cheaper, and lasts until such a packet comes.
    pub(crate) fn rest(&mut self, since: u64) {
        if let Err(error) = self.programs.control(control::REST, since + self.annotator.began) {
            log::debug!("{error:#}");
        }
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
        if let Some(attached) = self.attached.as_mut().filter(|_| self.horizon >= self.released + RELEASE_EVERY) {
            self.released = self.horizon;
            attached.release(|namespace| self.annotator.forget_if_deleted(&mut inventory.namespaces, namespace));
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
        let needs_ftrace = self.attached.as_ref().is_some_and(|attached| attached.needs_ftrace);
        let gaps = [(skipped > 0, note), (needs_ftrace && function_tracer::is_off(), silenced.into())];
        gaps.into_iter().filter(|gap| gap.0).map(|gap| Record::Blind(gap.1)).collect()
    }
}

/// What the probes are told, for this kernel and this job.
fn settings(layout: &Layout, options: &Options, detail: &Detail) -> Result<Settings> {
    let mut settings = layout.settings;
    settings.busy_bytes = options.ring_bytes / 2;
    settings.socket_reads = u32::from(!layout.lacks_tracepoint(table::SOCKET_READS));
    settings.payloads = u32::from(detail.payloads == Payloads::Read && !options.losses);
    (settings.stacks, settings.buffers) = (detail.stacks.into(), detail.buffers.into());
    if let Some(filter) = &options.filter {
        let tests = filter.program();
        settings.filter.get_mut(..tests.len()).context("the filter is too long")?.copy_from_slice(&tests);
        (settings.watch, settings.filter_length) = (1, tests.len() as u32);
        (settings.arp, settings.groups) = (filter.asks_for_arp().into(), filter.asks_for_groups().into());
        // Where nodes share a kernel, the probes do not know at which device a packet leaves this one.
        settings.detail_interval = if options.losses || options.own_node { 0 } else { detail.interval() };
        settings.history = if options.losses { object::history_events() } else { 0 };
    }
    Ok(settings)
}

impl AsFd for Capture {
    /// Readable when new events have come.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}
