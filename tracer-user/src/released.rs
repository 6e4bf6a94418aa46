//! The `lasthop::` paths that release 0.1 made public, each led to where its item lives.
//!
//! Programs that were written against these paths must keep compiling. So an item that is renamed or moved keeps its
//! old name here, as a re-export or a deprecated alias. Nothing is added: new code uses the crates themselves.

mod node;

pub mod capture {
    pub use super::node::Capture;
    pub use lasthop_node::capture::{Adopter, Options, Survey, check_privileges, survey};
}

pub mod client {
    pub use lasthop_node::client::{Attempt, Ending, ServiceName, Target, open, resolve, resolve_service};
}

pub mod diagnosis {
    pub use lasthop_analysis::diagnosis::{CAUSES, CHECKS, Case, Check, Diagnosis, dead_end, diagnose};

    pub mod clues {
        pub use lasthop_analysis::diagnosis::clues::{
            clues, ipsec_policies, missed_snat, passed_over, passed_over_on_the_way, unanswered_datagram,
            went_astray_earlier,
        };
    }

    pub mod commands {
        pub use lasthop_analysis::diagnosis::commands::{is_plain_name, list_chain, list_endpoints, quoted, within};
    }

    pub mod kubernetes {
        pub use lasthop_analysis::diagnosis::kubernetes::{
            Exit, Node, has_port, hints, in_api, is_first_contact, list, list_ports, service_name,
        };
    }

    pub mod service {
        pub use lasthop_analysis::diagnosis::service::{evidence, name};
    }

    pub mod words {
        pub use lasthop_analysis::diagnosis::words::{errno, label, meaning, packet};
    }
}

pub mod diff {
    pub use lasthop_analysis::diff::{Comparison, Divergence as Parting, Options, Pair, Row, compare};
}

pub mod expect {
    pub use lasthop_analysis::expect::{Expectation, Finding, MAX_FILE, judge, parse_file};
}

pub mod filter {
    pub use lasthop_rules::filter::Filter;
}

pub mod inventory {
    pub use lasthop_node::inventory::{Source, devices_with_tc, has_nfqueue, sees_every_process};

    pub mod kubernetes {
        pub use lasthop_model::target::choose_port;
        pub use lasthop_node::inventory::kubernetes::{Cluster, Options};
    }

    pub mod namespaces {
        pub use lasthop_node::inventory::namespaces::{Namespaces, Source};
    }

    pub mod netlink {
        pub use lasthop_node::inventory::netlink::{Message, Netlink, messages};
    }

    pub mod netns {
        pub use lasthop_node::inventory::netns::Netns;
    }

    pub mod node {
        pub use crate::released::node::Node;
        pub use lasthop_node::inventory::{devices_with_tc, has_nfqueue};
    }

    pub mod rules {
        pub use lasthop_node::inventory::rules::{
            BaseChain, Engines, LegacyPrefetch as NotingLegacy, LegacyWalk, NftHit, NftVerdict, Rulesets as RuleBook,
        };
    }
}

pub mod join {
    pub use lasthop_analysis::join::{Node, Options, Witness, join};
}

pub mod journey {
    pub use lasthop_analysis::journey::{Finding, Journey, Kind, Remark, Rewrite, Trail};
}

pub mod kernel {
    pub use lasthop_node::kernel::{btf, symbols};

    pub mod bpf {
        pub use lasthop_node::kernel::bpf::{
            Kind, MANY_KPROBES, MappedCounters, NETFILTER, entry_of, link_to_entry, link_to_functions, link_to_hook,
            load, module_btf, pin,
        };
    }

    pub mod layout {
        pub use lasthop_node::kernel::layout::{Cast, Function, Layout};
    }
}

