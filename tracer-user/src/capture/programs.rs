//! The probes' object in the kernel: its maps, and each program as it is needed.

use std::collections::HashSet;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result, anyhow, bail};
use aya::maps::{Map, MapData, RingBuf};
use aya::programs::tc::{SchedClassifierLink, TcAttachOptions};
use aya::programs::{
    KProbe, LinkOrder, Program, ProgramError, RawTracePoint, RawTracePointRunOptions, SchedClassifier, SocketFilter,
    TcAttachType, TestRun,
};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use aya_log::EbpfLogger;
use rustix::net::{AddressFamily, SocketType};
use tracer_common::settings::Settings;

use crate::kernel::bpf::{self, MappedCounters};
use crate::model::NetnsId;

pub const OBJECT: &[u8] = aya::include_bytes_aligned!("../../probes/probes.o");

#[repr(transparent)]
#[derive(Clone, Copy)]
struct Global(Settings);

// SAFETY: `Settings` is `repr(C)` integers without padding.
#[allow(unsafe_code)]
unsafe impl aya::Pod for Global {}

/// Anything that is attached for as long as it is held.
pub type Link = Box<dyn Send>;

/// Has a thread traced, with all that it starts.
#[derive(Debug)]
pub struct Adopter(RawTracePoint);

impl Adopter {
    pub fn adopt_this_thread(&self) -> Result<()> {
        self.0.test_run(RawTracePointRunOptions::new()).context("cannot mark the process to trace")?;
        Ok(())
    }
}

pub struct Programs {
    ebpf: Ebpf,
}

impl Programs {
    /// Creates the maps. `ring_bytes` is a power of two.
    pub fn load(settings: &Settings, ring_bytes: u32) -> Result<Self> {
        let verbose = log::log_enabled!(log::Level::Debug);
        let log_level = if verbose { aya_log::Level::Debug as u8 } else { 0 };
        let ebpf = EbpfLoader::new()
            .btf(None)
            .verifier_log_level(if verbose { VerifierLogLevel::DEBUG } else { VerifierLogLevel::DISABLE })
            .override_global("SETTINGS", &Global(*settings), true)
            .override_global(aya_log::LEVEL, &log_level, true)
            .map_max_entries("EVENTS", ring_bytes)
            .load(OBJECT)
            .map_err(|error| {
                let remedy = "lasthop needs Linux 5.10 or newer, and the bpf call: in a container, run it privileged";
                anyhow!("cannot create the probes' maps: {:#}; {remedy}", anyhow::Error::from(error))
            })?;
        Ok(Self { ebpf })
    }

