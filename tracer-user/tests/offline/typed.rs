//! The typed values that code decides by say the same as the text that a report shows.

use crate::support::{Recording, every_recording};

#[test]
fn labels_and_addresses_have_their_typed_values() {
    for path in every_recording() {
        for flow in Recording::read(&path).report().flows {
            let original = &flow.original;
            let shown = [original.from(), original.to()].map(|end| end.map(|end| end.to_string()).unwrap_or_default());
            assert_eq!(shown, [&*original.source, &*original.destination], "{}", path.display());
            for packet in flow.packets.iter().filter(|packet| !packet.hops.is_empty()) {
                assert_eq!(packet.packet_type().unwrap().to_string(), packet.label, "{}", path.display());
            }
        }
    }
}
