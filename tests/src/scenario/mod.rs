//! A scenario: a fault on the lab, a client that meets it, what lasthop must say, and the repair.

mod advice;
mod client;
mod expect;
mod fixture;
mod step;
mod tripwire;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub use self::client::Client;
pub use self::expect::{Expect, hops, judge, occurs, said};
pub use self::step::Step;
use crate::lab::{Disguise, Finished, Lab, Topology, in_guest};

#[derive(Clone)]
pub struct Scenario {
    pub name: &'static str,
    /// What is going on, in one sentence.
    pub story: &'static str,
    /// Needs a module, or a setting of the whole kernel.
    pub guest_only: bool,
    /// A guest takes ten seconds for it, so CI may run it only natively.
    pub repeated_in_ci_guest: bool,
    /// It is about the pods' bridge, so it does not apply where they are routed.
    pub bridged_only: bool,
    topology: Topology,
    pub client: Client,
    /// It makes more events than a debug build reads in time on an emulated processor.
    noisy: bool,
    staging: Vec<Step>,
    pub expected: Vec<Expect>,
    /// A pattern for the report's first line.
    first_line: &'static str,
    repair: Vec<Step>,
    /// The repair begins with the command that the verdict suggests.
    follows_advice: bool,
    /// After the repair, if it is not the same.
    next_client: Option<Client>,
}

impl Scenario {
    pub fn new(name: &'static str, story: &'static str, client: Client) -> Self {
        let (staging, expected, first_line, repair) = Default::default();
        Self {
            name,
            story,
            guest_only: false,
            repeated_in_ci_guest: true,
            bridged_only: false,
            topology: Topology::Bridged,
            client,
            noisy: false,
            staging,
            expected,
            first_line,
            repair,
            follows_advice: false,
            next_client: None,
        }
    }

    pub fn guest_only(self) -> Self {
        Self { guest_only: true, ..self }
    }

    pub fn bridged_only(self) -> Self {
        Self { bridged_only: true, ..self }
    }

    pub fn noisy(self) -> Self {
        Self { noisy: true, ..self }
    }

    pub fn stage(mut self, steps: impl IntoIterator<Item = Step>) -> Self {
        self.staging.extend(steps);
        self
    }

    pub fn expect(mut self, expected: impl IntoIterator<Item = Expect>) -> Self {
        self.expected.extend(expected);
        self
    }

    pub fn first_line(self, first_line: &'static str) -> Self {
        Self { first_line, ..self }
    }

    /// The steps that make the scenario's twin, which must be delivered.
    pub fn repair(mut self, steps: impl IntoIterator<Item = Step>) -> Self {
        self.repair.extend(steps);
        self
    }

    /// The twin is made by the very command that the verdict suggests. Only [`Self::prove_and_test`] can do that.
    pub fn repair_as_suggested(self) -> Self {
        Self { follows_advice: true, ..self }
    }

    /// For a fault that lies with the client: its twin is another client.
    pub fn instead(self, client: Client) -> Self {
        Self { next_client: Some(client), ..self }
    }

    /// The same scenario among routed pods, if it applies there.
    pub fn routed(&self) -> Option<Self> {
        (!self.bridged_only).then(|| Self { topology: Topology::Routed, ..self.clone() })
    }

    pub fn build(&self, disguise: Disguise) -> Result<Lab> {
        let lab = Lab::laid_out(self.topology, disguise)?;
        self.staging.iter().try_for_each(|step| step.take(&lab)).context("staging failed")?;
        Ok(lab)
    }

    /// Shows, without lasthop, that the client fails where there is a fault, and succeeds where there is none.
    pub fn prove(&self) -> Result<()> {
        let lab = self.build(Disguise::default())?;
        let Some(twin) = self.twin() else { return self.client.succeeds(&lab) };
        self.client.fails(&lab)?;
        self.mend(&lab)?;
        twin.succeeds(&lab).context("after the repair")
    }

    /// Traces the fault and its twin, and judges the answers. `fixtures` is a folder for the recordings.
    pub fn test(&self, disguise: Disguise, fixtures: Option<&Path>) -> Result<()> {
        let lab = self.build(disguise)?;
        self.trace_fault(&lab, fixtures)?;
        // A trace takes a guest seconds, so it leaves out the twins that can run natively.
        let Some(twin) = self.twin().filter(|_| self.guest_only || !in_guest()) else { return Ok(()) };
        self.mend(&lab)?;
        match self.topology {
            Topology::Bridged => self.trace_twin(&lab, twin, fixtures),
            // Only this shows that the repair works there. A trace too would nearly double these tests' time.
            Topology::Routed => twin.succeeds(&lab).context("after the repair"),
        }
    }