    fn get<'a, P>(&'a mut self, name: &str) -> Result<&'a mut P>
    where
        &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
    {
        Ok(self.ebpf.program_mut(name).with_context(|| format!("the probes' object has no {name}"))?.try_into()?)
    }

    pub fn attach_tracepoint(&mut self, name: &str, tracepoint: &str) -> Result<Link> {
        let program: &mut RawTracePoint = self.get(name)?;
        loaded(name, program.load())?;
        let link = program.attach(tracepoint).with_context(|| format!("cannot attach to tracepoint {tracepoint}"))?;
        Ok(Box::new(program.take_link(link)?))
    }

    pub fn attach_kprobe(&mut self, name: &str, function: &str) -> Result<Link> {
        let program: &mut KProbe = self.get(name)?;
        loaded(name, program.load())?;
        let link = program.attach(function, 0)?;
        Ok(Box::new(program.take_link(link)?))
    }

    /// By tcx only, as the older way leaves a filter behind after `kill -9`. The device is the calling thread's.
    pub fn attach_tc(&mut self, device: &str, ingress: bool) -> Result<Link> {
        let (name, side, order) = match ingress {
            true => ("lasthop_tc_in", TcAttachType::Ingress, LinkOrder::last()),
            false => ("lasthop_tc_out", TcAttachType::Egress, LinkOrder::first()),
        };
        let program: &mut SchedClassifier = self.get(name)?;
        loaded(name, program.load())?;
        let link = program.attach_with_options(device, side, TcAttachOptions::TcxOrder(order))?;
        let link: SchedClassifierLink = program.take_link(link)?;
        Ok(Box::new(link))
    }

    /// The program that tells whether a packet is followed.
    pub fn load_match(&mut self) -> Result<OwnedFd> {
        let program: &mut SocketFilter = self.get("lasthop_match")?;
        loaded("lasthop_match", program.load())?;
        Ok(program.fd()?.as_fd().try_clone_to_owned()?)
    }

    /// Whether the offsets lead from this process to a socket of its own, as only this kernel's do.
    pub fn offsets_fit(&mut self, namespace: NetnsId) -> Result<bool> {
        let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
        let program: &mut RawTracePoint = self.get("lasthop_verify")?;
        loaded("lasthop_verify", program.load())?;
        let mut options = RawTracePointRunOptions::new();
        options.args[0] = socket.as_raw_fd() as u64;
        Ok(program.test_run(options)?.return_value == rustix::fs::fstat(&socket)?.st_ino as u32 ^ namespace.0)
    }

    pub fn load_adopter(&mut self) -> Result<Adopter> {
        let program: &mut RawTracePoint = self.get("lasthop_adopt")?;
        loaded("lasthop_adopt", program.load())?;
        Ok(Adopter(RawTracePoint::from_program_info(program.info()?, "lasthop_adopt".into())?))
    }

    /// The programs for the start and the end of a netfilter hook. aya has no such type, so they are linked here.
    pub fn load_netfilter(&self) -> Result<[OwnedFd; 2]> {
        let mut object = aya_obj::Object::parse(OBJECT)?;
        let definitions = std::mem::take(&mut object.maps);
        let maps = definitions.iter().map(|(name, map)| Ok((name.as_str(), self.map(name)?.as_raw_fd(), map)));
        let sections: HashSet<usize> = object.functions.keys().map(|key| key.0).collect();
        object.relocate_maps(maps.collect::<Result<Vec<_>>>()?.into_iter(), &sections)?;
        object.relocate_calls(&sections)?;
        let load = |name: &str| {
            let code = object.programs.get(name).and_then(|program| object.functions.get(&program.function_key()));
            let code = code.with_context(|| format!("the probes' object has no {name}"))?;
            anyhow::Ok(bpf::load_netfilter(name, &object.license, &code.instructions)?)
        };
        Ok([load("lasthop_first")?, load("lasthop_last")?])
    }

    fn map(&self, name: &str) -> Result<BorrowedFd<'_>> {
        match self.ebpf.map(name) {
            Some(Map::Array(map) | Map::PerCpuArray(map) | Map::LruHashMap(map) | Map::RingBuf(map)) => {
                Ok(map.fd().as_fd())
            }
            _ => bail!("the probes' object has no map {name}"),
        }
    }

    pub fn counters(&self) -> Result<MappedCounters> {
        MappedCounters::new(self.map("COUNTERS")?).context("cannot map the probes' counters")
    }

    /// The ring of events, and the probes' debug log. No netfilter program can be loaded after this.
    pub fn take_rings(&mut self) -> Result<(RingBuf<MapData>, EbpfLogger<&'static dyn log::Log>)> {
        let events = self.ebpf.take_map("EVENTS").context("the probes' object has no map EVENTS")?;
        Ok((events.try_into()?, EbpfLogger::init(&mut self.ebpf)?))
    }

    /// How often the kernel skipped a program because it had interrupted one. Older kernels do not count it.
    pub fn skipped_runs(&self) -> u64 {
        let skipped = |program: &Program| {
            let descriptor = program.fd().ok()?.as_fd().as_raw_fd();
            let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{descriptor}")).ok()?;
            info.lines().find_map(|line| line.strip_prefix("recursion_misses:")?.trim().parse::<u64>().ok())
        };
        self.ebpf.programs().filter_map(|(_, program)| skipped(program)).sum()
    }
}

/// Turns a refusal into one message, and sends the verifier's log to `--verbose`.
fn loaded(name: &str, result: Result<(), ProgramError>) -> Result<()> {
    match result {
        Ok(()) | Err(ProgramError::AlreadyLoaded) => Ok(()),
        Err(ProgramError::LoadError { io_error, verifier_log }) => {
            log::debug!("the verifier's log for {name}:\n{verifier_log}");
            bail!(
                "the kernel refused probe {name}: {io_error}; check that lockdown or a security policy does not \
                 forbid tracing, or run again with --verbose and report the verifier's log"
            )
        }
        Err(error) => Err(error.into()),
    }
}
