//! Real proxies and resolvers in the pod `local`, and other clients to keep them busy.
//!
//! `cargo xtask` unpacks the programs, and names them in the variables that are read here.

use std::io::{self, Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result};

use super::{FOLDER, Lab};

/// The backend of the other clients' requests. No test's own request goes there.
pub const OTHERS_BACKEND: &str = "10.42.2.10:9090";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Daemon {
    /// On ports 80 and 443. It opens a connection for each request, or else keeps a pool of them.
    Nginx {
        pooled: bool,
    },
    /// On port 80, with a pool.
    Haproxy,
    /// On port 53.
    Dnsmasq,
    Coredns,
}

impl Daemon {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nginx { .. } => "nginx",
            Self::Haproxy => "haproxy",
            Self::Dnsmasq => "dnsmasq",
            Self::Coredns => "coredns",
        }
    }

    /// Its arguments, its file of settings, and its port. A proxy sends `/others` to [`OTHERS_BACKEND`], `/shared` and all
    /// else to `web`; a resolver forwards to `web`.
    fn settings(self) -> (&'static str, String, u16) {
        match self {
            Self::Nginx { pooled } => {
                let pool = if pooled { "keepalive 8;" } else { "" };
                let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
                    .map(|kind| format!("{kind}_temp_path {kind};"));
                let text = format!(
                    "daemon off; master_process off; pid pid; events {{}}
                     http {{ access_log off; {} proxy_connect_timeout 2s; proxy_http_version 1.1; proxy_set_header Connection '';
                       upstream web {{ server 10.42.2.10:8080 max_fails=0; {pool} }}
                       upstream others {{ server {OTHERS_BACKEND} max_fails=0; {pool} }}
                       server {{ listen 80; listen 443 ssl; ssl_protocols TLSv1.3; ssl_certificate cert; ssl_certificate_key key;
                         keepalive_requests 1000000;
                         location / {{ proxy_pass http://web; }} location /others {{ proxy_pass http://others; }} }} }}",
                    temporary.concat()
                );
                ("-e stderr -p /run/lab -c settings", text, 80)
            }
            Self::Haproxy => {
                let text = format!(
                    "defaults\n mode http\n timeout connect 2s\n timeout client 1m\n timeout server 1m\n retries 0\n http-reuse always
                     frontend front\n bind :80\n use_backend others if {{ path /others }}\n default_backend web
                     backend web\n server web 10.42.2.10:8080\nbackend others\n server others {OTHERS_BACKEND}\n"
                );
                ("-db -n 500 -f settings", text, 80)
            }
            Self::Dnsmasq => ("-d -C settings", "no-resolv\nno-hosts\ncache-size=0\nserver=10.42.2.10\n".into(), 53),
            Self::Coredns => ("-conf settings", ".:53 {\n forward . 10.42.2.10\n}\n".into(), 53),
        }
    }
}

/// Counts the requests that the other clients have had answered.
#[derive(Clone, Default)]
pub struct OtherClients(Arc<AtomicU64>);

impl OtherClients {
    pub fn answered(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

impl Lab {
    /// Writes a self-signed certificate and its key to the files `cert` and `key`.
    pub fn make_certificate(&self) -> Result<()> {
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key";
        self.run("web", &format!("openssl req -x509 {key} -subj /CN=web -addext subjectAltName=DNS:web.shop -out cert"))
            .map(drop)
    }

    pub fn start_daemon(&self, daemon: Daemon) -> Result<()> {
        let variable = format!("LASTHOP_{}", daemon.name().to_uppercase());
        let program = env::var(&variable).with_context(|| format!("{variable} is not set; use `cargo xtask`"))?;
        let (arguments, settings, port) = daemon.settings();
        self.make_certificate()?;
        fs::write(format!("{FOLDER}/settings"), settings)?;
        self.daemon("local", &format!("{} {arguments}", shlex::try_quote(&program)?), port)
    }

    /// Requests this path from the proxy about so many times a second, until the lab ends. The proxy may fail them.
    pub fn keep_requesting(&self, path: &'static str, per_second: u32) -> Result<OtherClients> {
        const CONNECTIONS: u32 = 4;
        let others = OtherClients::default();
        for _ in 0..CONNECTIONS {
            let mut kept: Option<TcpStream> = None;
            self.keep_up_a_rate(per_second / CONNECTIONS, &others, move || {
                let mut stream = kept.take().map_or_else(|| TcpStream::connect("10.42.1.11:80"), Ok)?;
                stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: others\r\n\r\n").as_bytes())?;
                let mut response = [0; 4096];
                let length = stream.read(&mut response)?;
                kept = response[..length].ends_with(b"ok\n").then_some(stream);
                Ok(())
            })?;
        }
        Ok(others)
    }

    /// Asks the resolver for a new name about so many times a second, until the lab ends.
    pub fn keep_asking(&self, per_second: u32) -> Result<OtherClients> {
        let (others, socket) = (OtherClients::default(), self.within("client", || UdpSocket::bind("0.0.0.0:0"))?);
        socket.set_read_timeout(Some(Duration::from_millis(20)))?;
        self.keep_up_a_rate(per_second, &others, move || {
            let name = format!("\x0eother-{:08x}\0", fastrand::u32(..));
            let query =
                [&fastrand::u16(..).to_be_bytes()[..], &[1, 0, 0, 1, 0, 0, 0, 0, 0, 0], name.as_bytes(), &[0, 1, 0, 1]];
            socket.send_to(&query.concat(), "10.42.1.11:53")?;
            socket.recv(&mut [0; 512]).map(drop)
        })?;
        Ok(others)
    }

    fn keep_up_a_rate(
        &self,
        per_second: u32,
        others: &OtherClients,
        mut request: impl FnMut() -> io::Result<()> + Send + 'static,
    ) -> Result<()> {
        /// A client that has fallen behind catches up by this many at a time.
        const BURST: usize = 16;
        let (began, mut sent, others) = (Instant::now(), 0, others.clone());
        self.keep_doing("client", move || {
            for _ in (sent..(began.elapsed().as_secs_f64() * f64::from(per_second)) as u64).take(BURST) {
                sent += 1;
                others.0.fetch_add(request().is_ok().into(), Ordering::Relaxed);
            }
        })
    }
}
