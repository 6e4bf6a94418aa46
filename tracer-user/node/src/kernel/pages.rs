//! What the probes are to try, to find where the kernel maps its pages. `tracer-ebpf/src/payload.rs` has the test.

/// A `struct page` has 64 bytes.
const STRUCT_BITS: u32 = 6;

/// The base 2 logarithm of the size of a page.
pub fn bits() -> u32 {
    rustix::param::page_size().ilog2()
}

pub fn guesses() -> Box<dyn Iterator<Item = u64>> {
    if cfg!(target_arch = "aarch64") { Box::new(arm64_bases(bits())) } else { Box::new(x86_64_steps()) }
}

/// x86-64 moves its memory at each boot, so the probes search by gigabytes, outwards from a page that they know.
fn x86_64_steps() -> impl Iterator<Item = u64> {
    /// The most gigabytes between two pages of one machine.
    const FURTHEST: i64 = 8192;
    (0..=FURTHEST).flat_map(|distance| [distance, -distance - 1]).map(i64::cast_unsigned)
}

/// arm64's distance between pages and their structs is fixed when the kernel is built: by its address bits, and by where
/// its release puts the array of structs.
fn arm64_bases(page_bits: u32) -> impl Iterator<Item = u64> {
    let shift = page_bits - STRUCT_BITS;
    // Each with the bits that are left on a processor which lacks 52-bit addresses.
    [(48, 48), (52, 48), (52, 47), (47, 47), (42, 42), (39, 39), (36, 36)].into_iter().flat_map(
        move |(bits, fewest)| {
            let size = ((1_u64 << bits) - (1 << (fewest - 1))) >> shift;
            let below_the_top = [size + (1 << 30), 1 << (bits - shift), size + (2 << 20)];
            below_the_top.map(|distance| (distance << shift).wrapping_sub(1 << bits))
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The two addresses are those of the kernel's own page on arm64's memory layout.
    #[test]
    fn the_documented_layouts_are_among_the_guesses() {
        for (page_bits, pages, structs) in [
            (12, 0xffff_0000_0000_0000_u64, 0xffff_fc00_0000_0000_u64),
            (16, 0xfff0_0000_0000_0000, 0xffff_fc00_0000_0000),
        ] {
            let base = pages.wrapping_sub(structs << (page_bits - STRUCT_BITS));
            assert!(arm64_bases(page_bits).any(|guess| guess == base), "{page_bits}");
        }
    }
}
