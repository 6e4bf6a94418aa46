//! Loads the probes' programs, each when it is first needed.
//!
//! There are two loaders. aya creates all maps, and loads the tracepoint, kprobe, tc and socket filter programs. aya
//! 0.14 cannot load the other three kinds: it has no netfilter programs and no `kprobe_multi`, and its `fentry` cannot
//! name a function in a module, such as `__nft_trace_packet`. For those, [`Programs::load_without_aya`] parses the same
//! object again with `aya_obj`, points its code at the maps that aya made, and calls `bpf` itself. Both sets of programs
//! therefore share their maps.

use std::collections::HashSet;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result, anyhow, bail};
use aya::Ebpf;
use aya::maps::{Map, MapData, RingBuf};
use aya::programs::kprobe::KProbeLink;
use aya::programs::links::FdLink;
use aya::programs::tc::{SchedClassifierLink, TcAttachOptions};
use aya::programs::{
    KProbe, LinkOrder, Program, ProgramError, RawTracePoint, RawTracePointRunOptions, SchedClassifier, SocketFilter,
    TcAttachType, TestRun,
};
use aya_log::EbpfLogger;
use rustc_hash::FxHashMap;
use rustix::net::{AddressFamily, SocketType};
use tracer_common::offsets::{ABSENT, Offsets};
use tracer_common::settings::Settings;
use tracer_common::tripwire::{PLACES, Stratum, TARGETS};

use super::{descriptors, object};
use crate::kernel::bpf::{self, MappedCounters, MappedNumbers};
use crate::kernel::layout::{Cast, Function};
use crate::kernel::pages;
use lasthop_model::NetnsId;
use lasthop_rules::nla::c_text;

/// Anything that is attached for as long as it is held.
pub type Link = Box<dyn Send>;

/// From Linux 5.15 on. Before, a kprobe is held by its perf event alone.
pub fn has_kprobe_links() -> bool {
    aya::features().bpf_perf_link()
}

/// Marks a thread as traced, along with every thread and process that it starts.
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
    bytes: Vec<u8>,
    /// The second loader's copy of the code.
    linked: Option<aya_obj::Object>,
    /// The programs that the second loader has loaded, by their name and the function that they are for.
    others: FxHashMap<(&'static str, u32), OwnedFd>,
    /// The verifier has refused a program.
    pub refused: bool,
}

impl Programs {
    /// Creates the maps. `ring_bytes` is a power of two, and `cast` is as in [`object::bytes`].
    pub fn load(settings: &Settings, ring_bytes: u32, cast: Option<Cast>) -> Result<Self> {
        let bytes = object::bytes(cast)?;
        Ok(Self {
            ebpf: object::load(&bytes, settings, ring_bytes)?,
            bytes,
            linked: None,
            others: FxHashMap::default(),
            refused: false,
        })
    }

    /// The program of that name, which is loaded now unless it has been already.
    fn loaded<P>(&mut self, name: &str, load: fn(&mut P) -> Result<(), ProgramError>) -> Result<&mut P>
    where
        for<'a> &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
    {
        let program = self.ebpf.program_mut(name).with_context(|| format!("the probes' object has no {name}"))?;
        let program: &mut P = program.try_into()?;
        match load(program) {
            Ok(()) => log::debug!("loaded {name}"),
            Err(ProgramError::AlreadyLoaded) => {}
            Err(ProgramError::LoadError { io_error, .. }) if descriptors::ran_out(&io_error) => {
                return Err(descriptors::too_few());
            }
            Err(ProgramError::LoadError { io_error, verifier_log }) => {
                self.refused = true;
                return Err(refusal(name, &io_error, &verifier_log.to_string()));
            }
            Err(error) => return Err(error.into()),
        }
        Ok(program)
    }

    /// Loads these tracepoint programs in parallel. Errors are ignored here, as attaching meets them again.
    pub fn preload(&mut self, names: &[&str]) {
        std::thread::scope(|scope| {
            for (_, program) in self.ebpf.programs_mut().filter(|(name, _)| names.contains(name)) {
                if let Program::RawTracePoint(program) = program {
                    let _ = std::thread::Builder::new().spawn_scoped(scope, || drop(program.load()));
                }
            }
        });
    }

    pub fn attach_tracepoint(&mut self, name: &str, tracepoint: &str) -> Result<Link> {
        let program = self.loaded(name, RawTracePoint::load)?;
        let link = program.attach(tracepoint).with_context(|| format!("cannot attach to tracepoint {tracepoint}"))?;
        Ok(Box::new(program.take_link(link)?))
    }

    /// Attaches at the first of these offsets in the function that the kernel takes.
    pub fn attach_kprobe(&mut self, name: &str, function: &str, offsets: &[u64]) -> Result<Link> {
        Ok(Box::new(self.kprobe(name, function, offsets)?))
    }

