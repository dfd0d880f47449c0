//! One seeded life of a small cluster: first under faults, then left in peace, and at last restarted in waves.

mod agent;
mod cluster;
mod faults;
mod machine;
mod promises;
pub mod stories;

use std::time::Duration;

use fastrand::Rng;
use kproxy_reconciler::Event;

use self::{
    agent::{Agent, Surroundings},
    cluster::{CHANGES, Cluster},
    machine::Machine,
};
use super::{model::Sabotage, node::SimNode};

const TICK: Duration = Duration::from_secs(1);
const FIRST_NODES: usize = 3;
const FAULTY_TICKS: u32 = 360;
/// Longer than the longest backoffs and a rollout together.
const TICKS_TO_CONVERGE: u32 = 4000;
const TICKS_AT_REST: u32 = 30;

/// What the schedules went through, to show that they reach what they are meant to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub confirmations: u64,
    pub rejections: u64,
    pub interruptions: u64,
    pub agent_deaths: u64,
    pub halts: u64,
    pub rollbacks: u64,
    /// That passed their trial, and were gone back from.
    pub debugs: u64,
}

#[derive(Default)]
struct Schedule {
    rng: Rng,
    sabotage: Option<Sabotage>,
    cluster: Cluster,
    machines: Vec<Machine>,
    has_faults: bool,
    tally: Tally,
    story: Vec<String>,
}

/// Runs the schedules with these seeds, and stops at the first that breaks an invariant.
pub fn run_many(mut seeds: impl Iterator<Item = u64>, sabotage: Option<Sabotage>) -> Result<Tally, String> {
    seeds.try_fold(Tally::default(), |tally, seed| {
        let rng = Rng::with_seed(seed);
        let mut schedule = Schedule { rng, sabotage, has_faults: true, tally, ..Schedule::default() };
        schedule.live();
        match schedule.violation() {
            None => Ok(schedule.tally),
            Some(violation) => Err(format!("{}\nseed {seed}, {violation}", schedule.story.join("\n"))),
        }
    })
}

impl Schedule {
    fn live(&mut self) {
        self.begin(FIRST_NODES, 2);
        let one_fault_in = self.rng.u32(3..30);
        for _ in 0..FAULTY_TICKS {
            if self.rng.u32(..one_fault_in) == 0 {
                self.disturb();
            }
            self.tick();
        }
        self.calm_down();
        self.converge();

        let before = self.running();
        self.tell("agents restarted".into());
        self.machines.iter_mut().for_each(|machine| machine.agent = None);
        (0..TICKS_AT_REST).for_each(|_| self.tick());
        self.require(self.running() == before, "a restart of the agent restarts no kube-proxy");

        let halts = self.cluster.fleet.ledger.halts.clone();
        let must_restart: Vec<_> = self.machines.iter().map(|machine| self.can_restart(machine)).collect();
        self.tell("rollout restart".into());
        self.cluster.edit(|documents| documents.restarts += 1);
        self.converge();
        let nodes = before.iter().zip(self.running()).zip(must_restart);
        let kept = nodes.into_iter().all(|((old, new), must)| old.0 == new.0 && (!must || new.1 > old.1));
        self.require(kept, "a fleet-wide restart restarts what each node runs");
        self.require(self.cluster.fleet.ledger.halts == halts, "a fleet-wide restart leaves the halts as they are");
        let is_tidy = |it: &Machine| !self.can_restart(it) || it.node.kernel.modes.len() == 1;
        self.require(self.machines.iter().all(is_tidy), "after a fleet-wide restart, only one mode has rules");
    }

    fn begin(&mut self, nodes: usize, budget: usize) {
        self.cluster.budget = budget;
        self.cluster.edit(|documents| documents.change = CHANGES[0]);
        self.cluster.keep_history();
        (0..nodes).for_each(|_| self.join());
    }

    fn join(&mut self) {
        let (full, sync_takes) = (self.rng.u8(..5) == 0, TICK * self.rng.u32(..4));
        let mut node = SimNode { sabotage: self.sabotage, full, sync_takes, ..SimNode::default() };
        (node.short_of_memory, node.kernel.has_long_connections) = (self.rng.u8(..3) == 0, self.rng.bool());
        // A full node that has to move could not, as it has no room for both kinds of pod.
        (node.no_static_pods, node.verifies_images) = (self.rng.u8(..3) == 0, !full && self.rng.bool());
        self.machines.push(Machine { name: format!("n{}", self.machines.len()), node, ..Machine::default() });
    }

