//! The real kube-proxy in IPVS mode. It runs in a guest, whose card leads to a control plane on this machine.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Result, ensure};
use tests::lab::{Disguise, Lab, Process};
use tests::scenario::Expect::*;
use tests::tracer::file;
use tests::wait;

use crate::control_plane::{ControlPlane, start_proxy};
use crate::services::patiently;
use crate::{refuses, trace};

/// The gateway of [`Lab::uplink`].
const GATEWAY: &str = "198.51.100.1";
const GATEWAY_MAC: &str = "02:42:00:00:ff:01";
const CREDENTIALS: [&str; 2] = ["ca.crt", "token.conf"];

/// This machine's half. It serves until its standard input ends.
pub fn serve_guest(shared: PathBuf) -> Result<()> {
    let lab = &Lab::empty("plane", Disguise::default())?;
    lab.add_namespaces(&["node-b"])?;
    let mut socat = Process::command("socat");
    socat.arg("TUN,tun-name=card,tun-type=tap,iff-no-pi");
    socat.arg(format!("UNIX-RECV:{},umask=0!!UNIX-SENDTO:{}", env::var("LASTHOP_CARD")?, env::var("LASTHOP_CABLE")?));
    let mut card = lab.spawn("node-b", socat, "")?;
    card.until("the tap device", |_| lab.has_device("node-b", "card"))?;
    lab.ip("node-b", &format!("link set lo up\nlink set card address {GATEWAY_MAC} up"))?;
    lab.ip("node-b", &format!("address add {GATEWAY}/24 dev card"))?;

    let plane = ControlPlane::start_at(lab, GATEWAY)?;
    plane.service("web", "10.43.0.80", "10.42.2.10")?;
    plane.service_on("dns", "10.43.0.10", "10.42.2.10", ("UDP", 53))?;
    for name in CREDENTIALS {
        fs::write(shared.join(name), fs::read(file(name))?)?;
    }
    fs::write(shared.join("ready"), "")?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}

pub fn with_real_proxy() -> Result<()> {
    let (lab, shared) = (&Lab::new()?, Path::new("/mnt/shared"));
    lab.uplink()?;
    lab.serve_udp("web", "0.0.0.0:8080")?;
    wait::until("the control plane", || Ok(shared.join("ready").exists()))?;
    for name in CREDENTIALS {
        fs::write(file(name), fs::read(shared.join(name))?)?;
    }
    let mut proxy = start_proxy(lab, "ipvs")?;
    // It writes its iptables rules after the virtual servers.
    proxy.until("the Service", |_| {
        let rules = lab.run("node-a", "iptables -S KUBE-IPVS-FILTER");
        Ok(rules.is_ok_and(|rules| rules.contains("REJECT")))
    })?;

    let healthy =
        [Outcome("delivered"), Backend("10.42.2.10:8080"), Hops("\"scheduler\":\"rr\""), Via("KUBE-SERVICES")];
    trace(lab, "10.43.0.80:80 --from client", &healthy)?;
    let ping = [Cause("not-a-service-port"), Says("tcp 80*IPVS mode*kube-proxy runs on this node")];
    let report = trace(lab, "icmp://10.43.0.80 --from client", &ping)?;
    ensure!(report["flows"][0]["verdict"]["deciding_rule"]["chain"] == "KUBE-IPVS-FILTER", "another rule is blamed");

    refuses(lab, "svc/shop/none", "the cluster's DNS at 10.43.0.10 gave no address")?;
    patiently(|| trace(lab, "svc/shop/web --from client", &healthy)).map(drop)
}
