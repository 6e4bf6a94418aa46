//! One GET, and its whole response.

use std::time::{Duration, Instant};

use lasthop_model::target::Target;
use lasthop_model::{Attempted, ClientEnding, Reply};

use super::ending::Ending;
use super::random::random;
use super::response::Response;
use super::socket::Stream;

/// Carries a random token, by which the request is known again when a proxy passes it on.
pub const TOKEN_HEADER: &str = "X-Lasthop-Token";

/// A body of which bytes came this lately has not stalled, though the time for it has run out.
const STILL_ARRIVING: Duration = Duration::from_millis(500);

pub fn get(stream: &mut impl Stream, target: &Target, seen: &mut Attempted) -> Result<(), Ending> {
    stream.send(request(target).as_bytes())?;
    let (sent, mut response, mut buffer) = (Instant::now(), Response::default(), vec![0; 64 * 1024]);
    let mut last_bytes = sent;
    let whole = loop {
        match stream.receive(&mut buffer) {
            Ok([]) => break Ok(response.lasts_until_close()),
            Ok(bytes) => {
                seen.first_byte.get_or_insert(sent.elapsed().as_nanos() as u64);
                last_bytes = Instant::now();
                if response.ends_with(bytes) {
                    break Ok(true);
                }
            }
            Err(ending) => break Err(ending),
        }
    };
    seen.reply = response.status.map(|status| Reply::Http { status });
    seen.partial_body = response.body_so_far().filter(|_| whole != Ok(true));
    let is_arriving = response.status.is_some() && last_bytes.elapsed() < STILL_ARRIVING.min(sent.elapsed() / 2);
    if whole == Err(Ending::TimedOut) && is_arriving {
        return Ok(());
    }
    seen.ending = match whole? {
        true if response.status.is_none() => ClientEnding::OtherProtocol,
        true => ClientEnding::Answered,
        false => ClientEnding::Closed,
    };
    Ok(())
}

/// A header that `-H` names takes the place of lasthop's own.
fn request(target: &Target) -> String {
    let given = &target.options().headers;
    let own = [
        ("Host", target.authority()),
        (TOKEN_HEADER, format!("{:016x}", u64::from_ne_bytes(random()))),
        ("User-Agent", concat!("lasthop/", env!("CARGO_PKG_VERSION")).into()),
        ("Accept", "*/*".into()),
        ("Connection", "close".into()),
    ];
    let own = own.iter().filter(|(name, _)| !given.iter().any(|header| header.name.eq_ignore_ascii_case(name)));
    let given = given.iter().filter_map(|header| Some((&*header.name, header.value.as_ref()?)));
    let lines =
        own.map(|(name, value)| (*name, value)).chain(given).map(|(name, value)| format!("{name}: {value}\r\n"));
    format!("GET {} HTTP/1.1\r\n{}\r\n", target.path(), lines.collect::<String>())
}
