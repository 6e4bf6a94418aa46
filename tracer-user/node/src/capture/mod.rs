//! Attaches the probes, and turns what they report into records.

mod annotate;
mod attach;
mod boundary;
mod event;
mod headers;
mod history;
mod hook_programs;
mod legacy;
mod nft_trace;
mod object;
mod parting;
mod programs;
mod rule_hops;
mod survey;
mod table;
mod trace_table;
mod walk;

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result, bail};
use aya::maps::{MapData, RingBuf};
use aya_log::EbpfLogger;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::CapabilitySet;
use rustix::time::{ClockId, clock_gettime};

use self::annotate::Annotator;
use self::attach::Attached;
use self::history::Histories;
pub use self::programs::Adopter;
use self::programs::Programs;
pub use self::survey::{Survey, survey};
use crate::inventory::Inventory;
use crate::inventory::netns::Netns;
use crate::kernel::bpf::MappedCounters;
use crate::kernel::layout::Layout;
use lasthop_model::{FlowId, ProbeSet, Record};
use lasthop_rules::filter::Filter;

/// So that one call of [`Capture::read`] ends, however fast events come.
const BATCH: usize = 4096;
const RELEASE_EVERY: u64 = 1_000_000_000;

#[derive(Clone, Debug)]
pub struct Options {
    /// What selects flows. Without it, the sockets of adopted threads and their children do.
    pub filter: Option<Filter>,
    /// Report a flow that the filter selects only once it has lost a packet.
    pub losses: bool,
    /// Where the traced process starts.
    pub source: Option<Netns>,
    /// Add no nftables table to the node's namespaces.
    pub read_only: bool,
    pub no_kprobes: bool,
    /// Use hook programs even where removing them drops the packets that wait in an NFQUEUE.
    pub despite_nfqueue: bool,
    pub kernel_btf: Option<std::path::PathBuf>,
    /// Other nodes share this kernel, and what happens in them is left out.
    pub own_node: bool,
    /// A power of two.
    pub ring_bytes: u32,
}

/// Nanoseconds on the probes' clock.
fn monotonic() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Fails unless this process may load probes and enter namespaces.
pub fn check_privileges() -> Result<()> {
    let held = rustix::thread::capabilities(None).map(|sets| sets.effective).unwrap_or(CapabilitySet::empty());
    if !held.contains(CapabilitySet::SYS_ADMIN | CapabilitySet::NET_ADMIN) {
        bail!(
            "tracing needs root, with CAP_SYS_ADMIN and CAP_NET_ADMIN; run it with sudo, or in a privileged container"
        );
    }
    Ok(())
}

/// Hook programs take descriptors in each namespace, and before 5.11 maps count as locked memory.
fn raise_limits() {
    for resource in [Resource::Nofile, Resource::Memlock] {
        let maximum = getrlimit(resource).maximum;
        let unlimited = Rlimit { current: None, maximum: None };
        let _ = setrlimit(resource, unlimited).or_else(|_| setrlimit(resource, Rlimit { current: maximum, maximum }));
    }
}

/// The probes at work. Dropping it, or the death of the process, removes all that it added.
pub struct Capture {
    attached: Attached,
    programs: Programs,
    events: RingBuf<MapData>,
    log: EbpfLogger<&'static dyn log::Log>,
    counters: MappedCounters,
    lost: u64,
    /// When a loss was last noticed, and the time up to which events have been read.
    last_loss: u64,
    horizon: u64,
    /// When dead namespaces were last looked for.
    released: u64,
    histories: Histories,
    annotator: Annotator,
}

