//! Random bytes for ids and tokens. They are not fit for cryptography.

use std::hash::{BuildHasher, RandomState};

pub fn random<const N: usize>() -> [u8; N] {
    let keys = RandomState::new();
    std::array::from_fn(|index| keys.hash_one(index) as u8)
}
