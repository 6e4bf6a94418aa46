//! Orders to probes that are running. User space runs a program with one of these, and a value.

/// If no packet has been followed since this time, look only for new flows again.
pub const REST: u64 = 0;
/// With 0, the nftables probe may no longer see the rules of new packets. With 1, it sees them again.
pub const PROBE_RULES: u64 = 1;
/// Under `top`: follow the new flows that have this key, or no longer do so.
pub const WANT: u64 = 2;
pub const UNWANT: u64 = 3;
/// Under `top`: drops at this site are no loss.
pub const IGNORE: u64 = 4;