    fn converge(&mut self) {
        let activity =
            |it: &Self| (it.cluster.writes, it.machines.iter().map(|it| it.node.writes).sum::<u64>(), it.running());
        let mut quiet = 0;
        for _ in 0..TICKS_TO_CONVERGE {
            let before = activity(self);
            self.tick();
            let is_still = before == activity(self) && self.machines.iter().all(|it| self.has_converged(it));
            quiet = if is_still { quiet + 1 } else { 0 };
            if quiet == TICKS_AT_REST || self.violation().is_some() {
                return;
            }
        }
        let stuck = self.machines.iter().find(|machine| !self.has_converged(machine));
        let status = stuck.map(|it| (&it.name, &it.asked, it.agent.as_ref().map(|agent| &agent.status)));
        self.require(false, &format!("every node converges once faults stop, but: {status:?}"));
    }

    /// Each node's revision, and how many processes it has started.
    fn running(&self) -> Vec<(Option<String>, u32)> {
        let revision = |node: &SimNode| node.serving().next().map(|(_, revision)| revision.id.clone());
        self.machines.iter().map(|machine| (revision(&machine.node), machine.node.starts)).collect()
    }

    fn violation(&self) -> Option<String> {
        self.machines.iter().find_map(|it| Some(format!("{} {}", it.name, it.node.violations.first()?)))
    }

    fn require(&mut self, holds: bool, invariant: &str) {
        let holds = holds || self.violation().is_some();
        self.machines[0].node.require(holds, invariant);
    }

    fn tell(&mut self, line: String) {
        if self.violation().is_none() {
            self.story.push(format!("{:>5} {line}", self.cluster.now.as_secs()));
        }
    }

    fn tick(&mut self) {
        if self.violation().is_some() {
            return;
        }
        self.cluster.now += TICK;
        self.cluster.keep_history();
        self.machines.iter_mut().for_each(|machine| machine.node.now.time = machine.node.now.time + TICK);
        for index in (0..2).flat_map(|_| 0..self.machines.len()).collect::<Vec<_>>() {
            let (machine, rng, has_faults) = (&mut self.machines[index], &mut self.rng, self.has_faults);
            if machine.is_dead {
                continue;
            }

            if !has_faults && machine.is_stranded() {
                machine.reinstall();
            }
            if machine.node.tick(|| has_faults && rng.u8(..5) == 0) {
                machine.agent.iter_mut().for_each(|agent| agent.events.push_back(Event::FilesChanged));
            }
            machine.node.api_down = self.cluster.is_down || machine.node.is_cut_off();
            let before = (machine.node.record.clone(), machine.node.manifests.clone());
            self.run_agent(index);
            self.check(index, before);
        }
    }

    fn run_agent(&mut self, index: usize) {
        let (machine, now) = (&mut self.machines[index], self.cluster.now);
        // A dead agent may stay away for longer than a trial.
        let stays_away = machine.agent.is_none() && self.has_faults && now > TICK && self.rng.u8(..40) != 0;
        let is_away = stays_away || now < machine.frozen_until;
        if is_away || machine.agent.is_none() || machine.node.api_down {
            self.cluster.fleet.coordinator.take_if(|coordinator| *coordinator == machine.name);
        }
        if is_away || machine.agent.is_none() {
            machine.awake_since = now;
        }
        if machine.agent.is_none() {
            machine.asked.clear();
        }
        if !is_away {
            let Machine { name, node, token, agent, .. } = machine;
            let (cluster, rng, has_faults) = (&mut self.cluster, &mut self.rng, self.has_faults);
            let world = &mut Surroundings { name, node, token, cluster, rng, has_faults };
            agent.get_or_insert_with(|| Agent::start(world)).run(world);
        }
        if machine.node.writes_left == Some(0) {
            (machine.agent, machine.node.writes_left) = (None, None);
            self.tally.agent_deaths += 1;
            self.story.push(format!("{:>5} {}: the agent died", now.as_secs(), machine.name));
        }
    }
}