    /// [`Self::prove`] and [`Self::test`] in one lab, for a fault whose staging starts a real program. `install`
    /// brings that program into the lab first.
    pub fn prove_and_test(mut self, install: fn(&Lab) -> Result<()>) -> Result<()> {
        self.staging.insert(0, Step::Do(install));
        let (lab, twin) = (self.build(Disguise::default())?, self.twin().context("the scenario has no repair")?);
        self.client.fails(&lab)?;
        let flow = self.trace_fault(&lab, None)?;
        advice::show_owner(&lab, &flow["verdict"])?;
        if self.follows_advice {
            advice::follow(&lab, &flow["verdict"])?;
        }
        self.mend(&lab)?;
        twin.succeeds(&lab).context("after the repair")?;
        self.trace_twin(&lab, twin, None)
    }

    /// Returns the flow that was judged.
    fn trace_fault(&self, lab: &Lab, fixtures: Option<&Path>) -> Result<Value> {
        let (live, flow) = self.trace(lab, self.name, &self.client, &self.expected)?;
        judge_first_line(lab, &live, self.first_line, self.twin().is_none())?;
        fixtures.map_or(Ok(()), |folder| fixture::save(folder, self.name, &live, &self.expected))?;
        Ok(flow)
    }

    fn trace_twin(&self, lab: &Lab, twin: &Client, fixtures: Option<&Path>) -> Result<()> {
        let name = format!("{}-repaired", self.name);
        let (live, _) = self.trace(lab, &name, twin, &Expect::HEALTHY).context("after the repair")?;
        judge_first_line(lab, &live, "✓ ", true).context("after the repair")?;
        fixtures.map_or(Ok(()), |folder| fixture::save(folder, &name, &live, &Expect::HEALTHY))
    }

    fn trace(&self, lab: &Lab, name: &str, client: &Client, expected: &[Expect]) -> Result<(Finished, Value)> {
        let buffer = if self.noisy && in_guest() { "--buffer 32768" } else { "" };
        let live = lab.lasthop(&client.trace_arguments(&format!("--json -w {name}.hop {buffer}")))?;
        let flow = judge_trace(lab, name, &live, expected)?;
        Ok((live, flow))
    }

    pub fn mend(&self, lab: &Lab) -> Result<()> {
        self.repair.iter().try_for_each(|step| step.take(lab)).context("the repair failed")?;
        // A lookup that has sent its last request before the repair would still fail, and the twin's packet with it.
        let mut asking = ["client", "node-a", "node-b"].into_iter();
        asking.try_for_each(|namespace| lab.run(namespace, "ip neighbour flush nud incomplete").map(drop))
    }

    /// The client of the repaired twin. A healthy scenario has none.
    pub fn twin(&self) -> Option<&Client> {
        self.next_client.as_ref().or((self.follows_advice || !self.repair.is_empty()).then_some(&self.client))
    }
}

/// The sign may be ✓ only if the client `succeeds`, as [`Scenario::prove`] shows without lasthop, and ✗ only if not.
fn judge_first_line(lab: &Lab, live: &Finished, pattern: &str, succeeds: bool) -> Result<()> {
    let text = lasthop::view::text::report(&serde_json::from_str(&live.stdout)?, Default::default());
    let text = anstream::adapter::strip_str(&text).to_string();
    let first = text.lines().next().unwrap_or_default();
    ensure!(!first.starts_with(if succeeds { '✗' } else { '✓' }), "the sign belies the client's result:\n{text}");
    ensure!(occurs(&lab.spell(pattern), first), "the first line lacks {pattern:?}:\n{text}");
    Ok(())
}

fn judge_trace(lab: &Lab, name: &str, live: &Finished, expected: &[Expect]) -> Result<Value> {
    let flows = live.flows()?;
    let mut lost = flows.iter().filter(|flow| flow["verdict"]["outcome"] != "delivered");
    // A proxy whose own flow fails may refuse its client's too.
    let lost = lost.clone().rfind(|flow| flow.get("opened_by").is_some()).or(lost.next());
    let flow = lost.or(flows.last()).with_context(|| format!("no flow: {live:#?}"))?;
    if let Err(error) = judge(lab, flow, expected) {
        anyhow::bail!("{error}\n\n{}{}", lab.lasthop(&format!("show {name}.hop"))?.stdout, live.stderr);
    }
    let status = match flow["verdict"]["outcome"].as_str() {
        Some("delivered") => 0,
        Some("left-node" | "unknown") => 3,
        _ => 1,
    };
    ensure!(live.status == Some(status), "exit status {:?}, not {status}\n{}", live.status, live.stderr);
    let replay = lab.lasthop(&format!("show --json {name}.hop"))?.expect_status(status)?;
    ensure!(replay == live.stdout, "`show --json` differs from the live report");
    Ok(flow.clone())
}
