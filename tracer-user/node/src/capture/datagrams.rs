//! Receives many small datagrams with one system call.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::{io, mem, ptr};

/// How many datagrams one call receives at most.
const BATCH: usize = 32;
/// A longer datagram is truncated. The longest nftables trace message, with three names of 255 bytes, is shorter.
const LONGEST: usize = 2048;

#[derive(Debug)]
pub struct Datagrams {
    buffer: Vec<u8>,
    lengths: Vec<usize>,
}

impl Default for Datagrams {
    fn default() -> Self {
        Self { buffer: vec![0; BATCH * LONGEST], lengths: Vec::new() }
    }
}

impl Datagrams {
    /// Replaces the datagrams that it holds by those that wait in the socket. Fails with `WouldBlock` if none does.
    #[allow(unsafe_code)]
    pub fn receive(&mut self, socket: BorrowedFd<'_>) -> io::Result<()> {
        self.lengths.clear();
        let start = self.buffer.as_mut_ptr();
        let mut slots: [libc::iovec; BATCH] = std::array::from_fn(|index| libc::iovec {
            iov_base: start.wrapping_add(index * LONGEST).cast(),
            iov_len: LONGEST,
        });
        // SAFETY: `mmsghdr` is integers and pointers, for which zero is a valid value.
        let mut headers: [libc::mmsghdr; BATCH] = unsafe { mem::zeroed() };
        for (header, slot) in headers.iter_mut().zip(&mut slots) {
            (header.msg_hdr.msg_iov, header.msg_hdr.msg_iovlen) = (slot, 1);
        }
        // SAFETY: there are `BATCH` headers. Each points to one slot, and that to its own part of the buffer.
        let count = unsafe {
            libc::recvmmsg(
                socket.as_raw_fd(),
                headers.as_mut_ptr(),
                BATCH as _,
                libc::MSG_DONTWAIT as _,
                ptr::null_mut(),
            )
        };
        let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
        self.lengths.extend(headers[..count].iter().map(|header| header.msg_len as usize));
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.buffer.chunks(LONGEST).zip(&self.lengths).map(|(slot, &length)| &slot[..length])
    }
}
