//! The names of kernel functions, by address.

use std::fs::File;
use std::io::{BufRead, BufReader};

/// No kernel function is longer. Further from a symbol than this lies code that has none.
const MAX_FUNCTION_BYTES: u64 = 64 * 1024;

#[derive(Debug, Default)]
pub struct Symbols {
    /// Each function's address, and where its name starts in `names`; by address.
    starts: Vec<(u64, u32)>,
    /// One name a line.
    names: String,
}

impl Symbols {
    /// Empty if the kernel hides its addresses. It takes a while, so it is left until a packet is dropped.
    pub fn read() -> Self {
        File::open("/proc/kallsyms").map(|file| Self::parse(BufReader::new(file))).unwrap_or_default()
    }

    fn parse(mut input: impl BufRead) -> Self {
        let mut symbols = Self::default();
        let mut line = String::new();
        while input.read_line(&mut line).is_ok_and(|length| length > 0) {
            let mut words = line.split_ascii_whitespace();
            if let (Some(address), Some("t" | "T" | "w" | "W"), Some(name)) = (words.next(), words.next(), words.next())
                && !name.starts_with("__pfx_")
                && let Ok(address @ 1..) = u64::from_str_radix(address, 16)
            {
                symbols.starts.push((address, symbols.names.len() as u32));
                // The compiler's suffixes, such as `.isra.0` and `.cold`, say nothing to a reader.
                symbols.names.push_str(name.split('.').next().unwrap_or(name));
                symbols.names.push('\n');
            }
            line.clear();
        }
        symbols.starts.sort_unstable();
        symbols
    }

    pub fn function_at(&self, address: u64) -> Option<&str> {
        let index = self.starts.partition_point(|start| start.0 <= address).checked_sub(1)?;
        let (start, name) = self.starts[index];
        self.names[name as usize..].lines().next().filter(|_| address - start < MAX_FUNCTION_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_the_function_around_an_address() {
        let text = "ffff2000 t second.isra.0\t[module]\nffff1000 T first\nffff1800 d data\n";
        let symbols = Symbols::parse(text.as_bytes());
        let found = [0xffff_0fff, 0xffff_1900, 0xffff_2004, 0xf_ffff_0000].map(|address| symbols.function_at(address));
        assert_eq!(found, [None, Some("first"), Some("second"), None]);
    }

    #[test]
    fn hidden_addresses_name_nothing() {
        assert_eq!(Symbols::parse(&b"0000000000000000 T first\n"[..]).function_at(8), None);
    }
}
