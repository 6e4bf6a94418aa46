//! The key from which every replacement is derived.

use sha2::{Digest, Sha256};

use crate::Mac;

#[derive(Clone, Copy)]
pub struct Secret([u8; 32]);

impl Secret {
    pub fn new(seed: &[u8]) -> Self {
        Self(Sha256::digest(seed).into())
    }

    pub(super) fn next(self) -> Self {
        Self::new(&self.0)
    }

    pub(super) fn hash(&self, purpose: u8, data: &[u8]) -> [u8; 32] {
        Sha256::new().chain_update(self.0).chain_update([purpose]).chain_update(data).finalize().into()
    }

    /// A pronounceable word, such as `bavokut`.
    pub(super) fn word(&self, original: &str) -> String {
        let letters: [&[u8]; 2] = [b"bdfghjklmnprstvz", b"aeiou"];
        let hash = self.hash(b'w', original.as_bytes());
        (0..7).map(|at| char::from(letters[at % 2][usize::from(hash[at]) % letters[at % 2].len()])).collect()
    }

    /// Another hash of the same length in the same alphabet.
    pub(super) fn rehash(&self, original: &str, alphabet: &[u8]) -> String {
        let bytes = (0..=u8::MAX).cycle().flat_map(|round| self.hash(round, original.as_bytes()));
        bytes.take(original.len()).map(|byte| char::from(alphabet[usize::from(byte) % alphabet.len()])).collect()
    }

    /// A locally administered MAC. The zero and broadcast addresses stay, and so does the group bit.
    pub(super) fn mac(&self, mac: Mac) -> Mac {
        if mac.0 == [0; 6] || mac.0 == [0xff; 6] {
            return mac;
        }
        let [_, b, c, d, e, f, ..] = self.hash(b'm', &mac.0);
        Mac([0x02 | (mac.0[0] & 1), b, c, d, e, f])
    }
}
