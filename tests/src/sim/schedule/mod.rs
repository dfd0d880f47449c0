//! One seeded life of a node: the real keeper on a [`SimNode`], first under faults and then left in peace.

mod agent;
mod checks;
mod faults;

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use kproxy_gate::BootTime;
use kproxy_node::{Errand, Goal, Keeper, Outside, Target, Want};
use kproxy_policy::{Revision, Rollout};
use serde_json::json;

use super::{Sabotage, SimNode};

const TICK: Duration = Duration::from_secs(1);
const FAULTY_TICKS: u32 = 240;
/// Longer than the longest backoff and trial together.
const TICKS_TO_CONVERGE: u32 = 3000;
const TICKS_AT_REST: u32 = 30;
/// How long the agent may go on believing that the API server answers.
const LATEST_NEWS: Duration = Duration::from_secs(4);

/// What a schedule went through, to show that the schedules reach what they are meant to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub confirmations: u64,
    pub rejections: u64,
    pub interruptions: u64,
    pub agent_deaths: u64,
}

struct Schedule {
    rng: Rng,
    node: SimNode,
    agent: Option<Keeper>,
    want: Want,
    outside: Outside,
    api_changed: BootTime,
    errands: Vec<Errand>,
    /// Whether a trial of a good revision may fairly have failed.
    proxy_was_harmed: bool,
    has_faults: bool,
    tally: Tally,
    story: Vec<String>,
}

/// Runs `count` schedules, and stops at the first that breaks an invariant.
pub fn run_many(count: u64, sabotage: Option<Sabotage>) -> Result<Tally, String> {
    (0..count).try_fold(Tally::default(), |tally, seed| run(seed, sabotage, tally))
}

fn run(seed: u64, sabotage: Option<Sabotage>, tally: Tally) -> Result<Tally, String> {
    let mut rng = Rng::with_seed(seed);
    let node = SimNode { sabotage, full: rng.u8(..5) == 0, sync_takes: TICK * rng.u32(..4), ..SimNode::default() };
    let rollout = Rollout { trial_timeout: TICK * 40, soak: TICK * 4, ..Rollout::default() };
    let mut schedule = Schedule {
        rng,
        node,
        agent: None,
        want: Want { goal: Goal::Run(target(0)), rollout, ..Want::default() },
        outside: Outside::default(),
        api_changed: BootTime::default(),
        errands: Vec::new(),
        proxy_was_harmed: false,
        has_faults: true,
        tally,
        story: Vec::new(),
    };
    schedule.live();
    match schedule.node.violations.first() {
        None => Ok(schedule.tally),
        Some(violation) => Err(format!("{}\nseed {seed}, {violation}", schedule.story.join("\n"))),
    }
}

/// The first three work.
fn target(number: usize) -> Target {
    let (image, config) = match number {
        3 => ("missing", json!({})),
        4 => ("busybox", json!({})),
        5 => ("no-iptables", json!({})),
        6 => ("proxy", json!({"bindAddressHardFail": true})),
        7 => ("proxy", json!({"clientConnection": {"qps": 0.0001}})),
        2 => ("proxy", json!({"mode": "nftables"})),
        _ => ("proxy", json!({})),
    };
    let revision =
        Revision { id: format!("r{number}"), image: format!("{image}:{number}"), config, ..Revision::default() };
    Target { revision: Arc::new(revision), restarted_at: None, user_fields: Vec::new() }
}

impl Schedule {
    fn live(&mut self) {
        let one_fault_in = self.rng.u32(3..30);
        for _ in 0..FAULTY_TICKS {
            if self.rng.u32(..one_fault_in) == 0 {
                self.disturb();
            }
            self.tick();
        }
        self.calm_down();
        let mut quiet = 0;
        for _ in 0..TICKS_TO_CONVERGE {
            let before = (self.node.writes, self.node.starts);
            self.tick();
            quiet = if self.has_converged() && before == (self.node.writes, self.node.starts) { quiet + 1 } else { 0 };
            if quiet == TICKS_AT_REST || !self.node.violations.is_empty() {
                break;
            }
        }
        let reason = self.agent.as_ref().map(|agent| agent.reason().clone());
        self.node.require(quiet == TICKS_AT_REST, &format!("the node converges once faults stop, but: {reason:?}"));

        let starts = self.node.starts;
        self.agent = None;
        (0..TICKS_AT_REST).for_each(|_| self.tick());
        self.node.require(self.node.starts == starts, "a restart of the agent restarts no kube-proxy");
    }

    fn tell(&mut self, line: String) {
        self.story.push(format!("{:>8} {line}", self.node.now.time.0));
    }

    fn is_late(&mut self) -> bool {
        self.has_faults && self.rng.u8(..5) == 0
    }

    fn tick(&mut self) {
        self.node.now.time = self.node.now.time + TICK;
        for _ in 0..2 {
            let (rng, has_faults) = (&mut self.rng, self.has_faults);
            self.node.tick(|| has_faults && rng.u8(..5) == 0);
            if !self.is_late() {
                self.run_agent();
            }
        }
    }
}