pub mod model {
    pub use lasthop_model::{
        Action, Answer, ApiService, Backend, Basis, Call, Candidate, Conntrack, ConntrackState, Covering, Device,
        Direction, Discard, End, Endpoint, Ethernet, Fact, Facts, Family, Fate, FlowId, Fragment, Header, Headers,
        Holder, Holders, HoldersOf, HoldersOfMac, Hook, HookVisit, Icmp, IfIndex, Inner, Ip, IpsecFor, IpsecPolicy,
        IpsecWay, IpvsStep, Lack, Link, LinkAt, Listener, ListenersOn, Mac, Mode, NameOf, Namespace, NatMissOf,
        NearMiss, NearMissOf, Neighbour, NeighbourAt, NeighbourRule, NetnsId, NextHop, Outcome, Overlay, OverlaysFor,
        PacketId, PacketState, PeersOf, ProbeSet, Protocol, Proxy, ProxyAt, ProxyMode, ProxyProcess, ProxyProcessIn,
        Query, Question, RealServer, Receiver, Record, Route, RouteKind, RouteTo, RoutesTo, Routing, Rule, RuleMatch,
        ServiceHint, ServiceHintsFor, ServiceInApi, ServicePort, ServiceTag, ServicesAt, ShadowedBy, Sighting,
        SocketId, Stage, Sysctl, TcFilter, TcFiltersOn, Tcp, TcpFlags, Transport, Tunnel, TunnelKind, TunnelsIn, Udp,
        VirtualServer, VirtualServerAt,
    };
}

pub mod nla {
    pub use lasthop_rules::nla::{Attributes, Body, c_text};
}

pub mod recording {
    pub use lasthop_model::recording::{Ending, Error, MAJOR, MINOR, Reader, Writer};
}

pub mod redact {
    pub use lasthop_model::redact::{MAX_RECORDS, Secret, redact};
}

pub mod report {
    pub use lasthop_analysis::report::{
        Analysis, Coverage, Fate, Flow, Hop, Original, Outcome, Packet, Place, PlacedRule, Report, SCHEMA, Step,
        Translation, Verdict,
    };
}

pub mod rules {
    pub use lasthop_analysis::owners::kube_proxy::{ProxyRules, proxy_rules, services_at};
    pub use lasthop_rules::{
        Base, Bytes, Chain, Condition, Effect, Element, Engines, Extension, Hooked, IpsetKey, Layer, LegacyTable,
        Limit, Log, Marked, Nat, NatKind, Operator, Program, Set, Source, Span, Step, Table, Text, Value, Verdict,
        action, address_bytes, address_from, apply_verdict, big_endian, counted_walk, describe, host_endian, infer,
        mark_dropped, nat_miss, near_miss, observed_element, policy_text, prefix_length, shadowed_by, with_element,
    };

    pub mod ct {
        pub use lasthop_rules::ct::{DIRECTION, ESTABLISHED, INVALID, MARK, NEW, RELATED, STATE, STATUS, UNTRACKED};
    }

    pub mod fib {
        pub use lasthop_rules::fib::{ADDRESS_TYPE, DESTINATION, IIF, MARK, OIF, PRESENT, SOURCE};
    }

    pub mod meta {
        pub use lasthop_rules::meta::{
            IIF, IIFNAME, IIFTYPE, L4PROTO, LENGTH, MARK, NFPROTO, NFTRACE, OIF, OIFNAME, PKTTYPE, PROTOCOL,
        };
    }

    pub mod nft {
        pub use lasthop_rules::nft::{
            decode_base, decode_elements, decode_rule, decode_set, join_intervals, render, render_element,
        };
    }
}

pub mod session {
    pub use lasthop_node::session::{CommandOutput, Job, Observer, Plan, Progress, Stop, run};
}

pub mod tui {
    pub use lasthop_view::tui::{
        App, ComparisonView as Contrast, Feed, Host, Inbox, Look, Request, Update, channel, check_terminal, look, run,
    };
}

pub mod view {

    pub mod diff {
        pub use lasthop_view::diff::comparison;
    }

    pub mod findings {
        pub use lasthop_view::findings::findings;
    }

    pub mod fold {
        pub use lasthop_view::fold::{Kind, Line, every_hop, folded};
    }

    pub mod html {
        pub use lasthop_view::html::page;
    }

    pub mod json {
        pub use lasthop_view::json::{schema, write};
    }

    pub mod losses {
        pub use lasthop_view::losses::Losses;
    }

    pub mod pcapng {
        pub use lasthop_view::pcapng::write;
    }

    pub mod safe {
        pub use lasthop_view::safe::{html, is_unsafe, text};
    }

    pub mod style {
        pub use lasthop_view::style::{BAD, FAINT, GOOD, NAME, PLAIN, STRONG, Sign, UNSURE, paint};
    }

    pub mod text {
        pub use lasthop_view::text::{Options, flow, footer, headline, report};
    }

    pub mod words {
        pub use lasthop_view::words::{addresses, count, fate, hop, packet, rule, verdict_rules, walk, warnings};
    }
}
