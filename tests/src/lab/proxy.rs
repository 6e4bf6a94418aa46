//! What kube-proxy wrote on node-a, in each of its modes.

use anyhow::Result;

use super::Lab;

pub(super) const IPTABLES: &str = include_str!("../../rulesets/iptables.save");
pub(super) const NFTABLES: &str = include_str!("../../rulesets/nftables.nft");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proxy {
    Iptables,
    Legacy,
    Nftables,
    Ipvs,
}

impl Lab {
    pub fn proxy(&self, mode: Proxy) -> Result<()> {
        let load = |program, rules| self.feed("node-a", program, rules).map(drop);
        match mode {
            Proxy::Iptables => load("iptables-nft-restore", IPTABLES),
            Proxy::Legacy => load("iptables-legacy-restore", IPTABLES),
            Proxy::Nftables => load("nft -f -", NFTABLES),
            Proxy::Ipvs => {
                load("ipset restore", include_str!("../../rulesets/ipvs.ipset.save"))?;
                load("iptables-nft-restore", include_str!("../../rulesets/ipvs.iptables.save"))?;
                load("ipvsadm --restore", include_str!("../../rulesets/ipvs.ipvsadm.save"))?;
                let addresses = include_str!("../../rulesets/ipvs.addrs").lines();
                let addresses: String = addresses.map(|net| format!("address add {net} dev kube-ipvs0\n")).collect();
                self.ip("node-a", &format!("link add kube-ipvs0 type dummy\n{addresses}"))?;
                self.sysctl("node-a", "ipv4/vs/conntrack", "1")
            }
        }
    }
}
