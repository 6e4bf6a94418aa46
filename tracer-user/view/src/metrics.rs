//! `top`'s counts in Prometheus's text format.
//!
//! A counter must never fall, though a kind of loss may get other labels once it has been observed. So each scrape
//! adds the flows since the last one to the labels that their kind has by then.

use std::collections::BTreeMap;
use std::fmt::Write;

use lasthop_analysis::top::Kind;

use super::safe;

/// The most series of `lasthop_lost_flows_total`, one of which is for all that have no room.
pub const MAX_SERIES: usize = 512;
const LONGEST_LABEL: usize = 253;

/// The cause, the place, the owner and the Service.
type Labels = [String; 4];

#[derive(Default)]
pub struct Metrics {
    /// For each kind, its flows that are in a series.
    exported: BTreeMap<u64, u64>,
    /// Each series, with the kind that last added to it. It ends when that kind is forgotten.
    series: BTreeMap<Labels, (u64, u64)>,
    without_room: u64,
}

fn label(text: Option<&String>) -> String {
    let text: String = safe::text(text.map_or("", String::as_str)).chars().take(LONGEST_LABEL).collect();
    text.replace('\\', "\\\\").replace('"', "\\\"")
}

impl Metrics {
    /// The page for one scrape. `tallies` has each kind under its own number, with its flows so far.
    pub fn page(&mut self, tallies: &[(u64, Kind, u64)], unexamined: u64, observing: bool) -> String {
        for (id, kind, flows) in tallies {
            let new = flows.saturating_sub(self.exported.insert(*id, *flows).unwrap_or(0));
            let labels = [Some(&kind.cause), Some(&kind.place), kind.owner.as_ref(), kind.service.as_ref()].map(label);
            if self.series.len() < MAX_SERIES - 1 || self.series.contains_key(&labels) {
                let series = self.series.entry(labels).or_default();
                *series = (series.0 + new, *id);
            } else {
                self.without_room += new;
            }
        }
        self.exported.retain(|id, _| tallies.iter().any(|tally| tally.0 == *id));
        self.series.retain(|_, (_, id)| self.exported.contains_key(id));

        let mut page = String::from(
            "# HELP lasthop_lost_flows_total Flows that lost a packet.\n# TYPE lasthop_lost_flows_total counter\n",
        );
        let other = (["other", "", "", ""].map(String::from), unexamined + self.without_room);
        let series = self.series.iter().map(|(labels, series)| (labels, series.0));
        for ([cause, place, owner, service], flows) in series.chain([(&other.0, other.1)]) {
            let labels = format!(r#"cause="{cause}",place="{place}",owner="{owner}",service="{service}""#);
            let _ = writeln!(page, "lasthop_lost_flows_total{{{labels}}} {flows}");
        }
        page += "# HELP lasthop_observing Whether the full probes are attached.\n# TYPE lasthop_observing gauge\n";
        page + &format!("lasthop_observing {}\n", u8::from(observing))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind(cause: &str, place: &str) -> Kind {
        Kind { cause: cause.into(), place: place.into(), ..Kind::default() }
    }

    fn samples(page: &str) -> Vec<&str> {
        page.lines().filter_map(|line| line.strip_prefix("lasthop_lost_flows_total")).collect()
    }

    #[test]
    fn no_counter_falls_when_a_kind_is_explained_anew() {
        let mut metrics = Metrics::default();
        metrics.page(&[(1, kind("dropped", "a"), 2)], 0, true);
        let page = metrics.page(&[(1, kind("mtu", "a"), 5)], 1, false);
        let expected = [
            r#"{cause="dropped",place="a",owner="",service=""} 2"#,
            r#"{cause="mtu",place="a",owner="",service=""} 3"#,
            r#"{cause="other",place="",owner="",service=""} 1"#,
        ];
        assert_eq!(samples(&page), expected);
    }

    #[test]
    fn series_are_bounded_and_no_flow_goes_uncounted() {
        let tallies: Vec<_> = (0..2000).map(|id| (id, kind("mtu", &id.to_string()), 1)).collect();
        let page = Metrics::default().page(&tallies, 0, false);
        let counts: Vec<u64> =
            samples(&page).iter().map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect();
        assert_eq!((counts.len(), counts.iter().sum()), (MAX_SERIES, 2000));
    }

    #[test]
    fn a_name_stays_inside_its_label() {
        let page = Metrics::default().page(&[(1, kind("mtu", "a\"} 9\nevil\\"), 1)], 0, false);
        assert_eq!(samples(&page)[0], r#"{cause="mtu",place="a\"} 9\\x0aevil\\",owner="",service=""} 1"#);
    }
}