    /// As [`Self::attach_kprobe`], on a kernel that [has links for kprobes](has_kprobe_links). They can be pinned.
    pub fn link_kprobe(&mut self, name: &str, function: &str, offsets: &[u64]) -> Result<OwnedFd> {
        let link = FdLink::try_from(self.kprobe(name, function, offsets)?)?;
        Ok(bpf::link_by_id(link.info()?.id())?)
    }

    fn kprobe(&mut self, name: &str, function: &str, offsets: &[u64]) -> Result<KProbeLink> {
        let program = self.loaded(name, KProbe::load)?;
        let (&first, others) = offsets.split_first().context("a kprobe needs an offset")?;
        let attached = program.attach(function, first);
        let link = others.iter().fold(attached, |link, &offset| link.or_else(|_| program.attach(function, offset)))?;
        Ok(program.take_link(link)?)
    }

    /// Attaches to a device in the calling thread's namespace. It uses only tcx: a netlink filter outlives `kill -9`.
    pub fn attach_tc(&mut self, device: &str, ingress: bool) -> Result<Link> {
        let (name, side, order) = match ingress {
            true => ("lasthop_tc_in", TcAttachType::Ingress, LinkOrder::last()),
            false => ("lasthop_tc_out", TcAttachType::Egress, LinkOrder::first()),
        };
        let program = self.loaded(name, SchedClassifier::load)?;
        let link = program.attach_with_options(device, side, TcAttachOptions::TcxOrder(order))?;
        let link: SchedClassifierLink = program.take_link(link)?;
        Ok(Box::new(link))
    }

    /// The program that tells whether a packet is followed.
    pub fn load_match(&mut self) -> Result<OwnedFd> {
        let program = self.loaded("lasthop_match", SocketFilter::load)?;
        Ok(program.fd()?.as_fd().try_clone_to_owned()?)
    }

    /// Whether the offsets are this kernel's. A probe follows them to one of our sockets, and must find its inode.
    pub fn offsets_fit(&mut self, namespace: NetnsId) -> Result<bool> {
        let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
        let program = self.loaded("lasthop_verify", RawTracePoint::load)?;
        let mut options = RawTracePointRunOptions::new();
        options.args[0] = socket.as_raw_fd() as u64;
        Ok(program.test_run(options)?.return_value == rustix::fs::fstat(&socket)?.st_ino as u32 ^ namespace.0)
    }

