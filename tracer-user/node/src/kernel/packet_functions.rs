//! The kernel's functions that take a packet, from which `--probe` chooses.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::Path;

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;
use rustix::fs::{Mode, OFlags, openat};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};
use wildmatch::WildMatch;

use super::btf::Btf;
use super::layout::{BTF_FOLDER, read_kernel};

/// A kprobe is given only the arguments that are passed in the first five registers.
const IN_REGISTERS: u64 = 0b1_1111;

/// Each function that matches one of the globs, with a bit for every argument that is a packet.
pub fn matching(globs: &[String], kernel_btf: Option<&Path>) -> Result<BTreeMap<String, u64>> {
    let kernel = read_kernel(kernel_btf)?;
    let mut all = BTreeMap::new();
    let mut add = |btf: &Btf<'_>| {
        let functions = btf.functions_taking("sk_buff").map(|(name, arguments)| (name, arguments & IN_REGISTERS));
        all.extend(functions.filter(|found| found.1 != 0).map(|(name, arguments)| (name.to_owned(), arguments)));
    };
    add(&kernel);
    let modules = fs::read_dir(BTF_FOLDER).into_iter().flatten().flatten().filter(|file| file.file_name() != "vmlinux");
    modules.filter_map(|file| Btf::parse(fs::read(file.path()).ok()?, Some(&kernel)).ok()).for_each(|btf| add(&btf));

    let traceable = traceable().inspect_err(|error| log::debug!("cannot list the traceable functions: {error}")).ok();
    let mut chosen = BTreeMap::new();
    for glob in globs.iter().map(|glob| glob.trim()) {
        let pattern = WildMatch::new(glob);
        let matches: Vec<(&String, &u64)> = all.iter().filter(|(name, _)| pattern.matches(name)).collect();
        if matches.is_empty() && kernel.has_name(glob) {
            bail!("--probe {glob}: that takes no packet among its first five arguments; probe a function that does");
        } else if matches.is_empty() {
            bail!(
                "--probe {glob}: no function of this kernel or its loaded modules matches and takes a packet; try a glob such as 'ip_*'"
            );
        }
        // Of two functions with one name, BTF does not say which has the type.
        let mut usable = matches
            .into_iter()
            .filter(|(name, _)| traceable.as_ref().is_none_or(|all| all.get(*name) == Some(&1)))
            .peekable();
        if usable.peek().is_none() {
            bail!(
                "--probe {glob}: the kernel cannot trace that, since it is inlined, barred or one of several of that name"
            );
        }
        chosen.extend(usable.map(|(name, arguments)| (name.clone(), *arguments)));
    }
    Ok(chosen)
}

/// How many functions of each name the function tracer knows. Its file system is mounted nowhere for this.
fn traceable() -> io::Result<FxHashMap<String, u32>> {
    let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    let root = fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?;
    let list = openat(root, "available_filter_functions", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let mut counts = FxHashMap::default();
    for name in io::read_to_string(File::from(list))?.lines().filter_map(|line| line.split(' ').next()) {
        *counts.entry(name.to_owned()).or_default() += 1;
    }
    Ok(counts)
}
