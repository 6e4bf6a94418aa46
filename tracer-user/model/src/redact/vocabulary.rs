//! The words that redaction keeps. They say nothing about a network's owner, and a report is hard to read without them.
//!
//! A word that is missing here is replaced, which costs legibility but never privacy. The exceptions are the chains,
//! tables and keywords that a check looks for: without those, a redacted recording gives another verdict.

use std::sync::OnceLock;

use rustc_hash::FxHashSet;

/// Words in lower case, with spaces between them.
pub struct Words {
    list: &'static str,
    set: OnceLock<FxHashSet<&'static str>>,
}

impl Words {
    const fn new(list: &'static str) -> Self {
        Self { list, set: OnceLock::new() }
    }

    pub fn has(&self, word: &str) -> bool {
        self.set.get_or_init(|| self.list.split(' ').collect()).contains(&*word.to_ascii_lowercase())
    }
}

/// Whether it may be a part, between dashes or underscores, of a rule's keyword or of a standard name.
pub fn is_networking_word(word: &str) -> bool {
    [&IPTABLES, &NFTABLES, &PACKETS, &STANDARD_NAMES].iter().any(|words| words.has(word))
}

/// The parts of iptables' matches, targets and options.
static IPTABLES: Words = Words::new(
    "above add addrtype algo audit balance bm bpf bridged burst bypass bytecode cgroup checksum clamp class classify \
    comment connbytes connlabel connlimit connmark connsecmark conntrack counters cpu ct ctdir ctexpire ctmask \
    ctorigdst ctorigdstport ctorigsrc ctorigsrcport ctproto ctrepldst ctrepldstport ctreplsrc ctreplsrcport ctstate \
    ctstatus day dec decoded del destination devgroup dir dports dstip dstmask dstport eq every exist expire fanout \
    fill fully gate gcinterval gid groups gt hashlimit helper hex hitcount hl hmark hour htable icase idletimer \
    iface in inc invert iprange ipvs is kmp level loose lt mac macdecode mask match max min mode mss multiport name \
    netmap nfacct nflog nfmask nfqueue nomatch none not nowildcard nth num object on orig out owner packet path \
    physdev pinned pkt pmtu pol policy ports probability range rcheck rdest reap recent remove reqid restore \
    rpfilter rsource rttl save sec seconds skmark source spi sports srcip srcmask srcport statistic strict string \
    subcounters suppl synproxy tcpmss tee time tos trace transport tunnel u32 uid upto vaddr validmark vdir vmethod \
    vport vportctl vproto xmark",
);

/// The parts of the keywords of nft, `ip rule`, tc and `watch`'s filter, and of the words for a failed condition.
static NFTABLES: Words = Words::new(
    "accept ackseq alert all and any at basic below bitwise byteorder bytes change cmp code continue counter crit \
    daddr debug default delete device direction dnat dport drop dup dynset elements emerg err excluded exists exthdr \
    fib flags flow flower frag from fw fwd fwmark goto group hash hdrlength hoplimit ibrname id iif iifgroup iifkind \
    iifname iiftype immediate info ipproto ipsec jhash jump kbytes l3proto l4proto last least length limit list log \
    lookup main map mark masquerade matchall maxseg mbytes meta minute missing mod most mtu nexthdr nexthop nfproto \
    nftrace nop notice notrack numgen objref obrname off offload offset oif oifgroup oifkind oifname oiftype \
    operation option options or osf over packets payload persistent pkttype portrange pref prefix prefixlength proto \
    protocol queue quota random rate redir redirect reject return rt rule saddr secmark second seed sequence set \
    size skgid skuid snaplen snat socket sport state status stolen suppress symhash target test th the threshold \
    timeout to tproxy transparent ttl type uidrange unknown update value version vmap warn week wildcard window with \
    xfrm xt zone carp greater ifname len less",
);

/// The parts of the names of protocols, header values and conntrack states.
static PACKETS: Words = Words::new(
    "8021ad 8021q ack addr address adm admin advert advertisement af ah anycast arp assured big blackhole broadcast \
    confirmed cs cwr dccp done dscp dst dying echo ecn ef eigrp eol esp established ether exceeded expected fail fin \
    gre hbh header host icmp icmp6 icmpv6 icmpx igmp ind invalid ip ip6 ipcomp ipencap ipgre ipip ipv4 ipv6 l2tp \
    lephb listener local loopback mh mld mld2 mobility multicast nd needed neighbor neighbour net new no nonxt opts \
    original ospf other otherhost parameter perm pim port ppp problem prohibit prohibited prot psh quench query \
    related renumbering reply report request reset route router rreply rrequest rst rsvp sack sctp seen sit solicit \
    solicitation src syn tcp throw timestamp too udp udplite unicast unreachable unspec untracked urg va vlan vrrp \
    xresolve",
);

