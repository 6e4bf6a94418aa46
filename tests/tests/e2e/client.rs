//! lasthop's own client, in the lab: echoes, TLS against OpenSSL, and a source's names.

use std::net::{IpAddr, TcpStream};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;
use lasthop::client::{self, Attempt, Ending, Target};
use tests::lab::{FOLDER, Lab};

use crate::harness::Test;

const LONG: Duration = Duration::from_secs(60);

pub fn tests() -> Vec<Test> {
    vec![Test::new("client::echoes", echoes), Test::new("client::tls", tls), Test::new("client::names", names)]
}

fn open(lab: &Lab, target: &str, timeout: Duration) -> Result<Attempt> {
    let target: Target = target.parse()?;
    let address = target.address().unwrap_or([10, 42, 2, 10].into());
    lab.within("client", || Ok(client::open(&target, address, timeout, &AtomicBool::new(false))))
}

fn echoes() -> Result<()> {
    let lab = Lab::new()?;
    // First with raw sockets, then with ping sockets.
    for groups in ["1 0", "0 0"] {
        lab.sysctl("client", "ipv4/ping_group_range", groups)?;
        assert_eq!(open(&lab, "icmp://10.42.2.10", LONG)?.ending, Ending::Answered);
        assert_eq!(open(&lab, "icmp://[::1]", LONG)?.ending, Ending::Answered);
        assert_eq!(open(&lab, "icmp://[2001:db8::1]", LONG)?.ending, Ending::Failed(libc::ENETUNREACH));
    }
    lab.sysctl("client", "ipv4/ping_group_range", "1 0")?;
    lab.sysctl("client", "ipv4/icmp_echo_ignore_all", "1")?;
    assert_eq!(open(&lab, "icmp://127.0.0.1", Duration::from_millis(200))?.ending, Ending::TimedOut);
    Ok(())
}

fn tls() -> Result<()> {
    let lab = Lab::new()?;
    lab.run("web", "openssl req -x509 -newkey ed25519 -nodes -subj /CN=web -keyout key -out cert")?;
    for (port, version) in [(4432, "-tls1_2"), (4433, "-tls1_3")] {
        let options = "-www -msg -key key -cert cert -key2 key -cert2 cert -servername web.shop";
        let mut server =
            lab.start("web", &format!("stdbuf -oL openssl s_server -accept {port} {version} {options}"))?;
        server.until("the server", |_| Ok(lab.within("web", || TcpStream::connect(("127.0.0.1", port))).is_ok()))?;

        assert_eq!(open(&lab, &format!("https://web.shop:{port}"), LONG)?.ending, Ending::Answered);
        let finished = |line: &str| line.starts_with("<<<") && line.ends_with(", Finished");
        server.until("the client's end of the handshake", |server| Ok(server.stdout()?.lines().any(finished)))?;
        assert!(server.stdout()?.contains("Hostname in TLS extension: \"web.shop\""));
    }
    Ok(())
}

fn names() -> Result<()> {
    let lab = Lab::new()?;
    lab.serve_udp("web", "0.0.0.0:53")?;
    assert_eq!(open(&lab, "udp://10.42.2.10:53", LONG)?.ending, Ending::Answered);
    assert_eq!(open(&lab, "udp://10.42.2.10:54", LONG)?.ending, Ending::Failed(libc::ECONNREFUSED));

    let etc = std::path::Path::new(FOLDER);
    std::fs::write(etc.join("resolv.conf"), "nameserver 10.42.2.10\nsearch other shop\noptions ndots:5\n")?;
    std::fs::write(etc.join("hosts"), "192.0.2.77 pinned\n")?;
    let resolve = |target: &str| -> Result<IpAddr> {
        let target = target.parse()?;
        lab.within("client", || Ok(client::resolve(&target, Some(etc), LONG)))?
    };
    assert_eq!(resolve("web:80")?.to_string(), "10.43.0.80");
    assert_eq!(resolve("http://Pinned/")?.to_string(), "192.0.2.77");
    assert!(resolve("nobody:80").unwrap_err().to_string().contains("has no address"));
    Ok(())
}
