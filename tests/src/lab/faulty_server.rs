//! Servers whose packets all arrive, and whose clients fail or wait all the same.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use rustix::net::sockopt;

use super::Lab;

const SHORT_BODY: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 3000\r\n\r\nok\n";
/// Longer than any test.
const FOR_EVER: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    NeverAccepts,
    NeverReads,
    NeverAnswers,
    Closes,
    Resets,
    Says503,
    /// It sends 3 of 3,000 bytes, and then nothing.
    Stalls,
    /// It sends 3 of 3,000 bytes, and closes.
    CutsTheBody,
    /// It answers well, after so many seconds.
    Takes(u64),
}

impl Lab {
    pub fn serve_with_fault(&self, namespace: &str, address: &str, fault: Fault) -> Result<()> {
        let listener = self.within(namespace, || TcpListener::bind(self.spell(address)))?;
        self.add_server(namespace, listener.try_clone()?.into(), move || {
            while fault != Fault::NeverAccepts
                && let Ok((stream, _)) = listener.accept()
            {
                thread::spawn(move || misbehave(stream, fault).ok());
            }
        });
        Ok(())
    }

    /// Starts a program that ends with the lab, and waits until it has bound this TCP or UDP port.
    pub fn daemon(&self, namespace: &str, line: &str, port: u16) -> Result<()> {
        let mut daemon = self.start(namespace, line)?;
        daemon.until("its port", |_| Ok(!self.run(namespace, &format!("ss -Hltun sport = :{port}"))?.is_empty()))?;
        self.keep(daemon);
        Ok(())
    }
}

fn misbehave(mut stream: TcpStream, fault: Fault) -> io::Result<()> {
    if fault != Fault::NeverReads {
        _ = stream.read(&mut [0; 4096])?;
    }
    match fault {
        Fault::Closes => return Ok(()),
        Fault::Resets => return Ok(sockopt::set_socket_linger(&stream, Some(Duration::ZERO))?),
        Fault::Says503 => return stream.write_all(b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n"),
        Fault::CutsTheBody => return stream.write_all(SHORT_BODY),
        Fault::Takes(seconds) => {
            thread::sleep(Duration::from_secs(seconds));
            return stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nok\n");
        }
        Fault::Stalls => stream.write_all(SHORT_BODY)?,
        Fault::NeverAccepts | Fault::NeverReads | Fault::NeverAnswers => {}
    }
    thread::sleep(FOR_EVER);
    Ok(())
}
