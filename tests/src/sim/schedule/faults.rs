//! What befalls the cluster and its nodes, and what operators do to them.

use std::time::Duration;

use kproxy_reconciler::{Action, Event, Integrity, Request};

use super::{
    Schedule, TICK,
    cluster::{BROKEN, CHANGES, DEBUGS, DISABLED},
};
use crate::sim::{model::Behaviour, node::Folder};

const MOST_NODES: usize = 5;

impl Schedule {
    pub(super) fn disturb(&mut self) {
        let index = self.rng.usize(..self.machines.len());
        let what = match self.rng.u8(..12) {
            0..=3 => self.disturb_cluster(),
            4..=6 => self.operate(index),
            7 => self.debug(index),
            _ => self.disturb_node(index),
        };
        self.tell(what);
    }

    fn disturb_cluster(&mut self) -> String {
        let (cluster, rng) = (&mut self.cluster, &mut self.rng);
        match rng.u8(..16) {
            _ if cluster.is_down => cluster.is_down = false,
            0..=7 => cluster.edit(|documents| documents.change = CHANGES[rng.usize(..CHANGES.len())]),
            8 => cluster.edit(|documents| documents.change = if rng.bool() { DISABLED } else { BROKEN }),
            9 => cluster.edit(|documents| documents.restarts += 1),
            10 | 11 => cluster.edit(|documents| documents.paused = !documents.paused && rng.bool()),
            12 => {
                cluster.is_down = true;
                for machine in &mut self.machines {
                    // Two that each end just as the node goes back cannot be told from the revision's doing.
                    machine.outages += u32::from(machine.node.record.as_ref().is_some_and(|it| it.trial.is_some()));
                    machine.was_harmed |= machine.outages > 1;
                }
            }
            13 | 14 => {
                cluster.retry();
                return "rollout retry".into();
            }
            _ if self.machines.len() < MOST_NODES => self.join(),
            _ => {}
        }
        let cluster = &self.cluster;
        format!("{} nodes, API server down: {}, {:?}", self.machines.len(), cluster.is_down, cluster.documents)
    }

    fn operate(&mut self, index: usize) -> String {
        let mut past = self.machines[index].node.journal.iter().flatten().flat_map(|journal| &journal.confirmed);
        let has_bad_past = past.any(|it| Behaviour::of(&it.revision) == Behaviour::CrashesLater);
        let action = match self.rng.u8(..8) {
            _ if self.machines[index].node.flag.is_some() => Action::Manage,
            0 | 1 => Action::Restart { force: false },
            // An operator who goes back to a bad revision gets it, and the node would never be at rest.
            2..=5 if !has_bad_past => Action::Rollback,
            2..=5 => Action::Retry,
            6 => Action::Retry,
            _ => Action::Unmanage { reason: String::new(), duration: self.rng.bool().then_some(TICK * 30) },
        };
        self.ask(index, action)
    }

    fn debug(&mut self, index: usize) -> String {
        let documents = DEBUGS[if self.rng.bool() { 0 } else { self.rng.usize(..DEBUGS.len()) }].into();
        let start = Action::Debug { documents, duration: TICK * self.rng.u32(5..120) };
        let action = if self.rng.u8(..4) == 0 { Action::EndDebug } else { start };
        self.ask(index, action)
    }

    pub(super) fn ask(&mut self, index: usize, action: Action) -> String {
        let (machine, id) = (&mut self.machines[index], self.cluster.now.as_secs());
        let Some(agent) = machine.agent.as_mut().filter(|_| self.cluster.now >= machine.frozen_until) else {
            return format!("{}: no agent to ask", machine.name);
        };
        // Going back from a trial that is bound to fail ends on what ran before it.
        let (record, folders) = (machine.node.record.clone().unwrap_or_default(), &machine.node.folders);
        let revision = |pod| Some(&folders.get(pod)?.target.as_ref()?.revision);
        let is_doomed = record
            .trial
            .as_ref()
            .and_then(|trial| revision(&trial.pod))
            .is_some_and(|it| !Behaviour::of(it).passes_trial());
        let good = record.settled.as_ref().filter(|pod| is_doomed && folders.get(pod).is_some_and(|it| it.confirmed));
        let ends_on =
            good.filter(|_| action == Action::Rollback && machine.asked.is_empty()).map(|pod| pod.revision().into());

        agent.events.push_back(Event::Request(Request { id, action: action.clone(), caller: "an operator".into() }));
        if matches!(action, Action::Retry | Action::Rollback) {
            (machine.is_forced, machine.rolled_back) = (true, None);
            machine.asked.values_mut().for_each(|(_, ends_on)| *ends_on = None);
        }
        machine.asked.insert(id, (action.clone(), ends_on));
        format!("{}: {action:?}", machine.name)
    }

