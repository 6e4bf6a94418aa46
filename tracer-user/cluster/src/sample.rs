//! Chooses the nodes of a sweep, if there are more than may get a pod.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::nodes::Node;

/// The nodes, in the order in which they are taken. The newest come first and fill half of the `room`, since a node that
/// nobody can reach has most often just joined. The rest of the room goes to the oldest of each zone in turn.
pub fn by_priority(mut nodes: Vec<Node>, room: usize) -> Vec<String> {
    nodes.sort_by(|one, other| (Reverse(one.created), &one.name).cmp(&(Reverse(other.created), &other.name)));
    let older = nodes.split_off(room.div_ceil(2).min(nodes.len()));
    let mut in_zone = BTreeMap::<Option<String>, usize>::new();
    let mut turn = |zone: &Option<String>| {
        let taken = in_zone.entry(zone.clone()).or_default();
        std::mem::replace(taken, *taken + 1)
    };
    let mut older: Vec<(usize, Node)> = older.into_iter().rev().map(|node| (turn(&node.zone), node)).collect();
    older.sort_by_key(|(turn, _)| *turn);
    nodes.into_iter().chain(older.into_iter().map(|(_, node)| node)).map(|node| node.name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_nodes_and_each_zone_are_taken() {
        let zone = |age: i64| {
            if age == 500 {
                "c"
            } else if age < 900 {
                "a"
            } else {
                "b"
            }
        };
        let node =
            |age: i64| Node { name: format!("n{age}"), created: -age, zone: Some(zone(age).into()), ..Node::default() };
        let order = by_priority((0..1000).map(node).collect(), 6);
        assert_eq!(order[..6], ["n0", "n1", "n2", "n999", "n899", "n500"]);
        assert_eq!(order.len(), 1000);
    }
}
