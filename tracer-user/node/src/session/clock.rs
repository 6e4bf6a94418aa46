//! A session's times are nanoseconds since its capture began. These are the units.

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000 * MILLISECOND;
