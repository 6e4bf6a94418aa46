//! `cargo xtask bench`: what a healthy trace costs from start to exit, beside curl alone in the same lab.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{io, mem};

use anyhow::{Result, ensure};
use tests::lab::{Lab, Process, Proxy};

const RUNS: usize = 9;

/// A row's name, what it adds to the cluster, and its target.
type Row = (&'static str, fn(&Lab) -> Result<()>, &'static str);

const ROWS: [Row; 4] = [
    ("a handshake", |_| Ok(()), "10.43.0.80:80"),
    ("a response of 300 kB", |_| Ok(()), "http://10.43.0.80/big"),
    ("a handshake through 3,000 rules", many_rules, "10.43.0.80:80"),
    ("a handshake beside 250 pods", many_pods, "10.43.0.80:80"),
];

fn main() -> Result<()> {
    println!("From start to exit: the median time of {RUNS} runs, and the largest peak of resident memory.\n");
    println!("| {:32} | {:>17} | {:>17} |", "Healthy", "lasthop trace", "curl alone");
    println!("|{:-<34}|{:->19}|{:->19}|", "", ":", ":");
    for (name, prepare, target) in ROWS {
        let lab = Lab::new()?;
        lab.proxy(Proxy::Iptables)?;
        prepare(&lab)?;
        let traced = cost(&lab, "node-a", lab.lasthop_command(&format!("trace {target} --from client"))?)?;
        let mut curl = Process::command("curl");
        curl.args(["--silent", target]);
        println!("| {name:32} | {traced} | {} |", cost(&lab, "client", curl)?);
    }

    let lab = Lab::new()?;
    let lasthop = lab.attached("node-a", "trace", "-- sleep 60")?;
    let locked: u64 = lasthop.descriptor_numbers("memlock")?.iter().sum();
    println!("\nBesides, the kernel holds {:.1} MB for lasthop's maps and programs.", locked as f64 / 1e6);
    Ok(())
}

fn many_rules(lab: &Lab) -> Result<()> {
    let rules: String = (0..3000).map(|n| format!("-A FORWARD -d 198.19.{}.{} -j DROP\n", n / 256, n % 256)).collect();
    lab.feed("node-b", "iptables-nft-restore", &format!("*filter\n{rules}COMMIT\n")).map(drop)
}

fn many_pods(lab: &Lab) -> Result<()> {
    (0..125).try_for_each(|n| {
        lab.pod(&format!("near{n}"), "node-a", &format!("10.42.1.{}", 100 + n))?;
        lab.pod(&format!("far{n}"), "node-b", &format!("10.42.2.{}", 100 + n))
    })
}

fn cost(lab: &Lab, namespace: &str, mut command: Command) -> Result<String> {
    command.stdin(Stdio::null()).stdout(Stdio::null());
    let mut runs = (0..RUNS).map(|_| run_once(lab, namespace, &mut command)).collect::<Result<Vec<_>>>()?;
    runs.sort();
    let peak = runs.iter().map(|&(_, bytes)| bytes).max().unwrap_or_default();
    Ok(format!("{:4} ms, {:5.1} MB", runs[RUNS / 2].0.as_millis(), peak as f64 / 1e6))
}

/// The time, and the peak of resident bytes.
#[allow(unsafe_code)]
fn run_once(lab: &Lab, namespace: &str, command: &mut Command) -> Result<(Duration, i64)> {
    let start = Instant::now();
    let pid = lab.within(namespace, || command.spawn())?.id() as i32;
    let mut status = 0;
    // SAFETY: `rusage` is plain numbers, and both pointers are to live values of the right types.
    let (waited, usage) = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        (libc::wait4(pid, &mut status, 0, &mut usage), usage)
    };
    ensure!(waited == pid, io::Error::last_os_error());
    ensure!(status == 0, "{command:?} failed");
    Ok((start.elapsed(), usage.ru_maxrss * 1024))
}