impl Capture {
    pub fn start(options: &Options, inventory: &mut Inventory) -> Result<Self> {
        if !cfg!(target_arch = "x86_64") {
            bail!("the probes are built for x86-64 only; `lasthop show` works here");
        }
        check_privileges()?;
        raise_limits();
        let layout = Layout::with_functions(options.kernel_btf.as_deref(), &table::busy_functions())?;
        let mut settings = layout.settings;
        if let Some(filter) = &options.filter {
            let tests = filter.program();
            settings.filter.get_mut(..tests.len()).context("the filter is too long")?.copy_from_slice(&tests);
            (settings.watch, settings.filter_length) = (1, tests.len() as u32);
            settings.busy_bytes = options.ring_bytes / 2;
            settings.history = if options.losses { object::history_events() } else { 0 };
        }
        log::debug!("read the kernel's layout");
        let mut annotator = Annotator::new(layout, options.filter.is_some());
        let (attached, mut programs) = loop {
            let mut programs = Programs::load(&settings, options.ring_bytes, annotator.layout.cast)?;
            log::debug!("created the maps");
            if let Some(file) = &options.kernel_btf
                && !programs.offsets_fit(inventory.namespaces.own().id())?
            {
                bail!("{} is another kernel's BTF; give the BTF or vmlinux of this very build", file.display());
            }
            annotator.boundary = options.own_node.then(Default::default);
            let attached = attach::attach(&mut programs, &mut annotator, inventory, options);
            if !programs.refused || annotator.layout.cast.take().is_none() {
                break (attached?, programs);
            }
            log::debug!("starting again, with probes that read through a helper");
            annotator = Annotator::new(annotator.layout, options.filter.is_some());
        };
        let counters = programs.counters()?;
        let (events, log) = programs.take_rings()?;
        log::debug!("attached the probes");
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
        let mut taken = 0;
        while taken < BATCH {
            let Some(bytes) = self.events.next() else { break };
            let event = event::decode(&bytes);
            drop(bytes);
            if let Some(event) = event {
                self.horizon = self.horizon.max(event.time().saturating_sub(self.annotator.began));
                self.histories.take(event, self.horizon, |event| self.annotator.take(inventory, event));
            }
            taken += 1;
        }
        if taken < BATCH {
            self.horizon = self.horizon.max(asked);
        }
        self.histories.expire(self.horizon, |event| self.annotator.take(inventory, event));
        self.log.flush();
        records.append(&mut self.annotator.records);

        // A flow whose first events were still in the ring at a loss is affected too, so the loss is told again.
        let lost = self.counters.lost() + self.annotator.rules.lost();
        if lost > self.lost {
            self.last_loss = self.now();
        }
        if lost > self.lost || behind_a_loss {
            records.push(Record::Lost(lost - std::mem::replace(&mut self.lost, lost)));
        }
        (self.horizon, taken == BATCH)
    }

    /// How many flows the probes have shed, because events were not read in time.
    pub fn shed(&self) -> u64 {
        self.counters.read().shed
    }

    /// A mark for [`Self::may_have_forgotten`].
    pub fn learnt(&self) -> u64 {
        self.counters.read().learnt
    }

    /// Whether so many flows have come since the mark that the probes may no longer know one that was idle meanwhile.
    pub fn may_have_forgotten(&self, mark: u64) -> bool {
        self.learnt() - mark > u64::from(tracer_common::settings::TUPLES) / 2
    }

    /// Removes the hook programs and tables that keep a deleted namespace alive. It looks about once a second.
    pub fn release_deleted_namespaces(&mut self, inventory: &mut Inventory) {
        if self.horizon >= self.released + RELEASE_EVERY {
            self.released = self.horizon;
            self.attached.release(|namespace| self.annotator.let_go_if_gone(&mut inventory.namespaces, namespace));
        }
    }

    /// Lets go of a flow. Should more of its packets come, they open a new one that [`Self::continues`] it.
    pub fn end_flow(&mut self, flow: FlowId) {
        self.annotator.end_flow(flow);
    }

    /// Lets go of a flow, and ignores its further packets.
    pub fn shed_flow(&mut self, flow: FlowId) {
        self.annotator.shed_flow(flow);
    }

    /// The first flow of the connection of which an open flow is a later part.
    pub fn continues(&self, flow: FlowId) -> Option<FlowId> {
        self.annotator.continues(flow)
    }

    /// What is known only at the end about what was not seen.
    pub fn last_records(&self) -> Vec<Record> {
        let skipped = self.programs.skipped_runs();
        let note = format!("the kernel skipped {skipped} probe runs that interrupted others; a hop may be missing");
        (skipped > 0).then_some(Record::Blind(note)).into_iter().collect()
    }
}

impl AsFd for Capture {
    /// Readable while events are waiting.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}
