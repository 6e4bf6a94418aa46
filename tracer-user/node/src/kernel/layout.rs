//! What the probes must know about this kernel's structures, chosen by their shape and never by version.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use lasthop_model::Discard;
use rustc_hash::FxHashMap;
use tracer_common::offsets::{ABSENT, Offsets};
use tracer_common::settings::{Settings, nft_layout};

use super::btf::Btf;
use super::hazards::Hazards;

pub(super) const BTF_FOLDER: &str = "/sys/kernel/btf";
/// The modules whose types the probes read, or which have drop reasons of their own.
const MODULES: [&str; 4] = ["nf_tables", "nf_conntrack", "x_tables", "openvswitch"];
/// Larger than any kernel's debug build.
const MAX_FILE_BYTES: u64 = 2 << 30;
/// A function by which each probed module is known.
const MODULE_FUNCTIONS: [(&str, &str); 5] = [
    ("ipv6", "ip6_output"),
    ("nf_tables", "nft_do_chain"),
    ("nf_conntrack", "nf_conntrack_in"),
    ("ip_vs", "ip_vs_schedule"),
    ("openvswitch", "ovs_dp_upcall"),
];
/// The probes read no field that lies further than this into its object.
const FURTHEST_FIELD: u32 = 16_384;
const TRACEPOINTS_TO_CHECK: [&str; 3] = ["sk_data_ready", "sock_recv_length", "tcp_probe"];

const CAST: &str = "bpf_rdonly_cast";

/// The ids that probes need to read memory by plain loads.
#[derive(Clone, Copy, Debug)]
pub struct Cast {
    /// Of `bpf_rdonly_cast`.
    pub function: u32,
    /// Of a struct that begins with a large array of numbers, as which any memory can be read.
    pub bytes: u32,
}

/// A function as an `fentry` program names it.
#[derive(Clone, Copy, Debug)]
pub struct Function {
    /// The module whose BTF has the id, unless it is the kernel's.
    pub module: Option<&'static str>,
    pub id: u32,
}

#[derive(Debug)]
pub struct Layout {
    /// All settings except those that select flows.
    pub settings: Settings,
    pub cast: Option<Cast>,
    pub functions: FxHashMap<&'static str, Function>,
    pub(crate) hazards: Hazards,
    reasons: FxHashMap<u32, String>,
    /// The kernel passes rules as `nft_rule_dp`, where a special last one marks the end of a chain.
    packed_rules: bool,
    missing_tracepoints: Vec<&'static str>,
    built_in: Vec<&'static str>,
    tcx: bool,
}

impl Layout {
    /// Reads the running kernel's BTF, or `file` in its place.
    pub fn read(file: Option<&Path>) -> Result<Self> {
        Self::with_functions(file, &[])
    }

