//! Cilium's drops, on a stand-in for its programs and its agent.

use super::words::*;
use crate::lab::cilium::Rule;

const TO_POD: &str = "cil_to_container";
const NO_POLICY_ALLOWS: u32 = 133;
const POLICY_DENIES: u32 = 181;
const LIFT_INGRESS: Step = Run("node-b", "tc filter del dev v-web egress");
const LIFT_EGRESS: Step = Run("node-a", "tc filter del dev v-client ingress");
const TO_THE_POD: Client = Target("client", "10.42.2.10:8080");

const METRICS: Rule = Rule { way: "ingress", kind: "NetworkPolicy", policy: "shop/scrape", port: 9090, denies: false };
const LOOKUPS: Rule =
    Rule { way: "egress", kind: "CiliumNetworkPolicy", policy: "shop/lookups", port: 53, denies: false };
const PARTNERS: Rule = Rule { policy: "shop/partners", port: 8080, ..LOOKUPS };
const QUARANTINE: Rule =
    Rule { way: "ingress", kind: "CiliumClusterwideNetworkPolicy", policy: "quarantine", port: 8080, denies: true };

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("cilium-agent-hangs", "A Cilium policy drops the request, and its agent is stuck.", TO_WEB)
            .stage([IPTABLES, Do(|lab| lab.cilium_drops_ingress(TO_POD, NO_POLICY_ALLOWS)), Do(Lab::hung_cilium_agent)])
            .expect([Outcome("dropped"), Cause("tc-drop"), Owner("cilium observed")])
            .expect([Says("no policy of Cilium's allows ingress*identity 5121 to identity 7304*did not answer")])
            .repair([LIFT_INGRESS]),
        Scenario::new("cilium-other-port", "Under Cilium, the pod's one policy allows another port.", TO_WEB)
            .stage([
                IPTABLES,
                Do(|lab| lab.cilium_drops_ingress(TO_POD, NO_POLICY_ALLOWS)),
                Do(|lab| lab.cilium_agent("10.42.2.10", &[METRICS, LOOKUPS])),
            ])
            .expect([Outcome("dropped"), Cause("tc-drop"), Owner("cilium observed NetworkPolicy shop/scrape")])
            .expect([Says("tcp port 8080: it has rules only for tcp 9090*5121 (app=storefront)*7304 (app=catalog)")])
            .expect([Next("kubectl -n * describe networkpolicy scrape")])
            .repair([LIFT_INGRESS]),
        Scenario::new("cilium-other-peer", "A Cilium policy allows the port, but not to this peer.", TO_THE_POD)
            .stage([
                Do(|lab| lab.cilium_drops_egress(NO_POLICY_ALLOWS)),
                Do(|lab| lab.cilium_agent("10.42.1.10", &[METRICS, LOOKUPS, PARTNERS])),
            ])
            .expect([Cause("tc-drop"), Owner("CiliumNetworkPolicy shop/partners CiliumNetworkPolicy shop/lookups")])
            .expect([Says("shop/partners does not allow egress*but for other peers*identity 2 (world)")])
            .repair([LIFT_EGRESS]),
        Scenario::new("cilium-denies", "A deny rule of a policy for the whole cluster matches.", TO_THE_POD)
            .stage([
                Do(|lab| lab.cilium_drops_ingress(TO_POD, POLICY_DENIES)),
                Do(|lab| lab.cilium_agent("10.42.2.10", &[METRICS, QUARANTINE])),
            ])
            .expect([Cause("tc-drop"), Says("CiliumClusterwideNetworkPolicy quarantine denies ingress")])
            .expect([Next("kubectl describe ciliumclusterwidenetworkpolicy quarantine")])
            .repair([LIFT_INGRESS]),
        Scenario::new("cilium-no-backend", "Cilium balances the Service, and has no backend for it.", TO_WEB)
            .stage([IPTABLES, Do(|lab| lab.cilium_drops_egress(158))])
            .expect([Cause("tc-drop"), Owner("cilium observed"), Says("Cilium drops the SYN, as its Service has no")])
            .repair([LIFT_EGRESS]),
        Scenario::new(
            "cilium-look-alike",
            "Another program drops, and leaves what looks like Cilium's note.",
            TO_THE_POD,
        )
        .stage([Do(|lab| lab.cilium_drops_ingress("filter_all", NO_POLICY_ALLOWS))])
        .expect([Cause("tc-drop"), NoOwner, Says("tc on v-web egress")])
        .repair([LIFT_INGRESS]),
    ]
}
