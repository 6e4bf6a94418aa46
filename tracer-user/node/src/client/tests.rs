//! The client against servers of the test's own, on loopback.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::thread;

use super::etc::ResolvConf;
use super::*;

const LONG: Duration = Duration::from_secs(30);
const SHORT: Duration = Duration::from_millis(100);

fn ending(target: &str, timeout: Duration, cancelled: bool) -> Ending {
    open(&target.parse().unwrap(), Ipv4Addr::LOCALHOST.into(), timeout, &AtomicBool::new(cancelled)).ending
}

/// The ending and the request, against a server that sends `response` and leaves the connection open.
fn served(path: &str, response: Vec<u8>, timeout: Duration) -> (Ending, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://web.test:{}{path}", listener.local_addr().unwrap().port());
    let server = thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let _ = stream.write_all(&response);
        let mut request = Vec::new();
        let _ = stream.read_to_end(&mut request);
        String::from_utf8(request).unwrap()
    });
    (ending(&url, timeout, false), server.join().unwrap())
}

#[test]
fn a_handshake_is_answered_or_refused() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    assert_eq!(ending(&listener.local_addr().unwrap().to_string(), LONG, false), Ending::Answered);

    let bound = rustix::net::socket(rustix::net::AddressFamily::INET, SocketType::STREAM, None).unwrap();
    rustix::net::bind(&bound, &SocketAddr::from((Ipv4Addr::LOCALHOST, 0))).unwrap();
    let closed = TcpListener::from(bound);
    assert_eq!(ending(&closed.local_addr().unwrap().to_string(), LONG, false), Ending::Failed(libc::ECONNREFUSED));
}

#[test]
fn a_url_is_answered_only_by_its_whole_response() {
    let response = [&b"HTTP/1.1 200 OK\r\nContent-Length: 300000\r\n\r\n"[..], &vec![0; 300_000]].concat();
    let (ending, request) = served("/big?x", response.clone(), LONG);
    assert_eq!(ending, Ending::Answered);
    assert!(request.starts_with("GET /big?x HTTP/1.1\r\nHost: web.test:"), "{request}");
    assert_eq!(served("/", response[..200_000].to_vec(), SHORT).0, Ending::TimedOut);
}

#[test]
fn a_datagram_waits_for_its_answer() {
    let server = UdpSocket::bind("127.0.0.1:0").unwrap();
    let target = format!("udp://{}", server.local_addr().unwrap());
    thread::scope(|scope| {
        scope.spawn(|| server.send_to(b"", server.recv_from(&mut [0; 64]).unwrap().1));
        assert_eq!(ending(&target, LONG, false), Ending::Answered);
    });
    assert_eq!(ending(&target, SHORT, false), Ending::TimedOut);
    assert_eq!(ending(&target, LONG, true), Ending::Cancelled);
}

/// Knows `web.b.test`, as an alias of a name with an address.
fn nameserver() -> SocketAddr {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    thread::spawn(move || {
        let mut buffer = [0; 512];
        while let Ok((length, client)) = socket.recv_from(&mut buffer) {
            let mut message = buffer[..length].to_vec();
            (message[2], message[3]) = (0x81, 0x83);
            if message[12..].starts_with(b"\x03web\x01b\x04test\0") {
                (message[3], message[7]) = (0x80, 2);
                message.extend(b"\xc0\x0c\0\x05\0\x01\0\0\0\x05\0\x03\x01x\0");
                message.extend(b"\x01x\0\0\x01\0\x01\0\0\0\x05\0\x04\xc0\x00\x02\x07");
            }
            socket.send_to(&message, client).unwrap();
        }
    });
    address
}

#[test]
fn names_are_searched_past_a_silent_server() {
    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    let search = vec!["a.test".into(), "b.test".into()];
    let mut conf =
        ResolvConf { servers: vec![silent.local_addr().unwrap()], search, ndots: 5, timeout: SHORT * 10, attempts: 2 };
    let error = resolver::by_dns("web", &conf, SHORT).unwrap_err().to_string();
    assert!(error.contains("does not answer") && error.contains("tracing udp://127.0.0.1:"), "{error}");

    conf.servers.push(nameserver());
    assert_eq!(resolver::by_dns("web", &conf, LONG).unwrap(), Ipv4Addr::new(192, 0, 2, 7));
    conf.servers.remove(0);
    let error = resolver::by_dns("wbe", &conf, LONG).unwrap_err().to_string();
    assert!(error.contains(r#"["wbe.a.test", "wbe.b.test", "wbe"]"#), "{error}");
}