    /// As [`Self::read`], and looks for these functions.
    pub fn with_functions(file: Option<&Path>, names: &[&'static str]) -> Result<Self> {
        let kernel = read_kernel(file)?;
        let module = |name: &str| Btf::parse(fs::read(Path::new(BTF_FOLDER).join(name)).ok()?, Some(&kernel)).ok();
        let modules: Vec<(&str, Btf<'_>)> = MODULES.iter().filter_map(|&name| Some((name, module(name)?))).collect();
        let named = || std::iter::once((None, &kernel)).chain(modules.iter().map(|(name, btf)| (Some(*name), btf)));
        let all: Vec<&Btf<'_>> = named().map(|(_, btf)| btf).collect();
        let offset = |path: &str| {
            all.iter()
                .find_map(|btf| path.strip_suffix(":bit").map_or_else(|| btf.offset(path), |path| btf.bit_offset(path)))
        };

        let mut missing = None;
        let mut offsets = Offsets::from_fn(|field| {
            let found = field.paths.iter().find_map(|path| offset(path));
            if found.is_none() && field.required {
                missing = missing.or(field.paths.first());
            }
            found.unwrap_or(ABSENT)
        });
        if let Some(path) = missing {
            bail!("the kernel's BTF has no {path}; lasthop needs Linux 5.10 or newer, and that kernel's own BTF");
        }

        let nft_layout = match (offsets.nft_info_trace, offsets.nft_info_packet) {
            (ABSENT, _) => nft_layout::INFO_WITHOUT_BTF,
            (_, ABSENT) => nft_layout::ARGUMENTS,
            _ => nft_layout::INFO,
        };
        if nft_layout == nft_layout::INFO_WITHOUT_BTF {
            // These have not moved in any 5.10. A table's fields have, so user space finds the table by its chain.
            (offsets.nft_packet_skb, offsets.nft_verdict_chain, offsets.nft_chain_name) = (0, 8, 88);
        }
        if [offsets.xt_table_name, offsets.xt_table_info, offsets.xt_info_entries].contains(&ABSENT) {
            // The name is searched for, from the first place where it can be. If either of the others is wrong, the
            // counters show no walk through the table, and its rules are inferred.
            (offsets.xt_table_name, offsets.xt_table_info, offsets.xt_info_entries) = (48, 24, 64);
        }
        let packed_rules = offset("nft_rule_dp.is_last").is_some();
        // Type ids must be those of the running kernel's own BTF, so a file from `--kernel-btf` cannot give them.
        let bytes_type = file.is_none().then(|| kernel.struct_of_numbers(FURTHEST_FIELD)).flatten();
        let (names, mut functions) = ([names, &[CAST, super::function_names::ITERATOR]].concat(), FxHashMap::default());
        for (module, btf) in named().filter(|_| bytes_type.is_some()) {
            functions.extend(btf.function_ids(&names).into_iter().map(|(name, id)| (name, Function { module, id })));
        }
        let cast = functions.remove(CAST).zip(bytes_type).map(|(cast, bytes)| Cast { function: cast.id, bytes });
        let settings = Settings {
            offsets,
            drop_reasons: kernel.tracepoint_arguments("kfree_skb").is_some_and(|count| count > 2).into(),
            nft_layout,
            arm64: cfg!(target_arch = "aarch64").into(),
            page_bits: super::pages::bits(),
            nft_rule_word: if packed_rules { 0 } else { 16 },
            ..Settings::EMPTY
        };
        let enums = ["skb_drop_reason", "ovs_drop_reason", "qdisc_drop_reason"];
        let reasons = all.iter().flat_map(|btf| enums.map(|name| btf.enumeration(name))).flatten().collect();
        let missing_tracepoints =
            TRACEPOINTS_TO_CHECK.into_iter().filter(|name| kernel.tracepoint_arguments(name).is_none()).collect();
        let built_in = MODULE_FUNCTIONS.iter().filter(|row| kernel.has_name(row.1)).map(|row| row.0).collect();
        let tcx = kernel.offset("net_device.tcx_ingress").is_some();
        let hazards = Hazards::of(|path| offset(path).is_some());
        Ok(Self { settings, cast, functions, hazards, reasons, packed_rules, missing_tracepoints, built_in, tcx })
    }

    pub fn has_drop_reasons(&self) -> bool {
        self.settings.drop_reasons != 0
    }

    /// Whether the nftables probe can be used. Without the module's BTF it knows only the layouts of Linux 5.10, which
    /// is recognised by having no drop reasons.
    pub fn knows_nftables(&self) -> bool {
        self.settings.nft_layout != nft_layout::INFO_WITHOUT_BTF || !self.has_drop_reasons()
    }

    pub fn has_tcx(&self) -> bool {
        self.tcx
    }

    /// Whether the kernel proper has a module's code.
    pub fn has_built_in(&self, module: &str) -> bool {
        self.built_in.contains(&module)
    }

    pub fn lacks_tracepoint(&self, name: &str) -> bool {
        self.missing_tracepoints.contains(&name)
    }

    /// A drop reason's name without its prefix. None if the kernel gave none.
    pub fn reason(&self, number: u32) -> Option<String> {
        if !self.has_drop_reasons() {
            return None;
        }
        let Some(name) = self.reasons.get(&number) else { return Some(format!("{number:#x}")) };
        Discard::reason_named(name).map(str::to_owned)
    }

    /// The handle in a rule's word. None for the marker at a chain's end.
    pub fn rule_handle(&self, word: u64) -> Option<u64> {
        const HANDLE: u64 = (1 << 42) - 1;
        if self.packed_rules { (word & 1 == 0).then_some((word >> 13) & HANDLE) } else { Some(word & HANDLE) }
    }
}

/// The running kernel's BTF, or `file` in its place.
pub(super) fn read_kernel(file: Option<&Path>) -> Result<Btf<'static>> {
    let Some(file) = file else { return read_own() };
    read_given(file)
        .with_context(|| format!("cannot use {} as BTF; give this kernel's own BTF or vmlinux file", file.display()))
}

pub(super) fn read_own() -> Result<Btf<'static>> {
    let path = Path::new(BTF_FOLDER).join("vmlinux");
    let remedy = "mount /sys, use a kernel built with CONFIG_DEBUG_INFO_BTF, or pass --kernel-btf FILE";
    let read = fs::read(&path).map_err(anyhow::Error::from).and_then(|bytes| Btf::parse(bytes, None));
    read.map_err(|error| anyhow::anyhow!("no BTF: cannot read {}: {error:#}; {remedy}", path.display()))
}

fn read_given(file: &Path) -> Result<Btf<'static>> {
    let metadata = fs::metadata(file)?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        bail!("it is not a regular file of at most 2 GiB");
    }
    Btf::parse(fs::read(file)?, None)
}