    /// Has the probes find where the kernel maps its pages, as `tracer-ebpf/src/payload.rs` explains. Returns whether
    /// they did.
    pub fn find_pages(&mut self, offsets: &Offsets) -> bool {
        const PROOF: [u8; 8] = *b"lasthop!";
        let needed = [offsets.shinfo_frags, offsets.pipe_buffers];
        let searchable =
            cfg!(target_arch = "aarch64") || ![offsets.mm_page_table, offsets.page_table_owner].contains(&ABSENT);
        let mut search = || -> Result<bool> {
            let (reader, mut writer) = io::pipe()?;
            writer.write_all(&PROOF)?;
            let program = self.loaded("lasthop_pages", RawTracePoint::load)?;
            for guess in pages::guesses() {
                let mut options = RawTracePointRunOptions::new();
                options.args[..3].copy_from_slice(&[reader.as_raw_fd() as u64, u64::from_ne_bytes(PROOF), guess]);
                if program.test_run(options)?.return_value == 1 {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        searchable
            && !needed.contains(&ABSENT)
            && search().inspect_err(|error| log::debug!("cannot find pages: {error}")).unwrap_or(false)
    }

    pub fn load_adopter(&mut self) -> Result<Adopter> {
        let program = self.loaded("lasthop_adopt", RawTracePoint::load)?;
        Ok(Adopter(RawTracePoint::from_program_info(program.info()?, "lasthop_adopt".into())?))
    }

    /// The programs for the start and the end of a netfilter hook.
    pub fn load_netfilter(&mut self) -> Result<[OwnedFd; 2]> {
        let mut load = |name| self.load_without_aya(bpf::NETFILTER, (name, 0), 0);
        Ok([load("lasthop_first")?, load("lasthop_last")?])
    }

    /// One link for all these functions, each with its cookie. It is on their entries, or else `on_return`.
    pub fn attach_many(&mut self, name: &'static str, functions: &[(&str, u64)], on_return: bool) -> Result<OwnedFd> {
        let program = self.load_without_aya(bpf::MANY_KPROBES, (name, 0), 0)?;
        Ok(bpf::link_to_many(program.as_fd(), functions, on_return)?)
    }

    /// As [`Self::attach_many`], for a program that plain kprobes can stand in for. A refusal does not set `refused`.
    pub fn try_many(&mut self, name: &'static str, functions: &[&str], on_return: bool) -> Option<OwnedFd> {
        let (functions, refused): (Vec<(&str, u64)>, bool) =
            (functions.iter().map(|&one| (one, 0)).collect(), self.refused);
        let link = self.attach_many(name, &functions, on_return);
        self.refused = refused;
        link.inspect_err(|error| log::debug!("one kprobe at a time for {name}, then: {error:#}")).ok()
    }

    /// Gives the probes one of [`tracer_common::control`].
    pub fn control(&mut self, order: u64, value: u64) -> Result<()> {
        let mut options = RawTracePointRunOptions::new();
        options.args[..2].copy_from_slice(&[order, value]);
        self.loaded("lasthop_control", RawTracePoint::load)?.test_run(options).context("cannot steer the probes")?;
        Ok(())
    }

    /// An `fentry` link. A refusal here does not set `refused`, because a kprobe can take this program's place.
    pub fn attach_entry(&mut self, function: &Function, site: u16) -> Result<OwnedFd> {
        let (module, refused) = (function.module.map(bpf::module_btf).transpose()?, self.refused);
        let kind = bpf::entry_of(function.id, module.as_ref().map(AsFd::as_fd));
        // Two modules may give a function the same id, but not the same site as well.
        let program = self.load_without_aya(kind, ("lasthop_entry", function.id ^ u32::from(site) << 20), site);
        self.refused = refused;
        Ok(bpf::link_to_entry(program?.as_fd())?)
    }

    /// The object's code, referring to the maps that aya made.
    fn link(&self) -> Result<aya_obj::Object> {
        let mut object = aya_obj::Object::parse(&self.bytes)?;
        let definitions = std::mem::take(&mut object.maps);
        let maps = definitions.iter().map(|(name, map)| Ok((name.as_str(), self.map(name)?.as_raw_fd(), map)));
        let sections: HashSet<usize> = object.functions.keys().map(|key| key.0).collect();
        object.relocate_maps(maps.collect::<Result<Vec<_>>>()?.into_iter(), &sections)?;
        Ok(object)
    }

    /// The program with the name in `key`, which is loaded now unless it has been already for that key.
    fn load_without_aya(&mut self, kind: bpf::Kind<'_>, key: (&'static str, u32), site: u16) -> Result<OwnedFd> {
        if let Some(program) = self.others.get(&key) {
            return Ok(program.try_clone()?);
        }
        let name = key.0;
        let object = self.linked.take().map_or_else(|| self.link(), Ok)?;
        let object = self.linked.insert(object);
        let code = object.programs.get(name).and_then(|program| object.functions.get(&program.function_key()));
        let code = code.with_context(|| format!("the probes' object has no {name}"))?;
        let code = object::at_site(&code.instructions, site);
        let load = |log: &mut [u8]| bpf::load(kind, name, &object.license, &code, log);
        let program = load(&mut []).inspect_err(|_| {
            let mut log = vec![0; 1 << 20];
            drop(load(&mut log));
            // A kernel that is too old for such programs does not start its verifier.
            self.refused |= log[0] != 0;
            log::debug!("the verifier's log for {name}:\n{}", c_text(&log));
        })?;
        log::debug!("loaded {name}");
        self.others.insert(key, program.try_clone()?);
        Ok(program)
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

    /// The tripwire's strata, as two numbers each.
    pub fn strata(&self) -> Result<MappedNumbers> {
        let bytes = (PLACES + TARGETS) as usize * size_of::<Stratum>();
        MappedNumbers::new(self.map("STRATA")?, bytes).context("cannot map the probes' counts of losses")
    }

    /// The ring of events, and the probes' debug log. After this, the second loader loads nothing new.
    pub fn take_rings(&mut self) -> Result<(RingBuf<MapData>, EbpfLogger<&'static dyn log::Log>)> {
        (self.bytes, self.linked) = Default::default();
        let events = self.ebpf.take_map("EVENTS").context("the probes' object has no map EVENTS")?;
        Ok((events.try_into()?, EbpfLogger::init(&mut self.ebpf)?))
    }

    /// How often the kernel skipped a program because it had interrupted one. Older kernels do not count it.
    pub fn skipped_runs(&self) -> u64 {
        let skipped = |descriptor: BorrowedFd<'_>| {
            let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", descriptor.as_raw_fd())).ok()?;
            info.lines().find_map(|line| line.strip_prefix("recursion_misses:")?.trim().parse::<u64>().ok())
        };
        let own = self.ebpf.programs().filter_map(|(_, program)| Some(program.fd().ok()?.as_fd()));
        own.chain(self.others.values().map(AsFd::as_fd)).filter_map(skipped).sum()
    }
}

/// One message for a refusal. The verifier's log goes to `--verbose`.
fn refusal(name: &str, error: &io::Error, verifier_log: &str) -> anyhow::Error {
    log::debug!("the verifier's log for {name}:\n{verifier_log}");
    anyhow!(
        "the kernel refused probe {name}: {error}; check that lockdown or a security policy does not forbid tracing, \
         or run again with --verbose and report the verifier's log"
    )
}
