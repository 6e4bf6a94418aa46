//! Patches the compiled probes for this kernel, and has aya create their maps.

use std::io::Read;

use anyhow::{Context, Result, anyhow};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use aya_obj::generated::bpf_insn;
use flate2::bufread::DeflateDecoder;
use object::{Object as _, ObjectSection, SectionKind};
use rustix::thread::UnshareFlags;
use tracer_common::event::RuleEvent;
use tracer_common::settings::{CAST_CALL, SITE_CALL, Settings};

use super::lru_maps;
use crate::kernel::layout::Cast;

const PLAIN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/probes.o.deflate"));
const DIRECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/direct.o.deflate"));

/// What the histories of all processors may take together, and the fewest and most events in each.
const HISTORY_BYTES: usize = 16 << 20;
const HISTORY_EVENTS: (usize, usize) = (256, 1024);
/// Room for background flows and their tuples under `--losses`: two seconds of 5,000 connections a second.
const WITH_HISTORY: (u32, u32) = (16_384, 131_072);
/// The same under a plain `watch`, where the only background flows are those that were shed.
const SHED: (u32, u32) = (4096, 16_384);

/// Under `top`, which follows only a few flows, and those briefly.
const OBSERVED: (u32, u32) = (4096, 32_768);
/// How many lost flows and dropped segments `top` tells apart.
const COUNTED: u32 = 32_768;

const CALL: u8 = 0x85;
const MOVE: u8 = 0xb7;

#[repr(transparent)]
#[derive(Clone, Copy)]
struct Global(Settings);

// SAFETY: `Settings` is `repr(C)` integers without padding.
#[allow(unsafe_code)]
unsafe impl aya::Pod for Global {}

/// The ELF object to load. With `cast`, it is the build that reads by plain loads, with each placeholder call replaced
/// by a call of `bpf_rdonly_cast`. The ids in that call differ between kernels, and aya cannot link such calls.
pub fn bytes(cast: Option<Cast>) -> Result<Vec<u8>> {
    const KFUNC_CALL: u8 = 2 << 4;
    let Some(cast) = cast else { return unpacked(PLAIN) };
    let instruction = |code: u8, registers: u8, number: u32| {
        (u64::from(number) << 32 | u64::from(u16::from_le_bytes([code, registers]))).to_le_bytes()
    };
    let marker = [instruction(MOVE, 2, CAST_CALL), instruction(CALL, 0, CAST_CALL)];
    let call = [instruction(MOVE, 2, cast.bytes), instruction(CALL, KFUNC_CALL, cast.function)];
    let mut bytes = unpacked(DIRECT)?;
    let file = object::File::parse(&*bytes)?;
    let code = file.sections().filter(|it| it.kind() == SectionKind::Text).filter_map(|it| it.file_range());
    for (start, length) in code.collect::<Vec<(u64, u64)>>() {
        let (code, _) = bytes[start as usize..][..length as usize].as_chunks_mut();
        for instruction in code {
            *instruction =
                marker.iter().position(|marker| marker == instruction).map_or(*instruction, |index| call[index]);
        }
    }
    Ok(bytes)
}

fn unpacked(compressed: &[u8]) -> Result<Vec<u8>> {
    let mut object = Vec::new();
    DeflateDecoder::new(compressed).read_to_end(&mut object)?;
    Ok(object)
}

/// `lasthop_entry`'s code for one function: its placeholder call becomes the constant `site`.
pub fn at_site(code: &[bpf_insn], site: u16) -> Vec<bpf_insn> {
    let is_marker = |instruction: &bpf_insn| instruction.code == CALL && instruction.imm.cast_unsigned() == SITE_CALL;
    code.iter()
        .map(|instruction| {
            if is_marker(instruction) {
                bpf_insn { code: MOVE, imm: site.into(), ..*instruction }
            } else {
                *instruction
            }
        })
        .collect()
}

fn processors() -> usize {
    aya::util::nr_cpus().unwrap_or(1)
}

/// How many events each processor's history is to hold.
pub fn history_events() -> u32 {
    let fair = HISTORY_BYTES / size_of::<RuleEvent>() / processors();
    1 << fair.clamp(HISTORY_EVENTS.0, HISTORY_EVENTS.1).ilog2()
}

