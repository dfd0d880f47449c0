//! Schedules with a plot, for what chance would take too long to bring about. The same invariants hold in them.

use kproxy_proto::Status;
use kproxy_reconciler::Action;

pub use super::cluster::DEBUGS;
use super::{Schedule, TICK, cluster::CHANGES};

pub const NO_CHANGE: &str = CHANGES[0];
pub const GOOD_CHANGE: &str = CHANGES[1];

/// How a change has ended.
#[derive(Debug, PartialEq, Eq)]
pub struct Ending {
    /// The nodes that stopped their kube-proxy for it.
    pub touched: usize,
    /// The nodes that run it.
    pub updated: usize,
    pub is_halted: bool,
}

pub struct Story {
    schedule: Schedule,
    before: Vec<(Option<String>, u32)>,
}

impl Story {
    /// A fleet at rest, to which `change` has just been applied.
    pub fn of(change: &'static str, nodes: usize) -> Self {
        let mut schedule = Schedule::default();
        schedule.begin(nodes, (nodes / 10).max(2));
        schedule.converge();
        schedule.cluster.edit(|documents| documents.change = change);
        Self { before: schedule.running(), schedule }
    }

    pub fn wait(&mut self, seconds: u32) -> &mut Self {
        (0..seconds).for_each(|_| self.schedule.tick());
        self
    }

    /// Waits for the next live node to be in a trial, and returns it.
    fn next_trial(&mut self) -> usize {
        let is_tried =
            |it: &super::Machine| !it.is_dead && it.node.record.as_ref().is_some_and(|it| it.trial.is_some());
        let mut found =
            (0..super::TICKS_TO_CONVERGE).filter_map(|_| self.wait(1).schedule.machines.iter().position(is_tried));
        found.next().expect("a trial")
    }

    pub fn restart_api_server_in_a_trial(&mut self, seconds: u32) -> &mut Self {
        self.next_trial();
        self.schedule.cluster.is_down = true;
        self.wait(seconds).schedule.cluster.is_down = false;
        self.wait(60)
    }

    pub fn reboot_a_node_in_its_trial(&mut self) -> &mut Self {
        let index = self.next_trial();
        self.schedule.machines[index].node.reboot();
        self.schedule.machines[index].agent = None;
        self.wait(5)
    }

    pub fn lose_a_node_in_its_trial(&mut self) -> &mut Self {
        let index = self.next_trial();
        let machine = &mut self.schedule.machines[index];
        (machine.is_dead, machine.agent) = (true, None);
        self.schedule.cluster.fleet.coordinator.take_if(|coordinator| *coordinator == machine.name);
        self
    }

    /// Rolls the first node back, and then has the fleet retry, as after another node's halt.
    pub fn roll_back_and_retry(&mut self) -> &mut Self {
        self.schedule.converge();
        self.schedule.ask(0, Action::Rollback);
        self.schedule.converge();
        self.schedule.cluster.retry();
        self
    }

    /// Has full nodes wait long for their turn, while the kubelet collects the image that they pulled.
    pub fn fill_nodes_and_collect_images(&mut self) -> &mut Self {
        self.schedule.machines.iter_mut().for_each(|machine| machine.node.full = true);
        self.schedule.cluster.edit(|documents| documents.paused = true);
        self.wait(30);
        self.schedule.machines.iter_mut().for_each(|machine| machine.node.collect_images());
        self.wait(30).schedule.cluster.edit(|documents| documents.paused = false);
        self
    }

    /// Has the kubelet collect the new image of a node in its trial, before a container holds it.
    pub fn collect_an_image_in_a_trial(&mut self) -> &mut Self {
        for node in self.schedule.machines.iter_mut().map(|machine| &mut machine.node) {
            (node.full, node.verifies_images) = (true, false);
        }
        let index = self.next_trial();
        let node = &mut self.schedule.machines[index].node;
        node.manifests.clone().iter().for_each(|pod| node.kill_gate(pod));
        node.collect_images();
        self
    }

    pub fn apply(&mut self, change: &'static str) -> &mut Self {
        self.schedule.cluster.edit(|documents| documents.change = change);
        self
    }

    pub fn debug(&mut self, index: usize, documents: &str, seconds: u32) -> &mut Self {
        self.schedule.ask(index, Action::Debug { documents: documents.into(), duration: TICK * seconds });
        self
    }

    /// Has the first node that tries the change begin to debug as soon as it has confirmed it.
    pub fn debug_the_canary(&mut self, seconds: u32) -> usize {
        let index = self.next_trial();
        self.debug(index, DEBUGS[0], seconds);
        index
    }

    pub fn set_api_server_down(&mut self, is_down: bool) -> &mut Self {
        self.schedule.cluster.is_down = is_down;
        self
    }

    pub fn reboot(&mut self, index: usize, is_full: bool) -> &mut Self {
        let machine = &mut self.schedule.machines[index];
        machine.node.reboot();
        (machine.agent, machine.node.full) = (None, is_full);
        self
    }

    /// Each node's image, and its flags after a space.
    pub fn commands(&self) -> Vec<String> {
        let command = |it: &super::Machine| {
            let (_, revision) = it.node.serving().next()?;
            Some([std::slice::from_ref(&revision.image), &revision.command[1..]].concat().join(" "))
        };
        self.schedule.machines.iter().map(|machine| command(machine).unwrap_or_default()).collect()
    }

    pub fn pause_and_join(&mut self) -> &mut Self {
        self.schedule.cluster.edit(|documents| documents.paused = true);
        self.schedule.join();
        self
    }

    /// Goes on until some node's status is as described.
    pub fn until(&mut self, is_it: impl Fn(&Status) -> bool) -> Status {
        let mut found = (0..super::TICKS_TO_CONVERGE).filter_map(|_| self.wait(1).statuses().into_iter().find(&is_it));
        found.next().unwrap_or_else(|| panic!("no such status: {:#?}", self.statuses()))
    }

    pub fn statuses(&self) -> Vec<Status> {
        let agents = self.schedule.machines.iter().filter_map(|machine| machine.agent.as_ref());
        agents.filter_map(|agent| agent.status.as_deref().cloned()).collect()
    }

    /// Kills the first node's kube-proxy, whose successors are slow to sync.
    pub fn crash(&mut self) -> &mut Self {
        let machine = &mut self.schedule.machines[0];
        (machine.was_harmed, machine.node.sync_takes) = (true, super::TICK * 10);
        machine.node.kill_proxy();
        self.wait(1)
    }

    /// Runs until every live node is at rest on a kube-proxy that works.
    pub fn end(&mut self) -> Ending {
        self.schedule.converge();
        if let Some(violation) = self.schedule.violation() {
            panic!("{}\n{violation}", self.schedule.story.join("\n"));
        }
        let now = self.schedule.running();
        Ending {
            touched: self.before.iter().zip(&now).filter(|(before, now)| now.1 > before.1).count(),
            updated: now.iter().filter(|now| now.0 != self.before[0].0).count(),
            is_halted: !self.schedule.cluster.halted_at.is_empty(),
        }
    }
}
