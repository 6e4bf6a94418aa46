//! The real binary's full-screen view, driven through tmux as a user would drive it.

use std::net::TcpStream;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use lasthop::tui::{self, App, Host, Look};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, kill_process};
use rustix::termios::{Action, tcflow};
use tests::lab::{Lab, Process};
use tests::{tracer, wait};

use crate::harness::{INSIDE, Test};

const TMUX: &str = "tmux -u -S tmux.socket -f /dev/null";
const DROP_WEB: &str = "FORWARD -p tcp --dport 8080 -m comment --comment \"no\x1b[2Jweb\" -j DROP";

pub fn tests() -> Vec<Test> {
    let tests =
        crate::group!("tui": show, trace_fix_and_trace_again, watch, signals, stalled_terminal, panic, no_terminal);
    tests.into_iter().chain(crate::group!("tui": top).map(Test::alone)).map(Test::native_only).collect()
}

/// A shell on node-a, in a window of 80 by 24.
struct Window<'a> {
    lab: &'a Lab,
    _server: Process,
}

impl<'a> Window<'a> {
    fn open(lab: &'a Lab) -> Result<Self> {
        std::os::unix::fs::symlink(tracer::binary()?, tracer::file("lasthop"))?;
        let mut server = lab.start("node-a", &format!("{TMUX} -D"))?;
        server.until("tmux", |_| Ok(tracer::file("tmux.socket").exists()))?;
        let window = Self { lab, _server: server };
        window.tmux("set-option -s set-clipboard on")?;
        window.tmux("new-session -d -x 80 -y 24 env LANG=C.UTF-8 PS1=ready: sh")?;
        window.shows("ready:")?;
        Ok(window)
    }

    fn tmux(&self, arguments: &str) -> Result<String> {
        self.lab.run("node-a", &format!("{TMUX} {arguments}"))
    }

    /// As tmux names them; any other word is typed.
    fn press(&self, keys: &str) -> Result<&Self> {
        self.tmux(&format!("send-keys {keys}")).map(|_| self)
    }

    fn lasthop(&self, arguments: &str) -> Result<&Self> {
        self.run(&format!("./lasthop {arguments}"))
    }

    /// The program's pid is left in the file `pid`.
    fn run(&self, command: &str) -> Result<&Self> {
        let script = format!("clear; stty -g >before; sh -c 'echo $$ >pid; exec {command}'; status=$?");
        fs::write(tracer::file("script"), format!("{script}; stty -g >after; echo status $status"))?;
        self.press("'sh script' Enter")
    }

    fn until(&self, what: &str, seen: impl Fn(&str) -> bool) -> Result<&Self> {
        let mut screen = String::new();
        let waited = wait::until(what, || {
            screen = self.tmux("capture-pane -p -J -S -")?;
            Ok(seen(&screen))
        });
        waited.with_context(|| format!("on this screen:\n{screen}")).map(|()| self)
    }

    fn shows(&self, text: &str) -> Result<&Self> {
        self.until(text, |screen| screen.contains(text))
    }

    fn selects(&self, text: &str) -> Result<&Self> {
        self.until(text, |screen| screen.lines().any(|line| line.starts_with('›') && line.contains(text)))
    }

    /// lasthop has ended, and left the terminal as it was.
    fn is_back(&self, status: u8) -> Result<&Self> {
        self.shows(&format!("status {status}"))?;
        ensure!(fs::read(tracer::file("before"))? == fs::read(tracer::file("after"))?, "the line settings changed");
        let modes = self.tmux("display-message -p '#{alternate_on} #{mouse_any_flag} #{cursor_flag}'")?;
        ensure!(modes.trim() == "0 0 1", "alternate screen, mouse and cursor are {modes}");
        Ok(self)
    }
}

fn broken_service() -> Result<Lab> {
    let lab = crate::cluster()?;
    lab.run("node-b", &format!("iptables-nft -A {DROP_WEB}"))?;
    Ok(lab)
}

