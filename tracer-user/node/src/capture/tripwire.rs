//! The capture of `top`. Only a tripwire stays attached, and the full probes are put on for a moment at a time.

use anyhow::Result;
use lasthop_model::{FlowId, Sighting};
use tracer_common::control;
use tracer_common::tripwire::{PLACES, Stratum, TARGETS};

use super::annotate::Trip;
use super::live::Capture;
use super::options::{Detail, Options};
use super::programs::{Link, Programs};
use super::{Payloads, attach, table};
use crate::inventory::Inventory;
use crate::kernel::bpf::MappedNumbers;

/// How long the kernel may take to remove the slowest links. Until then, their programs cannot be linked again.
const LINGERING: u64 = 2_000_000_000;

pub struct Tripwire {
    _links: Vec<Link>,
    strata: MappedNumbers,
    options: Options,
    /// When the full probes can be attached again.
    ready_at: u64,
}

impl Tripwire {
    pub(super) fn attach(programs: &mut Programs, options: &Options) -> Result<Self> {
        let links = table::TRIPWIRE.iter().map(|probe| programs.attach_tracepoint(probe.program, probe.name));
        Ok(Self {
            _links: links.collect::<Result<_>>()?,
            strata: programs.strata()?,
            options: options.clone(),
            ready_at: 0,
        })
    }
}

/// The full probes are on so briefly that the nftables probe may as well be on from the start.
fn detail() -> Detail {
    Detail { payloads: Payloads::Skip, exact: true, ..Detail::default() }
}

impl Capture {
    /// `options` are those of `watch --losses`.
    ///
    /// The full probes are attached once and removed again. That shows what they cannot see here, and leaves them
    /// verified, so that they are on in time for a retry.
    pub(crate) fn start_tripwire(options: &Options, inventory: &mut Inventory) -> Result<Self> {
        let mut capture = Self::begin(options, &detail(), true, inventory)?;
        capture.attached.take().into_iter().for_each(attach::Attached::detach_and_wait);
        capture.annotator.rules.detach();
        Ok(capture)
    }

    pub(crate) fn is_armed(&self) -> bool {
        self.attached.is_some()
    }

    /// Attaches the full probes, unless they are on or are still being removed.
    pub(crate) fn arm(&mut self, inventory: &mut Inventory) -> Result<()> {
        let now = self.now();
        if let Some(tripwire) =
            self.tripwire.as_ref().filter(|tripwire| self.attached.is_none() && now >= tripwire.ready_at)
        {
            inventory.namespaces.refresh();
            let (programs, annotator) = (&mut self.programs, &mut self.annotator);
            self.attached = Some(attach::attach(programs, annotator, inventory, (&tripwire.options, &detail()))?);
        }
        Ok(())
    }

    pub(crate) fn disarm(&mut self) {
        let lingers = self.attached.take().is_some_and(|attached| attached.lingers());
        self.annotator.rules.detach();
        let now = self.now();
        self.tripwire.iter_mut().for_each(|tripwire| tripwire.ready_at = if lingers { now + LINGERING } else { now });
    }

    /// Has the full probes follow the new flows that have this key, or no longer do so.
    pub(crate) fn want(&mut self, key: u32, wanted: bool) -> Result<()> {
        self.programs.control(if wanted { control::WANT } else { control::UNWANT }, key.into())
    }

    /// Has the tripwire pass over the drops at this site.
    pub(crate) fn ignore(&mut self, site: u32) -> Result<()> {
        self.programs.control(control::IGNORE, site.into())
    }

    /// Those among the events that have been read since the last call.
    pub(crate) fn take_trips(&mut self) -> Vec<Trip> {
        std::mem::take(&mut self.annotator.trips)
    }

    /// A new flow that consists of all that can be inferred of one lost packet.
    pub(crate) fn flow_of(&mut self, inventory: &mut Inventory, trip: &Trip) -> (FlowId, Vec<Sighting>) {
        self.annotator.flow_of(inventory, trip)
    }

    /// For each stratum, how many flows it has counted without reporting them.
    pub(crate) fn unreported(&self) -> impl Iterator<Item = u64> {
        const NUMBERS: usize = size_of::<Stratum>() / size_of::<u64>();
        let strata = self.tripwire.iter().map(|tripwire| &tripwire.strata);
        strata.flat_map(|strata| (0..(PLACES + TARGETS) as usize).map(|index| strata.get(index * NUMBERS)))
    }
}
