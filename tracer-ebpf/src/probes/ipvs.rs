//! IPVS. Only the packet is read, so these work where modules have no BTF.

use super::stage_kprobe::stage_kprobe;

stage_kprobe!(lasthop_vs_schedule, 1, IPVS_SCHEDULE);
stage_kprobe!(lasthop_vs_leave, 1, IPVS_NO_BACKEND);
stage_kprobe!(lasthop_vs_nat, 0, IPVS_NAT);
stage_kprobe!(lasthop_vs_direct, 0, IPVS_DIRECT);
stage_kprobe!(lasthop_vs_tunnel, 0, IPVS_TUNNEL);
