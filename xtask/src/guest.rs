//! Runs one command as root in a QEMU guest, which sees this machine's files and has no way out.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::arch::Arch;
use crate::cable::{Cable, Plug};
use crate::kernel::Kernel;
use crate::{host, packages};

/// Where a guest sees the folder that it may write to.
pub const SHARED: &str = "/mnt/shared";
const LIMIT_SECONDS: &str = "1500";

/// What a Kubernetes node has loaded. The kernel asks for the others when it needs them.
const MODULES: &str =
    "virtio_net tun veth br_netfilter vxlan nf_conntrack nf_tables ip_tables ip6_tables ip_vs ip_vs_rr";

/// An emulated machine with two serial ports: one for the kernel's messages, and one for the command's output.
struct Board {
    options: &'static [&'static str],
    console: &'static str,
    output: &'static str,
}

impl Board {
    /// Plain processors spare QEMU what is slow to emulate, such as five-level page tables and pointer authentication.
    fn of(arch: Arch) -> Self {
        match arch {
            Arch::X86_64 => {
                // QEMU 7.2 can corrupt the flags after a `cmpxchg16b`, and the kernel then dies of a double fault.
                Self { options: &["-cpu", "qemu64,-cx16", "-serial", "stdio"], console: "ttyS0", output: "ttyS1" }
            }
            Arch::Arm64 => Self {
                options: &[
                    "-M",
                    "virt",
                    "-cpu",
                    "cortex-a72",
                    "-chardev",
                    "stdio,id=out",
                    "-device",
                    "pci-serial,chardev=out",
                ],
                console: "ttyAMA0",
                output: "ttyS0",
            },
        }
    }
}

pub struct Guest {
    exchange: TempDir,
    _dead_end: Cable,
    pub qemu: Command,
}

impl Guest {
    /// QEMU's standard output is the command's. Without a plug, the guest's card sends into a cable that is cut.
    pub fn new(kernel: &Kernel, plug: Option<&Plug>, shared: Option<&Path>, command: &[OsString]) -> Result<Self> {
        let exchange = host::scratch()?;
        fs::write(exchange.path().join("boot"), boot_script(kernel, shared.is_some(), command)?)?;

        let mut qemu = Command::new("timeout");
        qemu.args(["--foreground", LIMIT_SECONDS, &format!("qemu-system-{}", kernel.arch.name())]);
        qemu.args(["-nodefaults", "-no-reboot", "-display", "none"]);
        // Emulated, since nested KVM is rare and may hang. With a thread for each CPU, QEMU 7.2 now and then crashes
        // a kernel that patches its own code, as it does for every probe.
        qemu.args(["-accel", "tcg,thread=single", "-smp", "2", "-m", "2G"]);
        let board = Board::of(kernel.arch);
        qemu.arg("-serial").arg(format!("file:{}/console", exchange.path().display())).args(board.options);
        qemu.arg("-kernel").arg(kernel.folder.join("vmlinuz")).arg("-initrd").arg(kernel.folder.join("initrd"));
        // With programs at fixed addresses, QEMU translates each only once.
        let settings = "quiet panic=-1 mitigations=off norandmaps init_on_alloc=0";
        qemu.args(["-append", &format!("console={} {settings}", board.console)]);
        let mut share = |tag: &str, folder: &Path, options: &str| {
            qemu.arg("-virtfs")
                .arg(format!("local,security_model=none,mount_tag={tag},path={}{options}", option(folder)));
        };
        share("host", Path::new("/"), ",readonly=on,multidevs=remap");
        share("exchange", exchange.path(), "");
        shared.inspect(|folder| share("shared", folder, ""));
        let dead_end = Cable::lay(exchange.path().to_owned())?;
        let Plug { card, cable } = plug.unwrap_or(&dead_end.plugs[0]);
        let (card, cable) = (option(card), option(cable));
        qemu.args(["-device", "virtio-net-pci,netdev=card,romfile=", "-netdev"]);
        qemu.arg(format!("dgram,id=card,local.type=unix,local.path={card},remote.type=unix,remote.path={cable}"));
        qemu.stdin(Stdio::null());
        Ok(Self { exchange, _dead_end: dead_end, qemu })
    }

    /// Gives it one processor, whose clock counts instructions. Its kernel keeps the mitigations that a real node pays for.
    pub fn count_instructions(&mut self, arch: Arch) {
        let settings = format!("console={} quiet panic=-1", Board::of(arch).console);
        self.qemu.args(["-icount", "shift=0,sleep=off", "-smp", "1", "-append", &settings]);
        self.qemu.args((arch == Arch::X86_64).then_some(["-cpu", "max"]).into_iter().flatten());
    }

    /// After QEMU has ended: whether the command succeeded.
    pub fn result(&self) -> Result<()> {
        let read = |name| fs::read_to_string(self.exchange.path().join(name));
        let Ok(status) = read("status") else {
            bail!("the guest died before its command ended; its console:\n{}", read("console").unwrap_or_default());
        };
        ensure!(status.trim() == "0", "the guest's command ended with status {}", status.trim());
        Ok(())
    }
}

/// `env VARIABLES PROGRAM ARGUMENTS`
pub fn command(variables: &[(&str, &OsStr)], program: &Path, arguments: &[&str]) -> Vec<OsString> {
    let words = variables.iter().map(host::assignment).chain([program.into()]).chain(arguments.iter().map(Into::into));
    [OsString::from("env")].into_iter().chain(words).collect()
}

fn boot_script(kernel: &Kernel, shared: bool, command: &[OsString]) -> Result<String> {
    let command = quote(command.iter().map(OsString::as_os_str))?;
    let modprobe = quote(["/sbin/modprobe".as_ref(), "-d".as_ref(), kernel.folder.as_os_str()])?;
    let ovs = quote([packages::unpack("openvswitch-switch")?.as_os_str()])?;
    let output = Board::of(kernel.arch).output;
    let shared =
        if shared { format!("mkdir {SHARED}; mount -t 9p -o trans=virtio shared {SHARED}") } else { String::new() };
    Ok(format!(
        r#"set -e
export PATH=/usr/sbin:/usr/bin:/sbin:/bin LASTHOP_GUEST=1 LASTHOP_OVS={ovs}
mount() {{ busybox mount "$@"; }}
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev; mount -t tmpfs run /run
mount -t tracefs tracefs /sys/kernel/tracing; mount -t cgroup2 cgroup /sys/fs/cgroup
{shared}
cat >/run/modprobe <<'END'
#!/bin/sh
exec {modprobe} "$@"
END
chmod +x /run/modprobe; echo /run/modprobe >/proc/sys/kernel/modprobe
/run/modprobe -a {MODULES}
ip link set eth0 name card
mkdir /run/upper /run/work; mount -t overlay -o lowerdir=/tmp,upperdir=/run/upper,workdir=/run/work tmp /tmp
set +e
{{ {command}; echo $? >/mnt/status; }} </dev/null 2>&1 | cat >/dev/{output}
busybox poweroff -f
"#
    ))
}

fn quote<'a>(words: impl IntoIterator<Item = &'a OsStr>) -> Result<String> {
    let words: Option<Vec<_>> = words.into_iter().map(OsStr::to_str).collect();
    Ok(shlex::try_join(words.context("a path is not UTF-8")?)?)
}

/// A path as the value of a QEMU option.
fn option(path: &Path) -> String {
    path.display().to_string().replace(',', ",,")
}
