//! The events on their way from the ring buffer to the session.
//!
//! One short connection across two nodes makes about 200 kB of events, so at 1,000 connections a second the ring buffer
//! is half full, and sheds flows, if the session is busy or preempted for 10 ms. A larger ring would be resident all
//! the time, and twice over, as it is mapped twice. So under `watch` a thread moves the events into a queue, which
//! takes memory only while the session is behind.

use std::collections::VecDeque;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use aya::maps::{MapData, RingBuf};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

use super::event::{self, Event};

/// Events are moved, and handed on, in chunks of about this many bytes.
const CHUNK_BYTES: usize = 512 * size_of::<Event>();
/// The queue holds this many times as much as the ring buffer. Beyond that, the ring buffer fills up.
const QUEUE_TO_RING: usize = 8;
/// Emptied chunks are kept for reuse, up to this many.
const MAX_SPARE: usize = 16;
/// The thread sleeps this long after each turn, so that it is woken once for many events.
const PAUSE: Duration = Duration::from_millis(2);
/// The thread does little, but must not wait for a processor behind the very programs whose traffic it reads.
const NICENESS: i32 = -10;

#[derive(Default)]
struct Chunk {
    events: Vec<Event>,
    bytes: usize,
}

impl Chunk {
    fn is_full(&self) -> bool {
        self.bytes >= CHUNK_BYTES
    }
}

struct Buffers {
    ring: RingBuf<MapData>,
    /// Chunks of events that are older than all those in the ring, oldest first.
    queued: VecDeque<Chunk>,
    spare: Vec<Vec<Event>>,
}

impl Buffers {
    /// Moves a chunk of events from the ring to the queue. Returns whether the ring may hold more.
    fn move_chunk(&mut self) -> bool {
        if self.queued.back().is_none_or(Chunk::is_full) {
            self.queued.push_back(Chunk { events: self.spare.pop().unwrap_or_default(), bytes: 0 });
        }
        let Some(chunk) = self.queued.back_mut() else { return false };
        while !chunk.is_full() {
            let Some(bytes) = self.ring.next() else { return false };
            if let Some(event) = event::decode(&bytes) {
                chunk.events.push(event);
            }
            chunk.bytes += bytes.len().max(size_of::<Event>());
        }
        true
    }
}

fn lock(buffers: &Mutex<Buffers>) -> MutexGuard<'_, Buffers> {
    buffers.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct EventQueue {
    buffers: Arc<Mutex<Buffers>>,
    /// The ring buffer or, if there is a thread, the eventfd that it signals.
    readable: OwnedFd,
    /// The thread ends when this pipe is closed.
    thread: Option<(PipeWriter, JoinHandle<()>)>,
}

impl EventQueue {
    /// Events stay in the ring buffer until they are read.
    pub fn direct(ring: RingBuf<MapData>) -> io::Result<Self> {
        let readable = ring.as_fd().try_clone_to_owned()?;
        let buffers = Arc::new(Mutex::new(Buffers { ring, queued: VecDeque::new(), spare: Vec::new() }));
        Ok(Self { buffers, readable, thread: None })
    }

    /// A thread keeps emptying the ring buffer, which has this size.
    pub fn with_thread(ring: RingBuf<MapData>, ring_bytes: u32) -> io::Result<Self> {
        let mut queue = Self::direct(ring)?;
        let signal = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let (stop, keep_running) = io::pipe()?;
        let drain = Drain {
            buffers: queue.buffers.clone(),
            ring: std::mem::replace(&mut queue.readable, signal.try_clone()?),
            signal,
            stop,
            max_chunks: (QUEUE_TO_RING * ring_bytes as usize).div_ceil(CHUNK_BYTES),
        };
        queue.thread = Some((keep_running, thread::Builder::new().name("ring".into()).spawn(move || drain.run())?));
        Ok(queue)
    }

    /// Hands on the oldest events, up to about `limit`. Returns whether more may be waiting.
    pub fn read(&mut self, limit: usize, mut each: impl FnMut(&Event)) -> bool {
        if self.thread.is_some() {
            let _ = rustix::io::read(&self.readable, &mut [0; 8]);
        }
        for _ in 0..(limit * size_of::<Event>()).div_ceil(CHUNK_BYTES) {
            // The lock is not held while events are handed on, which may take long.
            let (mut events, more) = {
                let mut buffers = lock(&self.buffers);
                let more = buffers.queued.front().is_some_and(Chunk::is_full) || buffers.move_chunk();
                (buffers.queued.pop_front().unwrap_or_default().events, more)
            };
            events.iter().for_each(&mut each);
            events.clear();
            let spare = &mut lock(&self.buffers).spare;
            spare.extend((spare.len() < MAX_SPARE).then_some(events));
            if !more {
                return false;
            }
        }
        true
    }
}

impl AsFd for EventQueue {
    /// Readable when new events have come.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.readable.as_fd()
    }
}

impl Drop for EventQueue {
    fn drop(&mut self) {
        if let Some((keep_running, thread)) = self.thread.take() {
            drop(keep_running);
            let _ = thread.join();
        }
    }
}

/// The thread that empties the ring buffer.
struct Drain {
    buffers: Arc<Mutex<Buffers>>,
    ring: OwnedFd,
    signal: OwnedFd,
    stop: PipeReader,
    max_chunks: usize,
}

impl Drain {
    fn run(self) {
        // Without CAP_SYS_NICE this fails, and flows are shed a little sooner.
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
        loop {
            let mut watched = [PollFd::new(&self.ring, PollFlags::IN), PollFd::new(&self.stop, PollFlags::IN)];
            if poll(&mut watched, None).is_ok() && !watched[1].revents().is_empty() {
                return;
            }
            let was_empty = {
                let mut buffers = lock(&self.buffers);
                let was_empty = buffers.queued.is_empty();
                while buffers.queued.len() < self.max_chunks && buffers.move_chunk() {}
                was_empty
            };
            if was_empty {
                let _ = rustix::io::write(&self.signal, &1u64.to_ne_bytes());
            }
            thread::sleep(PAUSE);
        }
    }
}