    fn disturb_node(&mut self, index: usize) -> String {
        let (machine, rng, now) = (&mut self.machines[index], &mut self.rng, self.cluster.now);
        let (pod, node, often) = (rng.choice(machine.node.folders.keys()).cloned(), &mut machine.node, rng.bool());
        let what = match (rng.u8(..22), pod) {
            _ if node.read_only || node.unreadable || node.foreign => {
                (node.read_only, node.unreadable, node.foreign) = Default::default();
                "is well again"
            }
            (0..=4, _) => {
                node.writes_left = Some(rng.u32(..8));
                "the agent will die"
            }
            (5, _) => {
                node.reboot();
                machine.agent = None;
                "reboot"
            }
            (6 | 7, _) => {
                (node.read_only, node.unreadable) = (often, !often);
                machine.agent.take_if(|_| rng.bool());
                "the disk fails"
            }
            (8, _) => {
                machine.frozen_until = now + TICK * rng.u32(21..200);
                "the agent hangs"
            }
            (9 | 10, _) => {
                machine.was_harmed = true;
                if often {
                    node.kill_proxy()
                } else {
                    node.freeze_proxy()
                }
                "kube-proxy is killed or frozen"
            }
            (11, Some(pod)) => {
                node.kill_gate(&pod);
                machine.gates_killed += 1;
                machine.was_harmed |= machine.gates_killed > 2;
                "a gate is killed"
            }
            (12, Some(pod)) => {
                node.withdraw(&pod);
                "a manifest is deleted"
            }
            (13, Some(pod)) => {
                node.folders
                    .entry(pod)
                    .and_modify(|it| it.files = if often { Integrity::Lost } else { Integrity::Edited });
                "a pod's files are lost or edited"
            }
            // The record is all that says what to go back to, and a node that is cut off has no other way out.
            (14, _)
                if !node.is_cut_off()
                    && node.record.as_ref().is_none_or(|it| it.trial.as_ref().is_none_or(|it| !it.in_place)) =>
            {
                node.record = None;
                "the record is lost"
            }
            (15, _) => {
                (node.journal, machine.rolled_back) = (Some(Err("damaged".into())), None);
                machine.asked.values_mut().for_each(|(_, ends_on)| *ends_on = None);
                "the journal is damaged"
            }
            (20, _) if !node.full => {
                node.toggle_static_pods();
                machine.was_harmed = true;
                "the kubelet gains or loses its static pod folder"
            }
            (21, _) if node.slots_pod.is_some() => {
                node.delete_slots_pod();
                machine.gates_killed += 1;
                machine.was_harmed |= machine.gates_killed > 2;
                "the slots' pod is deleted"
            }
            (16, _) => {
                node.foreign = true;
                "a foreign kube-proxy starts"
            }
            _ => {
                node.collect_images();
                machine.last.image_collected = now;
                "unused images are collected"
            }
        };
        machine.agent.iter_mut().for_each(|agent| agent.events.push_back(Event::FilesChanged));
        format!("{}: {what}", machine.name)
    }

    /// Ends the faults, and leaves a change that can be made or safely refused.
    pub(super) fn calm_down(&mut self) {
        self.tell("the faults end".into());
        (self.has_faults, self.cluster.is_down) = (false, false);
        let mut all_have_fallback = true;
        for machine in &mut self.machines {
            let node = &mut machine.node;
            machine.agent.take_if(|_| node.writes_left == Some(0));
            (node.read_only, node.unreadable, node.writes_left, node.flag) = Default::default();
            machine.frozen_until = Duration::ZERO;
            let settled = node.record.as_ref().and_then(|record| node.folders.get(record.settled.as_ref()?));
            let works =
                |it: &&Folder| it.target.as_ref().is_some_and(|it| Behaviour::of(&it.revision) == Behaviour::Works);
            all_have_fallback &= settled
                .filter(works)
                .is_some_and(|it| it.confirmed && it.target.is_some() && it.files != Integrity::Edited);
        }
        let has_lost_nodes = self.cluster.fleet.ledger.halts.iter().any(|halt| halt.cause.contains("fell silent"));
        let is_safe = all_have_fallback && !has_lost_nodes && !self.machines.iter().any(|machine| machine.was_harmed);
        self.cluster.edit(|documents| {
            documents.paused = false;
            if !is_safe && documents.change != DISABLED {
                documents.change = "images: {kubeProxy: r.example/proxy:v1.34.3}";
            }
        });
    }
}