fn show() -> Result<()> {
    let lab = broken_service()?;
    lab.lasthop("trace 10.43.0.80:80 --from client -w bad.hop")?.expect_status(1)?;
    let window = Window::open(&lab)?;
    window.lasthop("show --tui bad.hop")?.shows("[rule-drop]")?.selects("✗")?.shows("no\\x1b[2Jweb")?;
    window.press("y")?.shows("Sent to the clipboard")?;
    ensure!(window.tmux("show-buffer")?.starts_with("-A FORWARD -p tcp"));

    window.press("Home")?.selects("sent")?;
    window.press("/ 'nat PREROUTING' Enter")?.selects("▸ nat PREROUTING")?;
    window.press("Enter")?.selects("▾ nat PREROUTING")?.press("Down")?.selects("KUBE-SERVICES #")?;
    window.press("?")?.shows("previous packet")?.press("? v")?.selects("✗")?;

    window.tmux("resize-window -x 1 -y 1")?;
    window.press("Tab j Tab Tab")?.tmux("resize-window -x 160 -y 48")?;
    window.shows("Decided by")?.shows("This hop")?;

    window.press("w bad.hop Enter")?.shows("Not saved")?.press("w copy.hop Enter")?.shows("Saved")?;
    ensure!(lab.lasthop("show --json copy.hop")?.stdout == lab.lasthop("show --json bad.hop")?.stdout);
    window.press("q")?.is_back(1)?.shows("[rule-drop]")?;

    lab.run("node-b", &format!("iptables-nft -D {DROP_WEB}"))?;
    lab.lasthop("trace 10.43.0.80:80 --from client -w good.hop")?.success()?;
    window.lasthop("diff --tui good.hop bad.hop")?.shows("The paths part in node-b")?.selects("◄!►")?;
    window.press("C-c")?.is_back(1)?.shows("The paths part").map(drop)
}

fn trace_fix_and_trace_again() -> Result<()> {
    let lab = broken_service()?;
    let window = Window::open(&lab)?;
    window.lasthop("trace --tui -w first.hop --from client -- curl -sS -m 2 http://10.43.0.80/")?;
    window.shows("[rule-drop]")?.shows("r rerun")?.press("e Tab")?.shows("curl: (28)")?;

    lab.run("node-b", &format!("iptables-nft -D {DROP_WEB}"))?;
    window.press("r")?.shows("The paths part in node-b")?;
    window.press("w last.hop Enter")?.shows("Saved")?.press("q")?.is_back(0)?;
    lab.lasthop("check first.hop --expect cause=rule-drop")?.success()?;
    lab.lasthop("check last.hop --expect outcome=delivered")?.success().map(drop)
}

fn top() -> Result<()> {
    let lab = broken_service()?;
    let window = Window::open(&lab)?;
    window.lasthop("top port 20001")?.shows("q quit")?;
    let _stuck = lab.start("client", "curl -s --local-port 20001 10.43.0.80")?;
    window.selects("rule-drop")?.press("Enter")?.shows("filter FORWARD #1, DROP")?;
    window.press("q")?.shows("Enter path")?.press("q")?.is_back(1).map(drop)
}

fn connect(lab: &Lab, address: &str) -> Result<bool> {
    let address = address.parse()?;
    lab.within("client", || Ok(TcpStream::connect_timeout(&address, Duration::from_millis(1500)).is_ok()))
}

fn watch() -> Result<()> {
    let lab = broken_service()?;
    lab.serve("local", "0.0.0.0:4917")?;
    let window = Window::open(&lab)?;
    window.lasthop("watch --tui port 4917 or 4918")?.shows("Watching for flows")?;
    ensure!(connect(&lab, "10.42.1.11:4917")?);
    window.selects("delivered")?;
    ensure!(!connect(&lab, "10.42.1.11:4918")?);
    // The selection follows the worst flow until the user moves it.
    window.shows("1 of 2 flows failed")?.selects("no-listener")?.press("Up")?.selects("delivered")?;

    window.press("p")?.shows("PAUSED, 0 new")?;
    ensure!(connect(&lab, "10.42.1.11:4917")?);
    window.shows("PAUSED, 1 new")?.shows("Flows 1 of 2")?.press("p")?.shows("Flows 1 of 3")?;
    window.press("x")?.shows("losses only")?.selects("no-listener")?;

    // What is saved during a watch goes on growing until it ends.
    window.press("w watch.hop Enter")?.shows("watch.hop")?;
    ensure!(connect(&lab, "10.42.1.11:4917")?);
    window.press("x")?.shows("2 of 4")?.press("q")?.is_back(1)?.shows("4 flows: 3 delivered, 1 rejected")?;
    let replayed = lab.lasthop("show --json watch.hop")?;
    ensure!(replayed.flows()?.len() == 4 && replayed.stderr.is_empty(), "{replayed:?}");
    Ok(())
}

