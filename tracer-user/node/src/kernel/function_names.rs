//! Names the kernel function at an address.
//!
//! `/proc/kallsyms` takes half a billion instructions to read, and with `kernel.kptr_restrict=2` it lists zeros, even
//! for root. So the kernel is asked to print the one name for a BPF program, and that file is the second choice.
//! An iterator program is used for that, because Linux 5.10 has no `bpf_snprintf`, and
//! `bpf_trace_printk` would write to the trace buffer that the whole machine shares.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use aya_obj::generated::bpf_insn;
use rustc_hash::FxHashMap;

use super::layout::Layout;
use super::symbols::Symbols;
use super::{bpf, layout};

/// Any iterator would do. This one runs its program for each BPF map, and once more at the end.
pub const ITERATOR: &str = "bpf_iter_bpf_map";
/// More than a name, its offsets and its module take.
const LINE_BYTES: u64 = 640;

pub enum FunctionNames {
    /// From `/proc/kallsyms`, which is read when the first name is needed.
    Listed(Option<Symbols>),
    /// From the kernel, one address at a time.
    Asked {
        /// The id of [`ITERATOR`] in the kernel's BTF.
        iterator: u32,
        known: FxHashMap<u64, Option<String>>,
    },
}

impl Default for FunctionNames {
    fn default() -> Self {
        Self::Listed(None)
    }
}

impl FunctionNames {
    /// Fails if the addresses are hidden, and the kernel cannot be asked either.
    pub fn find(layout: &Layout) -> Result<Self> {
        let asked = |iterator: u32| Self::Asked { iterator, known: FxHashMap::default() };
        if File::open("/proc/kallsyms").is_ok_and(|file| shows_addresses(BufReader::new(file))) {
            return Ok(layout.functions.get(ITERATOR).map_or_else(Self::default, |function| asked(function.id)));
        }
        let ids = layout::read_own()?.function_ids(&[ITERATOR]);
        let iterator = ids.first().context("this kernel has no BPF iterators")?.1;
        ask(iterator, 0)?;
        Ok(asked(iterator))
    }

    pub fn at(&mut self, address: u64) -> Option<String> {
        match self {
            Self::Listed(symbols) => symbols.get_or_insert_with(Symbols::read).function_at(address).map(str::to_owned),
            Self::Asked { iterator, known } => {
                if let Some(name) = known.get(&address) {
                    return name.clone();
                }
                match ask(*iterator, address) {
                    Ok(line) => known.entry(address).or_insert(name_in(&line).map(str::to_owned)).clone(),
                    Err(error) => {
                        log::debug!("the kernel names no function: {error:#}");
                        let symbols = Symbols::read();
                        let name = symbols.function_at(address)?.to_owned();
                        *self = Self::Listed(Some(symbols));
                        Some(name)
                    }
                }
            }
        }
    }
}

/// Whether the first function in a list of symbols has an address.
fn shows_addresses(symbols: impl BufRead) -> bool {
    let first = symbols.lines().map_while(Result::ok).find(|line| matches!(line.split(' ').nth(1), Some("t" | "T")));
    first.is_some_and(|line| !line.trim_start_matches('0').starts_with(' '))
}

/// The function in `name.isra.0+0x1f/0x80 [module]`. The kernel prints a bare number for an address outside any.
fn name_in(line: &str) -> Option<&str> {
    line.split_once('+')?.0.split('.').next()
}

/// What the kernel prints for an address.
fn ask(iterator: u32, address: u64) -> Result<String> {
    // `%pB` is meant for return addresses, so it looks up the byte before the one that it is given.
    let code = printing(address.wrapping_add(1));
    let program = bpf::load(bpf::iterator_of(iterator), "lasthop_name", c"Dual MIT/GPL", &code, &mut [])?;
    let mut line = String::new();
    let output = File::from(bpf::iterate(program.as_fd())?).take(LINE_BYTES);
    BufReader::new(output).read_line(&mut line)?;
    Ok(line)
}

/// A program that calls `bpf_seq_printf(context->meta->seq, "%pB\n", &address)`.
fn printing(address: u64) -> Vec<bpf_insn> {
    const LOAD: u8 = 0x79;
    const STORE: u8 = 0x7b;
    /// It takes two instructions, each with half of the number.
    const SET_WIDE: u8 = 0x18;
    const SET: u8 = 0xb7;
    const COPY: u8 = 0xbf;
    const ADD: u8 = 0x07;
    const CALL: u8 = 0x85;
    const EXIT: u8 = 0x95;
    const STACK: u8 = 10;
    const SEQ_PRINTF: i32 = 126;
    const FORMAT: u64 = u64::from_ne_bytes(*b"%pB\n\0\0\0\0");
    let instruction = |code, to, from, off, imm| bpf_insn {
        code,
        _bitfield_align_1: [],
        _bitfield_1: bpf_insn::new_bitfield_1(to, from),
        off,
        imm,
    };
    // Puts a word on the stack, with its address in one register and its length in the next.
    let argument = |register: u8, place: i16, word: u64, length: i32| {
        [
            instruction(SET_WIDE, register, 0, 0, word as i32),
            instruction(0, 0, 0, 0, (word >> 32) as i32),
            instruction(STORE, STACK, register, place, 0),
            instruction(COPY, register, STACK, 0, 0),
            instruction(ADD, register, 0, 0, place.into()),
            instruction(SET, register + 1, 0, 0, length),
        ]
    };
    // `meta` and `seq` are each the first field of their struct.
    let output = [instruction(LOAD, 1, 1, 0, 0); 2];
    let end = [instruction(CALL, 0, 0, 0, SEQ_PRINTF), instruction(SET, 0, 0, 0, 0), instruction(EXIT, 0, 0, 0, 0)];
    [&output[..], &argument(2, -8, FORMAT, 5), &argument(4, -16, address, 8), &end].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_function_tells_whether_addresses_are_hidden() {
        let list = |address: &str| format!("0000000000000000 A fixed_percpu_data\n{address} T _text\n");
        assert!(shows_addresses(list("ffffffff81000000").as_bytes()));
        assert!(!shows_addresses(list("0000000000000000").as_bytes()));
        assert!(!shows_addresses(&b""[..]));
    }

    #[test]
    fn a_name_loses_its_suffix_offset_and_module() {
        assert_eq!(name_in("br_forward.isra.0+0x1f/0x80 [bridge]\n"), Some("br_forward"));
        assert_eq!(name_in("0xffffffffc0001000\n"), None);
    }
}
