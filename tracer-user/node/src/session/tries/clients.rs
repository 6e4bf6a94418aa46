//! The threads that make the tries. The probes follow the first, and so each that it starts.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use lasthop_model::{Attempted, SocketId};
use rustix::net::sockopt;

use crate::capture::Adopter;
use crate::client::{self, Attempt, Target};
use crate::inventory::Source;

pub struct Order {
    pub number: u32,
    pub target: Target,
    pub source: Option<Source>,
    pub cancel: Arc<AtomicBool>,
    /// Close the connection by a reset.
    pub abort: bool,
}

/// What a try's thread tells the session, with the try's number.
pub enum News {
    /// It is about to send from this socket.
    Socket(SocketId),
    /// The target's address is known, so the next socket is that of the connection.
    Resolved,
    /// The socket stays open for as long as the attempt is held.
    Attempted(Attempt, Attempted),
    Failed(String),
}

pub struct Clients {
    pub orders: mpsc::Sender<Order>,
    pub news: mpsc::Receiver<(u32, News)>,
}

/// The threads end once [`Clients`] is dropped, and each try has been cancelled or has run into `timeout`.
pub fn start(adopter: Adopter, timeout: Duration) -> Result<Clients> {
    let ((orders, ordered), (tell, news), (report, adopted)) =
        (mpsc::channel::<Order>(), mpsc::channel(), mpsc::channel());
    thread::Builder::new().spawn(move || {
        let _ = report.send(adopter.adopt_this_thread());
        for order in ordered {
            let (number, own) = (order.number, tell.clone());
            let run = move || {
                let tell = move |news: News| drop(own.send((number, news)));
                let result = make(order, timeout, tell.clone());
                tell(result.unwrap_or_else(|error| News::Failed(format!("{error:#}"))));
            };
            if let Err(error) = thread::Builder::new().spawn(run) {
                let _ = tell.send((number, News::Failed(format!("cannot start a thread: {error}; lower --rate"))));
            }
        }
    })?;
    adopted.recv()?.map(|()| Clients { orders, news })
}

fn make(order: Order, timeout: Duration, tell: impl Fn(News) + Clone + 'static) -> Result<News> {
    if let Some(source) = &order.source {
        source.netns.join().context("cannot enter the source's network namespace")?;
    }
    let of_socket = tell.clone();
    client::observe_sockets(move |socket| of_socket(News::Socket(socket)));
    let address =
        client::resolve(&order.target, order.source.as_ref().and_then(|source| source.etc.as_deref()), timeout)?;
    tell(News::Resolved);
    let (attempt, seen) = client::request(&order.target, address, timeout, &order.cancel);
    // An orderly close would leave each try in the node's conntrack table for two minutes, and a reset for ten seconds.
    if let Some(socket) = attempt.socket.as_ref().filter(|_| order.abort) {
        let _ = sockopt::set_socket_linger(socket, Some(Duration::ZERO));
    }
    Ok(News::Attempted(attempt, seen))
}
