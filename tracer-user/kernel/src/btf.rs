//! Reads field offsets and enums from BTF, a module's included.
//!
//! Every trace starts by reading about 6 MB of BTF, so this reader only indexes it, and decodes a type when asked.
//! The libraries do not fit:
//!
//! - aya keeps its parsed types private, and cannot read a module's BTF, whose ids and strings continue the kernel's.
//! - `btf-rs` 2.0 is too slow for a trace that takes 150 ms in all. A release program that looks up the probes' offsets
//!   in Linux 7.3's BTF takes 18 ms of processor time and 10 MB with this reader, and 214 ms and 43 MB with `btf-rs`.
//!   Its `Mmap` backend takes 59 ms and 3 MB, but only recent kernels let their BTF be mapped. It is also under the
//!   LGPL, which would bind whoever ships the static program.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;

const MAGIC: u16 = 0xeb9f;
/// Real types nest a few levels; a damaged file may loop.
const MAX_DEPTH: usize = 16;

mod kind {
    pub const INT: u32 = 1;
    pub const POINTER: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const FORWARD: u32 = 7;
    pub const TYPEDEF: u32 = 8;
    pub const VOLATILE: u32 = 9;
    pub const CONST: u32 = 10;
    pub const RESTRICT: u32 = 11;
    pub const FUNCTION: u32 = 12;
    pub const PROTOTYPE: u32 = 13;
    pub const VARIABLE: u32 = 14;
    pub const SECTION: u32 = 15;
    pub const FLOAT: u32 = 16;
    pub const DECLARATION_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}

/// The kernel's BTF, or one module's.
#[derive(Debug)]
pub struct Btf<'a> {
    base: Option<&'a Btf<'a>>,
    bytes: Vec<u8>,
    strings: Range<usize>,
    /// Where each type starts in `bytes`.
    types: Vec<u32>,
    /// The ids of structs, enums and typedefs, by a hash of their name.
    named: FxHashMap<u64, Vec<u32>>,
}

#[derive(Clone, Copy)]
struct Type<'a> {
    name: u32,
    kind: u32,
    count: usize,
    /// Whether members' offsets also hold a bitfield's width.
    bitfields: bool,
    /// The type that it refers to, if its kind has one, and otherwise its size.
    target: u32,
    tail: &'a [u8],
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    bytes.get(index * 4..)?.first_chunk().map(|word| u32::from_ne_bytes(*word))
}

fn hash(name: &[u8]) -> u64 {
    std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, name)
}

impl<'a> Type<'a> {
    fn read(bytes: &'a [u8]) -> Option<Self> {
        let (name, info, target) = (word(bytes, 0)?, word(bytes, 1)?, word(bytes, 2)?);
        let (kind, count) = ((info >> 24) & 0x1f, (info & 0xffff) as usize);
        let length = match kind {
            kind::INT | kind::VARIABLE | kind::DECLARATION_TAG => 4,
            kind::ARRAY => 12,
            kind::STRUCT | kind::UNION | kind::SECTION | kind::ENUM64 => 12 * count,
            kind::ENUM | kind::PROTOTYPE => 8 * count,
            kind::POINTER | kind::FORWARD..=kind::FUNCTION | kind::FLOAT | kind::TYPE_TAG => 0,
            _ => return None,
        };
        Some(Self { name, kind, count, bitfields: info >> 31 == 1, target, tail: bytes.get(12..12 + length)? })
    }
}

