//! Words that say nothing about a network's owner, and that rules and commands cannot be read without.

const WORDS: &str = "\
    a accept account add addr address after all allow an and any bash bridge busybox by calico can chain cilium \
    cluster cni cni0 com comment conntrack container counter ct curl daddr default destination destinations dig dnat \
    docker docker0 domain dport drop dst ebpf echo egress endpoint endpoints established eth0 exec external false fib \
    filter firewall flannel flanneld for forward forwarding from goto hairpin has health healthcheck hook host \
    hostport hostports http https icmp icmp6 id iif iifname in ingress input internal invalid ip ip6 ipv4 ipv6 is jump \
    kube kube-proxy kubernetes lasthop lb lo load loadbalancer local localhost localnet log mangle mark marked mask masq \
    masquerade match meta must name nat nc net netns network new no node nodeport nodeports not note ns nsenter \
    nslookup of oif oifname on or org output packets pid ping pod pods policy port portals portrange ports postrouting \
    prerouting proc proxy purpose python3 raw reject related requiring return route rule rules run saddr sctp service \
    services set sh sleep snat socat solving source sport src state svc table tcp the this to traffic true type udp \
    var veth via vmap vxlan wget with";

pub fn is_common(word: &str) -> bool {
    WORDS.split(' ').any(|common| common.eq_ignore_ascii_case(word))
}

/// Words that may be a Service's port name, and are kept there.
pub fn is_protocol(word: &str) -> bool {
    ["tcp", "udp", "sctp", "http", "https"].contains(&word)
}
