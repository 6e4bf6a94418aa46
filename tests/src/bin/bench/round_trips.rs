//! The traffic that no tracer is asked about: one byte to a UDP Service and back, through DNAT and vxlan.

use std::net::UdpSocket;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tests::lab::{Lab, Proxy};

pub struct RoundTrips {
    pub lab: Lab,
    socket: UdpSocket,
}

impl RoundTrips {
    pub fn new() -> Result<Self> {
        let lab = Lab::new()?;
        lab.proxy(Proxy::Iptables)?;
        let server = lab.within("web", || UdpSocket::bind("0.0.0.0:5353"))?;
        // The lab's own UDP server looks for a DNS query, and its instructions would swell the baseline.
        std::thread::spawn(move || {
            let mut byte = [0];
            while server.recv_from(&mut byte).and_then(|(_, from)| server.send_to(&byte, from)).is_ok() {}
        });
        let socket = lab.within("client", || UdpSocket::bind("0.0.0.0:0"))?;
        socket.connect("10.43.0.10:53")?;
        socket.set_read_timeout(Some(Duration::from_secs(10)))?;
        Ok(Self { lab, socket })
    }

    /// The mean time of one, in the fastest of `batches` of `count`. Other work can only slow a batch.
    pub fn fastest(&self, batches: usize, count: u32) -> Result<Duration> {
        (0..batches).try_fold(Duration::MAX, |best, _| Ok(best.min(self.time(count)?)))
    }

    fn time(&self, count: u32) -> Result<Duration> {
        // The first may have to wait for ARP, and meets the nat rules.
        self.one()?;
        let start = Instant::now();
        (0..count).try_for_each(|_| self.one())?;
        Ok(start.elapsed() / count)
    }

    pub fn one(&self) -> Result<()> {
        let mut byte = [0];
        self.socket.send(&byte)?;
        self.socket.recv(&mut byte).map(drop).context("the Service does not answer")
    }
}

/// How much more than `bare` it is, in percent.
pub fn extra(bare: Duration, traced: Duration) -> f64 {
    100.0 * (traced.as_secs_f64() / bare.as_secs_f64() - 1.0)
}