impl<'a> Btf<'a> {
    /// Reads raw BTF, or the `.BTF` section of an ELF file. A module's needs the kernel's as its `base`.
    pub fn parse(mut bytes: Vec<u8>, base: Option<&'a Btf<'a>>) -> Result<Self> {
        if bytes.starts_with(b"\x7fELF") {
            let file = object::File::parse(bytes.as_slice()).context("it is a damaged ELF file")?;
            bytes = file.section_by_name(".BTF").context("it is an ELF file with no .BTF section")?.data()?.to_vec();
        }
        ensure!(!bytes.starts_with(b"MZ"), "it is a compressed boot image, and must be unpacked to an ELF kernel");
        ensure!(bytes.starts_with(&MAGIC.to_ne_bytes()), "it is neither BTF nor an ELF kernel");
        let section = |index: usize| {
            let start = word(&bytes, 1)? as usize + word(&bytes, index)? as usize;
            let range = start..start + word(&bytes, index + 1)? as usize;
            (range.end <= bytes.len()).then_some(range)
        };
        let (Some(types), Some(strings)) = (section(2), section(4)) else { bail!("it is cut short") };

        let mut btf = Self { base, bytes, strings, types: Vec::new(), named: FxHashMap::default() };
        let mut start = types.start;
        while start < types.end {
            let found = Type::read(&btf.bytes[start..types.end]).context("it is damaged: a type cannot be read")?;
            if found.name != 0 && matches!(found.kind, kind::STRUCT | kind::ENUM | kind::TYPEDEF) {
                let (name, id) = (hash(btf.name(found.name)), btf.first_id() + btf.types.len() as u32);
                btf.named.entry(name).or_default().push(id);
            }
            btf.types.push(start as u32);
            start += 12 + found.tail.len();
        }
        Ok(btf)
    }

    fn first_id(&self) -> u32 {
        self.base.map_or(1, |base| base.first_id() + base.types.len() as u32)
    }

