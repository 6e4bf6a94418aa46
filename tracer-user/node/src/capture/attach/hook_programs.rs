//! Without kprobes: a program at each end of each netfilter hook, and a trace table where there are rules.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use super::attaching::{Attaching, UNSAFE_TRACING};
use super::budget::Budget;
use crate::capture::nft_trace::TraceStream;
use crate::capture::programs::Link;
use crate::capture::trace_table;
use crate::inventory::has_nfqueue;
use crate::inventory::netns::Netns;
use crate::kernel::bpf::link_to_hook;
use lasthop_model::{Family, Record};

const HOOKS: u8 = 5;
/// A hook takes one program at each priority, so this many tracers can run at once.
const PRIORITIES: i32 = 64;

pub fn attach(work: &mut Attaching<'_>, budget: &mut Budget) {
    work.blind(
        "no kprobes: legacy iptables rules are inferred, and bridge and netdev nftables rules may be missed".into(),
    );
    if Path::new("/sys/module/ip_vs").exists() {
        work.blind("no kprobes: IPVS shows only as a change of address".into());
    }
    work.annotator.hooked = Some(Default::default());
    let programs = match work.programs.load_netfilter() {
        Ok(programs) => programs,
        Err(error) => return work.blind(format!("netfilter hooks and rules: hook programs need Linux 6.4: {error:#}")),
    };
    work.names.push("netfilter hooks".into());
    let table = trace_table::unique_name();
    let unsafe_tracing = work.annotator.layout.hazards.nft_tracing;
    let adds_tables = !work.options.read_only && !unsafe_tracing;
    let (mut matcher, mut tables) = (None, 0);
    let ids: Vec<_> = work.inventory.namespaces.each().map(|netns| netns.id()).collect();
    for id in ids.into_iter().filter(|id| !budget.without_hooks.contains(id)) {
        let Some(netns) = work.inventory.namespaces.get(id) else { continue };
        if has_nfqueue(&netns) && !work.options.despite_nfqueue {
            let name = work.inventory.namespaces.name(netns.id());
            work.blind(format!(
                "hooks and rules in {name}: it has an NFQUEUE, whose waiting packets would be dropped as lasthop \
                 leaves; --despite-nfqueue accepts that"
            ));
            continue;
        }
        let hold = |links: Vec<OwnedFd>| -> io::Result<Link> {
            let Some(bpffs) = &mut budget.bpffs else { return Ok(Box::new(links)) };
            Ok(Box::new(bpffs.pin(&links)?))
        };
        match netns.enter(|| link_all(&programs)).and_then(hold) {
            Ok(links) => work.pinning.entry(id).or_default().push(links),
            Err(error) => {
                log::debug!("no hook programs in namespace {}: {error}", netns.id().0);
                continue;
            }
        }
        work.annotator.hooked.get_or_insert_default().insert(netns.id());
        if !adds_tables || budget.without_table.contains(&id) || !work.inventory.rules.has_nft_tables(&netns) {
            continue;
        }
        match add_table(work, &netns, &table, &mut matcher) {
            Ok(()) => tables += 1,
            Err(error) => {
                let name = work.inventory.namespaces.name(netns.id());
                work.blind(format!("nftables rules in {name} are inferred: cannot add the trace table: {error:#}"));
            }
        }
    }
    if work.options.read_only {
        work.blind("--read-only without kprobes: nftables and iptables-nft rules are inferred".into());
    } else if unsafe_tracing {
        work.blind(UNSAFE_TRACING.into());
    } else if tables > 0 {
        let namespaces = if tables == 1 { "1 namespace".into() } else { format!("{tables} namespaces") };
        let added = format!("an nftables table in {namespaces}, which only set the trace flag on this flow's packets");
        work.annotator.records.push(Record::Added(added));
    }
}

fn add_table(work: &mut Attaching<'_>, netns: &Netns, name: &str, matcher: &mut Option<OwnedFd>) -> anyhow::Result<()> {
    let matcher = match matcher {
        Some(matcher) => matcher,
        None => matcher.insert(work.programs.load_match()?),
    };
    let stream = TraceStream::open(netns)?;
    let table = trace_table::flag_followed_packets(netns, name, matcher.as_fd())?;
    work.pinning.entry(netns.id()).or_default().push(Box::new(table));
    work.annotator.rules.add_stream(netns.id(), stream);
    Ok(())
}

fn link_all([first, last]: &[OwnedFd; 2]) -> io::Result<Vec<OwnedFd>> {
    let mut links = Vec::new();
    for family in [Family::Ip, Family::Ip6] {
        for hook in 0..HOOKS {
            // The kernel keeps the two extreme priorities for itself.
            links.push(link_at_a_free_priority(first, family, hook, |step| i32::MIN + step)?);
            links.push(link_at_a_free_priority(last, family, hook, |step| i32::MAX - step)?);
        }
    }
    Ok(links)
}

fn link_at_a_free_priority(program: &OwnedFd, family: Family, hook: u8, at: fn(i32) -> i32) -> io::Result<OwnedFd> {
    let mut tries = (1..=PRIORITIES).map(|step| link_to_hook(program.as_fd(), family.to_kernel(), hook, at(step)));
    let taken =
        |result: &io::Result<OwnedFd>| matches!(result, Err(error) if error.kind() == io::ErrorKind::ResourceBusy);
    tries.find(|result| !taken(result)).unwrap_or_else(|| Err(io::ErrorKind::ResourceBusy.into()))
}