fn signals() -> Result<()> {
    let lab = Lab::new()?;
    let window = Window::open(&lab)?;
    for signal in [Signal::TERM, Signal::HUP] {
        window.lasthop("watch --tui -w kept.hop port 4919")?.shows("Watching for flows")?;
        let pid = Pid::from_raw(fs::read_to_string(tracer::file("pid"))?.trim().parse()?).context("a pid")?;
        kill_process(pid, signal)?;
        window.is_back(0)?;
        ensure!(lab.lasthop("show kept.hop")?.stderr.is_empty(), "the recording is not whole");
    }

    // The terminal itself goes, as when an SSH connection breaks.
    window.lasthop("watch --tui -w hung-up.hop port 4919")?.shows("Watching for flows")?.tmux("kill-session")?;
    wait::until("a whole recording", || Ok(lab.lasthop("show hung-up.hop")?.stderr.is_empty()))
}

fn stalled_terminal() -> Result<()> {
    const FLOWS: usize = 30;
    let lab = Lab::new()?;
    lab.serve("local", "0.0.0.0:4920")?;
    let window = Window::open(&lab)?;
    window.lasthop(&format!("watch --tui -c {FLOWS} -w all.hop port 4920"))?.shows("Watching for flows")?;
    let terminal = window.tmux("display-message -p '#{pane_tty}'")?;
    let terminal = rustix::fs::open(terminal.trim(), OFlags::RDWR | OFlags::NOCTTY, Mode::empty())?;
    tcflow(&terminal, Action::OOff)?;
    window.press("? ?")?;
    // In small bursts, so that the probes' buffer holds them however busy this machine is.
    for flows in 1..=FLOWS {
        ensure!(connect(&lab, "10.42.1.11:4920")?);
        if flows % 5 == 0 {
            let recorded = format!("{flows} flows: {flows} delivered");
            wait::until(&recorded, || Ok(lab.lasthop("show all.hop")?.stdout.contains(&recorded)))?;
        }
    }
    wait::until("a whole recording", || Ok(lab.lasthop("show all.hop")?.stderr.is_empty()))?;
    let replayed = lab.lasthop("show all.hop")?.success()?;
    ensure!(
        replayed.contains(&format!("{FLOWS} flows: {FLOWS} delivered")) && !replayed.contains("Warning"),
        "{replayed}"
    );
    window.shows("Watching for flows")?;

    tcflow(&terminal, Action::OOn)?;
    window.shows(&format!("1 of {FLOWS}"))?.press("q")?.is_back(0).map(drop)
}

/// No input is known to make lasthop panic, so this test runs itself in the window, with a host that does.
fn panic() -> Result<()> {
    struct Crash;

    impl Host for Crash {
        fn save(&mut self, _: &str) -> Result<String> {
            panic!("a staged crash")
        }

        fn rerun(&mut self) {}
    }

    if env::var_os("LASTHOP_CRASH").is_some() {
        return tui::run(App::new(Look::FULL), tui::channel().1, &mut Crash);
    }
    let lab = Lab::new()?;
    let window = Window::open(&lab)?;
    window.run(&format!("env LASTHOP_CRASH=1 {INSIDE}=tui::panic /proc/{}/exe", std::process::id()))?;
    window.shows("No flow was seen")?.press("w Enter")?.is_back(1)?.shows("a staged crash").map(drop)
}

fn no_terminal() -> Result<()> {
    let lab = Lab::new()?;
    for arguments in ["trace --tui 10.42.1.11:8080", "watch --tui", "show --tui a.hop", "diff --tui a.hop b.hop"] {
        let finished = lab.lasthop(arguments)?;
        ensure!(finished.status == Some(2) && finished.stderr.contains("--tui needs a terminal"), "{finished:?}");
    }
    Ok(())
}