/// The parts of the names that the kernel and common programs give to devices, tables, chains, sets and programs.
static STANDARD_NAMES: Words = Words::new(
    "affinity after allow antrea aws azv back balancer before bond br bridge bridges cali calico canary cbr chain check \
    cil cilium cluster cni common contai container default deny dispatch dn docker dummy egress em endpoint \
    endpoints eni eno ens eth ext external fh fhfw filter firewall firewalld flannel flannel. forward from fw fwd \
    fwdi genev geneve gi gke go handle health hostport hostports inbound ingress init input internal ips isolation istio \
    kube kubelet lasthop lb lo load localhost logging loop lxc mangle masq masquerading nat netavark netdev netpol \
    network node nodeport nodeports nwplcy output overlay ovn ovs pi po pod podman policies post postrouting postrtg \
    pre prerouting prert pri pro proxy public ranges raw restrictif sd security sep service services setmark skip \
    stage svc svl sys system tailscale tap tc tcx th thfw to track ts tun tunl tw ufw ufw6 user v6. veth virbr vxlan \
    v6.calico vxlan.calico wireguard.cali \
    wg wl wlan xdp xlb zones",
);

/// The prefixes of the names that CNI plugins and Docker make from a hexadecimal hash.
pub const BEFORE_HASHES: [&str; 7] = ["veth", "cali", "lxc", "eni", "azv", "gke", ""];

/// The protocols and port names that are kept in the name of a kube-proxy chain.
pub static PROTOCOLS: Words = Words::new("http https sctp tcp udp");

pub const NAMESPACE_FOLDERS: [&str; 5] =
    ["/run/netns/", "/var/run/netns/", "/proc/1/root/run/netns/", "/run/docker/netns/", "/var/run/docker/netns/"];

/// Programs that run on many nodes, besides those that `command_line` knows.
pub static PROCESSES: Words = Words::new(
    "antrea-agent cilium-agent containerd coredns dnsmasq docker-proxy dockerd envoy haproxy k3s-agent k3s-server \
    kube-proxy kube-router kubelet kubelite lasthop linkerd2-proxy nginx node-cache ovnkube pause systemd \
    systemd-resolve traefik ztunnel",
);

pub static KERNEL_BUILDS: Words = Words::new(
    "aarch amd amzn arch arm aws azure bpo cloud deb default el fc flatcar gcp generic gke lowlatency lts microsoft \
    oracle raspi rc rt standard talos uek virt wsl",
);

/// The words of the comments that kube-proxy, CNI plugins and policy controllers write.
pub static COMMENTS: Words = Words::new(
    "- -> a accept accepted access account add addr address after all allow allowed an and any balancer be bridge by \
    cali calico can cbr0 chain check cilium cluster clusterips cni cni0 comment conntrack container counter ct \
    daddr default destination destinations dnat docker docker0 domain dport drop dropping dst ebpf echo egress \
    endpoint endpoints established eth0 external externally-visible false fib filter firewall flannel flanneld for \
    forward forwarding from globalnetworkpolicy goto hairpin has health healthcheck hook host hostport hostports hosts \
    http https icmp icmp6 id if iif iifname in ingress input interface internal invalid ip ip6 ipv4 ipv6 ipvs is jump \
    kanp kbanp kcnp knp kube kube-proxy kubernetes kubernetesnetworkpolicy lasthop lb lo load loadbalancer local \
    localhost localnet log mangle mark mark-for-masquerade marked mask masq masquerade match matched meta must name \
    namespace nat net netns network networkpolicy new no node nodeport nodeports non-allowed non-calico not note nw of \
    oif oifname on or output packet packets passed pid ping pod pods policies policy port portals portfwd ports \
    postrouting prerouting profiles proxy purpose raw reject related requiring return route rule rules run saddr sctp \
    service services set snat solving source sport src staged start state svc table tcp the this through tier to \
    traffic true type udp unallocated unknown veth via vmap vxlan with",
);

/// The words of lasthop's notes on what it could not observe and on what it added, and of the errors that they quote.
pub static MESSAGES: Words = Words::new(
    "--despite-nfqueue --read-only -n accepts allocate answer answered api are argument as ask at backend be btf busy \
    cache cannot certificate change changed connection contents context could credentials current delivery denied descriptors \
    device did direct directory does dropped during endpointslices entries error events exists failed file files \
    flag flow flows folder freed function get gets gives half handle have here hooks hop inferred interrupted ip_vs \
    iptables iptables-nft ipvs it its json kernel kprobes kubeconfig leaves legacy limit links linux list loaded \
    lost low many may memory missed missing module more names namespace namespaces need neighbour netdev netfilter \
    networkpolicies nf_conntrack nf_tables nfqueue nftables objects one only open opened openvswitch operation os others out over \
    packet permission permitted pin probe probed processor programs raise read reason receiving refused resource \
    room routing ruleset runs runtime s scheduling second server settings shed shows skipped so sockets some stands \
    start status such supported tc tcx texts than that them timed too took trace tracepoint tracing tunnelling turn \
    ulimit under unknown unseen upcalls used user vswitch waiting want was were which whole whose within without \
    would xdp",
);

/// In a message, a number is kept if it stands before one of these words,
pub static AFTER_NUMBERS: Words =
    Words::new("descriptors devices entries events flow flows mib namespace namespaces open probe");
/// or after one of these.
pub static BEFORE_NUMBERS: Words = Words::new("error handle line linux pid status");
