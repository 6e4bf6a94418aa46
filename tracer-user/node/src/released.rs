//! Methods that release 0.1 made public and that lasthop no longer uses. They are here, and not with the other released
//! items in `tracer-user`, because a type's methods must be in its own crate.

use lasthop_model::{Answer, Question};

use crate::inventory;
use crate::inventory::kubernetes::Cluster;
use crate::inventory::namespaces::Namespaces;
use crate::inventory::netns::Netns;
use crate::inventory::rules::Rulesets;

impl Rulesets {
    /// Answers a question about the rules in `netns`. New code uses [`inventory::Inventory::answer`].
    pub fn answer(&mut self, netns: &Netns, question: &Question) -> Option<Answer> {
        let mut namespaces = Namespaces::unscanned(netns.clone());
        inventory::answer(&mut namespaces, self, &mut Cluster::new(&Default::default()), question)
    }
}

impl Cluster {
    /// Answers a question about Kubernetes. New code uses [`inventory::Inventory::answer`].
    pub fn answer(&mut self, namespaces: &mut Namespaces, rules: &mut Rulesets, question: &Question) -> Option<Answer> {
        inventory::answer(namespaces, rules, self, question)
    }
}
