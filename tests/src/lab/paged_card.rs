//! A tap device that receives as gVNIC does: through NAPI, in lists, and with the headers left in a page.

use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::os::fd::AsRawFd;

use anyhow::Result;

use super::Lab;

const NAME: &[u8] = b"paged";
/// To the device's address, from a stranger's, and of the type IPv4.
const ETHERNET: [u8; 14] = [2, 0x42, 0, 0, 0xfe, 2, 2, 0x42, 0, 0, 0xfe, 1, 8, 0];

pub struct PagedCard(File);

impl PagedCard {
    /// Has the device receive a UDP datagram from port 4000 of 198.51.100.1, for this port of 198.51.100.2.
    pub fn receive_datagram(&mut self, port: u16, data: &[u8]) -> io::Result<()> {
        let length = 8 + data.len() as u16;
        let mut ip = [0x4500, 20 + length, 1, 0, 0x4011, 0, 0xc633, 0x6401, 0xc633, 0x6402];
        let sum: u32 = ip.iter().copied().map(u32::from).sum();
        ip[5] = !((sum % 0xffff) as u16);
        let words = ip.into_iter().chain([4000, port, length, 0]);
        let packet: Vec<u8> = words.flat_map(u16::to_be_bytes).chain(data.iter().copied()).collect();
        // The first slice becomes the linear part, and the second a page.
        self.0.write_vectored(&[IoSlice::new(&ETHERNET), IoSlice::new(&packet)]).map(drop)
    }
}

impl Lab {
    /// Adds the device `paged`, with the address 198.51.100.2. Its GRO is off, which would pull the headers in.
    pub fn paged_card(&self, namespace: &str) -> Result<PagedCard> {
        let card = self.within(namespace, open)?;
        self.run(namespace, "ethtool -K paged gro off")?;
        self.ip(namespace, "address add 198.51.100.2/24 dev paged\nlink set paged address 02:42:00:00:fe:02 up")?;
        Ok(card)
    }
}

#[allow(unsafe_code)]
fn open() -> io::Result<PagedCard> {
    const FLAGS: i32 = libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_NAPI | libc::IFF_NAPI_FRAGS;
    let file = File::options().read(true).write(true).open("/dev/net/tun")?;
    let mut request = [0_u8; size_of::<libc::ifreq>()];
    request[..NAME.len()].copy_from_slice(NAME);
    request[libc::IFNAMSIZ..][..2].copy_from_slice(&(FLAGS as u16).to_ne_bytes());
    // SAFETY: the request is as large as the `ifreq` that the kernel reads and writes, and outlives the call.
    let result = unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(PagedCard(file)) }
}