    fn get(&self, id: u32) -> Option<Type<'_>> {
        match id.checked_sub(self.first_id()) {
            Some(index) => Type::read(&self.bytes[*self.types.get(index as usize)? as usize..]),
            None => self.base?.get(id),
        }
    }

    fn name(&self, offset: u32) -> &[u8] {
        let mut offset = offset as usize;
        if let Some(base) = self.base {
            match offset.checked_sub(base.strings.len()) {
                Some(own) => offset = own,
                None => return base.name(offset as u32),
            }
        }
        let rest = self.bytes[self.strings.clone()].get(offset..).unwrap_or_default();
        std::ffi::CStr::from_bytes_until_nul(rest).map_or(&[], std::ffi::CStr::to_bytes)
    }

    /// This file's own types of that name and kind. Unrelated types may share a name.
    fn find<'s>(&'s self, name: &'s str, kind: u32) -> impl Iterator<Item = Type<'s>> {
        let ids = self.named.get(&hash(name.as_bytes())).into_iter().flatten();
        ids.filter_map(|&id| self.get(id))
            .filter(move |found| found.kind == kind && self.name(found.name) == name.as_bytes())
    }

    /// The type behind typedefs and qualifiers.
    fn plain(&self, mut id: u32) -> Option<Type<'_>> {
        for _ in 0..MAX_DEPTH {
            let found = self.get(id)?;
            if !matches!(found.kind, kind::TYPEDEF | kind::VOLATILE | kind::CONST | kind::RESTRICT | kind::TYPE_TAG) {
                return Some(found);
            }
            id = found.target;
        }
        None
    }

    /// A member's offset in bits and its type, also within unnamed structs and unions.
    fn member(&self, parent: Type<'_>, name: &str, depth: usize) -> Option<(u32, u32)> {
        if !matches!(parent.kind, kind::STRUCT | kind::UNION) || depth > MAX_DEPTH {
            return None;
        }
        parent.tail.chunks_exact(12).find_map(|member| {
            let (member_name, id, offset) = (word(member, 0)?, word(member, 1)?, word(member, 2)?);
            let bits = if parent.bitfields { offset & 0xff_ffff } else { offset };
            if member_name == 0 {
                let (inner, id) = self.member(self.plain(id)?, name, depth + 1)?;
                return Some((bits.checked_add(inner)?, id));
            }
            (self.name(member_name) == name.as_bytes()).then_some((bits, id))
        })
    }

    /// The byte offset of `struct.member.member`.
    pub fn offset(&self, path: &str) -> Option<u32> {
        self.bit_offset(path).map(|bits| bits / 8)
    }

    /// As [`Self::offset`], in bits.
    pub fn bit_offset(&self, path: &str) -> Option<u32> {
        let (name, members) = path.split_once('.')?;
        self.find(name, kind::STRUCT).find_map(|outer| {
            let (mut parent, mut total) = (Some(outer), 0_u32);
            for name in members.split('.') {
                let (bits, id) = self.member(parent?, name, 0)?;
                (parent, total) = (self.plain(id), total.checked_add(bits)?);
            }
            Some(total)
        })
    }

    /// An enum's names, by value.
    pub fn enumeration(&self, name: &str) -> Vec<(u32, String)> {
        let Some(found) = self.find(name, kind::ENUM).next() else { return Vec::new() };
        let named = |value: &[u8]| Some((word(value, 1)?, String::from_utf8_lossy(self.name(word(value, 0)?)).into()));
        found.tail.chunks_exact(8).filter_map(named).collect()
    }

    pub fn struct_id(&self, name: &str) -> Option<u32> {
        let fits = |found: Type<'_>| found.kind == kind::STRUCT && self.name(found.name) == name.as_bytes();
        self.named.get(&hash(name.as_bytes()))?.iter().copied().find(|&id| self.get(id).is_some_and(fits))
    }

    /// The id of a struct that begins with an array of integers of at least so many bytes.
    pub fn struct_of_numbers(&self, bytes: u32) -> Option<u32> {
        let length = |id: u32| {
            let found = self.get(id).filter(|found| found.kind == kind::STRUCT && found.target >= bytes)?;
            let array = self.plain(word(found.tail, 1)?).filter(|first| first.kind == kind::ARRAY)?;
            let element = self.plain(word(array.tail, 0)?).filter(|element| element.kind == kind::INT)?;
            element.target.checked_mul(word(array.tail, 2)?)
        };
        (self.first_id()..self.first_id() + self.types.len() as u32).find(|&id| length(id) >= Some(bytes))
    }

    /// The ids of those of these functions that this file has. Functions are too many to index, so this searches.
    pub fn function_ids<'n>(&self, names: &[&'n str]) -> Vec<(&'n str, u32)> {
        let wanted = |id: u32| {
            let name = self.name(self.get(id).filter(|found| found.kind == kind::FUNCTION)?.name);
            Some((*names.iter().find(|wanted| wanted.as_bytes() == name)?, id))
        };
        (self.first_id()..self.first_id() + self.types.len() as u32).filter_map(wanted).collect()
    }

    /// This file's functions that take a pointer to that struct, each with a bit for every such argument.
    pub fn functions_taking<'s>(&'s self, name: &'s str) -> impl Iterator<Item = (&'s str, u64)> {
        let points_to_it = move |parameter: &[u8]| {
            let pointer = self.plain(word(parameter, 1)?).filter(|found| found.kind == kind::POINTER)?;
            let target = self.plain(pointer.target)?;
            Some(matches!(target.kind, kind::STRUCT | kind::FORWARD) && self.name(target.name) == name.as_bytes())
        };
        (self.first_id()..self.first_id() + self.types.len() as u32).filter_map(move |id| {
            let function = self.get(id).filter(|found| found.kind == kind::FUNCTION)?;
            let parameters = self.get(function.target)?.tail.chunks_exact(8).take(64).enumerate();
            let bits: u64 = parameters.map(|(index, one)| u64::from(points_to_it(one) == Some(true)) << index).sum();
            Some((str::from_utf8(self.name(function.name)).ok()?, bits)).filter(|_| bits != 0)
        })
    }

    /// Whether anything has this name, which for a function's name means that the function exists.
    pub fn has_name(&self, name: &str) -> bool {
        str::from_utf8(&self.bytes[self.strings.clone()]).is_ok_and(|names| names.contains(&format!("\0{name}\0")))
    }

    /// How many arguments a tracepoint has, if it exists.
    pub fn tracepoint_arguments(&self, name: &str) -> Option<usize> {
        let typedef = format!("btf_trace_{name}");
        let pointer = self.get(self.find(&typedef, kind::TYPEDEF).next()?.target)?;
        // The first parameter is the tracepoint's private data.
        self.get(pointer.target)?.count.checked_sub(1)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn file(types: &[u32], strings: &[u8]) -> Vec<u8> {
        let length = types.len() as u32 * 4;
        let header = [u32::from(MAGIC) | 1 << 16, 24, 0, length, length, strings.len() as u32];
        header.iter().chain(types).flat_map(|word| word.to_ne_bytes()).chain(strings.iter().copied()).collect()
    }

    /// `struct outer { int a; union { int b; }; }`, with the union at byte 8.
    fn kernel() -> Vec<u8> {
        let int = [0, kind::INT << 24, 4, 32];
        let union = [0, kind::UNION << 24 | 1, 4, 9, 1, 0];
        let outer = [1, kind::STRUCT << 24 | 2, 12, 7, 1, 0, 0, 2, 64];
        file(&[&int[..], &union, &outer].concat(), b"\0outer\0a\0b\0")
    }

    #[test]
    fn finds_a_member_of_an_unnamed_union() {
        let btf = Btf::parse(kernel(), None).unwrap();
        assert_eq!([btf.offset("outer.a"), btf.offset("outer.b"), btf.offset("outer.c")], [Some(0), Some(8), None]);
    }

    #[test]
    fn finds_the_first_struct_that_begins_with_enough_numbers() {
        let holding = |array, size| [0, kind::STRUCT << 24 | 1, size, 0, array, 0];
        let array_of = |element, count| [0, kind::ARRAY << 24, 0, element, 1, count];
        let (int, pointer) = ([0, kind::INT << 24, 4, 32], [0, kind::POINTER << 24, 1]);
        let arrays = [array_of(2, 64), array_of(1, 8), array_of(1, 16)];
        let structs = [holding(3, 512), holding(4, 512), holding(5, 64)];
        let btf = Btf::parse(
            file(&[&int, &pointer[..], arrays.as_flattened(), structs.as_flattened()].concat(), b"\0"),
            None,
        )
        .unwrap();
        assert_eq!([32, 64, 65].map(|bytes| btf.struct_of_numbers(bytes)), [Some(7), Some(8), None]);
    }

    #[test]
    fn finds_the_arguments_that_point_to_a_struct() {
        let (int, outer) = ([0, kind::INT << 24, 4, 32], [1, kind::STRUCT << 24, 0]);
        let (constant, pointer) = ([0, kind::CONST << 24, 2], [0, kind::POINTER << 24, 3]);
        let prototypes = [0, kind::PROTOTYPE << 24 | 2, 1, 0, 1, 0, 4, 0, kind::PROTOTYPE << 24 | 1, 4, 0, 2];
        let functions = [7, kind::FUNCTION << 24, 5, 9, kind::FUNCTION << 24, 6];
        let types = [&int[..], &outer, &constant, &pointer, &prototypes, &functions].concat();
        let btf = Btf::parse(file(&types, b"\0outer\0a\0b\0"), None).unwrap();
        assert_eq!(btf.functions_taking("outer").collect::<Vec<_>>(), [("a", 0b10)]);
    }

    #[test]
    fn a_module_continues_the_kernels_ids_and_strings() {
        let base = Btf::parse(kernel(), None).unwrap();
        let module = file(&[11, kind::STRUCT << 24 | 1, 28, 7, 3, 128], b"extra\0");
        assert_eq!(Btf::parse(module, Some(&base)).unwrap().offset("extra.a.b"), Some(24));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..ProptestConfig::default() })]

        #[test]
        fn a_cut_file_is_refused(length in 0..kernel().len()) {
            prop_assert!(Btf::parse(kernel()[..length].to_vec(), None).is_err());
        }

        #[test]
        fn damage_is_refused_or_finds_no_member_that_was_never_there(place in 0..kernel().len(), byte: u8) {
            let mut bytes = kernel();
            bytes[place] = byte;
            if let Ok(btf) = Btf::parse(bytes, None) {
                prop_assert_eq!(btf.offset("outer.missing"), None);
            }
        }
    }
}