/// Creates the maps. `ring_bytes` is a power of two.
pub fn load(bytes: &[u8], settings: &Settings, ring_bytes: u32) -> Result<Ebpf> {
    let verbose = log::log_enabled!(log::Level::Debug);
    let log_level = if verbose { aya_log::Level::Debug as u8 } else { 0 };
    let (flows, tuples) = match (settings.watch, settings.history) {
        (0, _) => (1, 1),
        (_, 0) => SHED,
        _ if settings.top != 0 => OBSERVED,
        _ => WITH_HISTORY,
    };
    let global = Global(*settings);
    let (mut loader, online) = (loader()?, lru_maps::processors_online());
    for (name, declared) in lru_maps::declared(bytes)? {
        let entries = match name {
            "BACKGROUND_FLOWS" => flows,
            "BACKGROUND_TUPLES" => tuples,
            "COUNTED" if settings.top != 0 => COUNTED,
            _ => declared,
        };
        loader.map_max_entries(name, lru_maps::size_for(entries, online));
    }
    loader
        .btf(None)
        .verifier_log_level(if verbose { VerifierLogLevel::DEBUG } else { VerifierLogLevel::DISABLE })
        .override_global("SETTINGS", &global, true)
        .override_global(aya_log::LEVEL, &log_level, true)
        .map_max_entries("EVENTS", ring_bytes.max(1 << settings.page_bits))
        .map_max_entries("HISTORY", (settings.history * processors() as u32).max(1))
        .load(bytes)
        .map_err(|error| {
            let remedy = "lasthop needs Linux 5.10 or newer, and the bpf call: in a container, run it privileged";
            anyhow!("cannot create the probes' maps: {:#}; {remedy}", anyhow::Error::from(error))
        })
}

/// Makes aya's loader without letting it read the kernel's BTF.
///
/// In aya 0.14, `EbpfLoader::new` always reads and parses `/sys/kernel/btf/vmlinux`, before `.btf(None)` can discard
/// the result, and there is no other constructor. That costs about 20 MB, which would double a trace's peak memory.
/// The probes have no use for it: they get their offsets as settings.
///
/// aya treats a missing file as no BTF. So the loader is made on a short-lived thread, which unshares its root folder
/// and changes it to one in which that path does not exist. No other thread is affected. If either call fails, as
/// without `CAP_SYS_CHROOT`, the loader still works and only the memory is spent.
fn loader<'a>() -> Result<EbpfLoader<'a>> {
    let without_btf = || {
        // SAFETY: only the root and working folders are unshared, not the table of descriptors.
        #[allow(unsafe_code)]
        let apart = unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS) }.is_ok();
        if apart {
            let _ = rustix::process::chroot("/sys/kernel/btf");
        }
        EbpfLoader::new()
    };
    std::thread::scope(|scope| std::thread::Builder::new().spawn_scoped(scope, without_btf).ok()?.join().ok())
        .context("cannot start a thread; is the limit of processes reached?")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn calls(bytes: &[u8]) -> Vec<(u8, u32)> {
        let object = aya_obj::Object::parse(bytes).unwrap();
        let code = object.programs.values().flat_map(|it| &object.functions[&it.function_key()].instructions);
        code.filter(|instruction| instruction.code == 0x85)
            .map(|instruction| (instruction.src_reg(), instruction.imm.cast_unsigned()))
            .collect()
    }

    /// With such a call in the program, the verifier of 5.10 reaches its limit in the packet parser.
    #[test]
    fn no_program_calls_a_function_of_its_own() {
        assert!([PLAIN, DIRECT].iter().flat_map(|bytes| calls(&unpacked(bytes).unwrap())).all(|call| call.0 == 0));
    }

    #[test]
    fn every_cast_gets_the_kernels_id() {
        let casts = calls(&unpacked(DIRECT).unwrap()).iter().filter(|call| call.1 == CAST_CALL).count();
        assert!(casts > 0 && !calls(&unpacked(PLAIN).unwrap()).contains(&(0, CAST_CALL)));
        assert_eq!(
            calls(&bytes(Some(Cast { function: 77_777, bytes: 1 })).unwrap())
                .iter()
                .filter(|&&call| call == (2, 77_777))
                .count(),
            casts
        );
    }
}
