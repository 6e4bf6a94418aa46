//! `--kernel-btf`, and kernels that lasthop cannot use: each gets one line, with the cause and the remedy.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tests::lab::{Finished, Lab};
use tests::tracer;

use crate::group;
use crate::harness::Test;

const TRACE: &str = "trace 10.42.2.10:8080 --from client";
pub const OWN_BTF: &str = "/sys/kernel/btf/vmlinux";

pub fn all() -> Vec<Test> {
    let here = group!("btf": raw_or_elf_is_taken, any_other_file_is_refused, the_kernels_own_is_missing_or_unfit);
    let locked = group!("verifier": lockdown_is_one_message).map(Test::last_in_guest);
    here.map(Test::native_only).into_iter().chain(locked).collect()
}

fn refused(end: &Finished, cause: &str, remedy: &str) -> Result<()> {
    let said = end.stderr.contains(cause) && end.stderr.contains(remedy) && end.stderr.lines().count() == 1;
    ensure!(said && end.status == Some(2) && end.stdout.is_empty(), "expected {cause:?} and {remedy:?}: {end:#?}");
    Ok(())
}

/// Where a name starts among the strings of BTF.
pub fn place(btf: &[u8], name: &str) -> Result<usize> {
    let wanted = format!("\0{name}\0");
    Ok(btf.windows(wanted.len()).position(|bytes| bytes == wanted.as_bytes()).context("no such name")? + 1)
}

/// With two names exchanged, every field is still there, but not where this kernel has it.
fn another_kernels(own: &[u8]) -> Result<Vec<u8>> {
    with_names_exchanged(own, "sk_socket", "sk_filter")
}

/// The two names must be of one length.
pub fn with_names_exchanged(own: &[u8], name: &str, other_name: &str) -> Result<Vec<u8>> {
    let (mut other, one, another) = (own.to_vec(), place(own, name)?, place(own, other_name)?);
    (0..name.len()).for_each(|index| other.swap(one + index, another + index));
    Ok(other)
}

/// As a kernel that is too old, it lacks a field that the probes need.
fn too_old(own: &[u8]) -> Result<Vec<u8>> {
    let mut old = own.to_vec();
    old[place(own, "sk_socket")?] = b'x';
    Ok(old)
}

/// The kind of its first type is one that does not exist.
fn damaged(own: &[u8]) -> Vec<u8> {
    let word = |index: usize| u32::from_ne_bytes([0, 1, 2, 3].map(|byte| own[4 * index + byte])) as usize;
    let mut damaged = own.to_vec();
    damaged[word(1) + word(2) + 7] = 0x1f;
    damaged
}

fn raw_or_elf_is_taken() -> Result<()> {
    let lab = Lab::new()?;
    fs::write(tracer::file("raw"), fs::read(OWN_BTF)?)?;
    lab.run("node-a", "objcopy --add-section .BTF=raw /bin/true vmlinux")?;
    // That is when the flag is needed.
    lab.run("node-a", "mount -t tmpfs empty /sys/kernel/btf")?;
    for file in ["raw", "vmlinux"] {
        let flow = lab.lasthop(&format!("{TRACE} --json --kernel-btf {file}"))?.only_flow()?;
        assert_eq!(flow["verdict"]["outcome"], "delivered", "{file}");
    }
    Ok(())
}

fn any_other_file_is_refused() -> Result<()> {
    let (lab, own, elf) = (Lab::new()?, fs::read(OWN_BTF)?, fs::read("/bin/true")?);
    let files: [(&[u8], _, _); 9] = [
        (&another_kernels(&own)?, "another kernel", "this very build"),
        (&too_old(&own)?, "has no sock.sk_socket", "5.10 or newer"),
        (&damaged(&own), "damaged", "own BTF"),
        (&own[..own.len() / 2], "cut short", "own BTF"),
        (&elf, "no .BTF section", "own BTF"),
        (&elf[..100], "damaged ELF", "own BTF"),
        (b"MZ\0\0", "boot image", "unpacked"),
        (b"text", "neither BTF", "own BTF"),
        (b"", "neither BTF", "own BTF"),
    ];
    for (bytes, cause, remedy) in files {
        fs::write(tracer::file("given"), bytes)?;
        refused(&lab.lasthop(&format!("{TRACE} --kernel-btf given"))?, cause, remedy)?;
    }
    refused(&lab.lasthop(&format!("{TRACE} --kernel-btf absent"))?, "No such file", "own BTF")?;
    refused(&lab.lasthop(&format!("{TRACE} --kernel-btf /sys"))?, "not a regular file", "own BTF")
}

fn the_kernels_own_is_missing_or_unfit() -> Result<()> {
    let (lab, own) = (Lab::new()?, fs::read(OWN_BTF)?);
    lab.run("node-a", "mount -t tmpfs empty /sys/kernel/btf")?;
    refused(&lab.lasthop(TRACE)?, "no BTF", "--kernel-btf")?;
    for (bytes, cause, remedy) in [(damaged(&own), "damaged", "--kernel-btf"), (too_old(&own)?, "has no", "5.10")] {
        fs::write(OWN_BTF, bytes)?;
        refused(&lab.lasthop(TRACE)?, cause, remedy)?;
    }
    Ok(())
}

/// Under lockdown, the verifier takes no program that reads the kernel's memory.
fn lockdown_is_one_message() -> Result<()> {
    let lab = Lab::new()?;
    lab.run("node-a", "mount -t securityfs security /sys/kernel/security")?;
    fs::write("/sys/kernel/security/lockdown", "confidentiality")?;
    refused(&lab.lasthop(TRACE)?, "the kernel refused probe", "--verbose")?;
    let log = lab.lasthop(&format!("{TRACE} --verbose"))?.stderr;
    ensure!(log.contains("the verifier's log") && log.contains("bpf_probe_read"), "{log}");

    let survey: Value = serde_json::from_str(&lab.lasthop("doctor --json")?.success()?)?;
    assert_eq!((&survey["can_trace"], &survey["lockdown"]), (&false.into(), &"confidentiality".into()));
    ensure!(survey["remedies"].to_string().contains("lockdown=integrity"), "{survey:#}");
    Ok(())
}
