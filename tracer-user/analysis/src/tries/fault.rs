//! What makes two failed tries the work of one fault.

use std::net::IpAddr;

use lasthop_model::{Action, Backend};

use crate::report::{Flow, Outcome};

/// Each Service or pod has its own rule or place for these causes. Told apart by that, they would be a list of Services.
const OWN_TO_EACH: [&str; 5] =
    ["no-endpoints", "no-local-endpoints", "ipvs-no-backend", "no-listener", "accept-queue-full"];

/// It is made from the verdict alone, since most flows of a sweep have no hops.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Fault {
    NotFound(String),
    Cause(String),
    /// A Service's rule sends it to an address that no pod on that node holds.
    PodIsGone {
        node: String,
    },
    /// The objects behind the rule, such as one NetworkPolicy, which has a rule for each pod.
    Objects(Vec<String>),
    Rule {
        namespace: String,
        backend: Backend,
        place: String,
    },
    Answer(String),
    Place {
        outcome: Outcome,
        cause: Option<String>,
        namespace: String,
        reason: Option<String>,
        toward: Option<IpAddr>,
    },
}

impl Fault {
    pub fn of(flow: &Flow) -> Self {
        let (verdict, toward) = (&flow.verdict, flow.request.tried.as_ref().and_then(|tried| tried.toward));
        let namespace = verdict.place.namespace.clone();
        let objects = verdict.owner.iter().flat_map(|owner| &owner.objects).filter(|object| object.kind != "Service");
        let objects: Vec<String> = objects.map(|object| format!("{} {}", object.kind, object.name)).collect();
        let shared_rule = verdict.deciding_rule.as_ref().filter(|placed| {
            placed.matched.rule.service.is_none() && !matches!(placed.matched.rule.action, Action::Dnat(_))
        });
        match (verdict.cause.as_deref(), shared_rule, verdict.failure()) {
            _ if flow.was_not_found() => Self::NotFound(verdict.summary.clone()),
            (Some(cause), None, _) if OWN_TO_EACH.contains(&cause) => Self::Cause(cause.to_owned()),
            (Some("stale-dnat"), ..) => Self::PodIsGone { node: namespace },
            (Some(cause @ ("no-endpoints" | "no-local-endpoints")), ..) => Self::Cause(cause.to_owned()),
            _ if !objects.is_empty() => Self::Objects(objects),
            (_, Some(placed), _) => {
                let rule = &placed.matched.rule;
                Self::Rule { namespace: placed.namespace.clone(), backend: rule.backend, place: rule.place() }
            }
            (.., Some(failure)) => Self::Answer(failure),
            _ => {
                let (outcome, cause, reason) = (verdict.outcome, verdict.cause.clone(), verdict.place.reason.clone());
                Self::Place { outcome, cause, namespace, reason, toward }
            }
        }
    }
}
