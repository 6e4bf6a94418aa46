//! Sizes the probes' LRU maps for this machine's processors.
//!
//! Each processor takes a map's free entries 128 at a time, and keeps them to itself. When the shared ones run out, the
//! kernel evicts live entries, however many are free elsewhere. So 64 processors can use up a map of 8,192 entries that
//! holds only 64, and each map gets that many more.

use anyhow::{Context, Result};
use aya_obj::generated::bpf_map_type;
use object::{Object, ObjectSection, ObjectSymbol};

/// The kernel's `LOCAL_FREE_TARGET`.
const KEPT_BY_A_PROCESSOR: u32 = 128;

/// Each LRU map in the compiled probes, with how many entries it is declared to hold.
pub fn declared(bytes: &[u8]) -> Result<Vec<(&str, u32)>> {
    let file = object::File::parse(bytes)?;
    let section = file.section_by_name("maps").context("the probes' object has no maps")?;
    let definitions = section.data()?;
    let symbols = file.symbols().filter(|symbol| symbol.section_index() == Some(section.index()) && symbol.size() > 0);
    let lru_maps = symbols.filter_map(|symbol| {
        // A `bpf_map_def` begins with the type, the sizes of a key and a value, and the number of entries.
        let (words, _) = definitions.get(symbol.address() as usize..)?.as_chunks();
        let [kind, _, _, entries] = words.first_chunk()?.map(u32::from_ne_bytes);
        (kind == bpf_map_type::BPF_MAP_TYPE_LRU_HASH as u32).then_some((symbol.name().ok()?, entries))
    });
    Ok(lru_maps.collect())
}

/// The size at which a map can hold that many entries. A map of one entry is not in use, and stays so.
pub fn size_for(entries: u32, processors: u32) -> u32 {
    if entries == 1 { 1 } else { entries + KEPT_BY_A_PROCESSOR * processors }
}

/// A processor that is offline takes no entries, and a virtual machine may have room for hundreds of those.
pub fn processors_online() -> u32 {
    aya::util::online_cpus().map_or(1, |online| online.len() as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lru_maps_are_found_in_both_builds() {
        use crate::capture::object::bytes;
        let cast = crate::kernel::layout::Cast { function: 1, bytes: 1 };
        for object in [None, Some(cast)].map(|cast| bytes(cast).unwrap()) {
            let maps = declared(&object).unwrap();
            assert!(maps.contains(&("PACKETS", 8192)) && maps.contains(&("TUPLES", tracer_common::settings::TUPLES)));
            assert!(maps.iter().all(|map| map.0 != "EVENTS"));
        }
    }

    #[test]
    fn a_map_keeps_its_room_when_every_processor_holds_a_batch() {
        assert_eq!(size_for(8192, 192) - 192 * 128, 8192);
        assert_eq!(size_for(1, 192), 1);
    }
}
