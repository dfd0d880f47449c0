//! What must hold of the agents' decisions, and of a cluster at rest. It is judged from the models' own facts.

use std::{collections::BTreeSet, time::Duration};

use kproxy_fleet::{revision_of, rules_out};
use kproxy_gate::{PodId, Record, Trial};
use kproxy_proto::{Mode, Phase};
use kproxy_reconciler::{Action, Integrity, Kind, Target};

use super::{
    Schedule,
    cluster::{BROKEN, CHANGES, DISABLED},
    machine::Machine,
};
use crate::sim::{model::Behaviour, node::SimNode};

/// How late news may be, however often it is put off.
const LATEST_NEWS: Duration = Duration::from_secs(15);
/// For an agent to notice that kube-proxy has fallen silent.
const NOTICED_WITHIN: Duration = Duration::from_secs(50);

fn target<'a>(node: &'a SimNode, pod: &PodId) -> Option<&'a Target> {
    node.folders.get(pod)?.target.as_ref()
}

impl Schedule {
    /// `before` is from before the agent's last run.
    pub(super) fn check(&mut self, index: usize, (record, manifests): (Option<Record>, BTreeSet<PodId>)) {
        let (Machine { node, last, .. }, now) = (&mut self.machines[index], self.cluster.now);
        last.served = if node.is_served() { now } else { last.served };
        *if node.api_down { &mut last.api_down } else { &mut last.api_up } = now;
        last.alone = if node.foreign && node.flag.is_none() { last.alone } else { now };
        last.disk_failed = if node.read_only || node.unreadable { now } else { last.disk_failed };
        self.check_news(index);
        self.check_status(index);
        self.check_debug(index);

        let (before, Some(after)) = (record.unwrap_or_default(), self.machines[index].node.record.clone()) else {
            return;
        };
        if let (None, None, Some(trial)) = (&before.settled, &before.trial, &after.trial) {
            self.check_first_start(index, trial);
        }
        let Some(settled) = before.settled.as_ref().filter(|_| before.trial.is_none()) else { return };
        let Machine { node, last, agent, .. } = &mut self.machines[index];
        if agent
            .iter()
            .flat_map(|agent| &agent.status)
            .any(|it| it.mode() == Mode::Unmanaged && it.unmanaged.len() == 1)
            && node.flag.as_ref().and_then(|flag| flag.until).is_none_or(|it| it.as_second() > now.as_secs() as i64)
            && node.flag.as_ref().and_then(|flag| flag.since).is_some_and(|it| it.as_second() < now.as_secs() as i64)
        {
            let is_left_alone = after == before && manifests.contains(settled) == node.manifests.contains(settled);
            node.require(is_left_alone, "an unmanaged node's kube-proxy is left alone");
        }
        let is_undisturbed = after.trial.is_none() && after.restarts == before.restarts;
        node.require(
            is_undisturbed || now - last.api_up < LATEST_NEWS,
            "nothing is restarted while the API server is down",
        );
        if let Some(trial) = &after.trial {
            self.check_switch(index, settled, trial);
        }
    }

    fn check_first_start(&mut self, index: usize, trial: &Trial) {
        let (cluster, machine) = (&self.cluster, &mut self.machines[index]);
        let is_bad =
            target(&machine.node, &trial.pod).is_some_and(|it| Behaviour::of(&it.revision) != Behaviour::Works);
        let is_excused = machine.is_forced || machine.was_harmed || !cluster.halted_at.is_empty() && self.has_faults;
        machine.node.require(!is_bad || is_excused, "a node with no kube-proxy starts from what the fleet ran well");
    }

    fn check_switch(&mut self, index: usize, from: &PodId, trial: &Trial) {
        let (cluster, machine, now) = (&self.cluster, &self.machines[index], self.cluster.now);
        let (Some(old), Some(new)) = (target(&machine.node, from), target(&machine.node, &trial.pod)) else { return };
        let folder = &machine.node.folders[from];
        let is_repair = new.is_met_by(old) || folder.files == Integrity::Edited && old.is_met_by(new);
        let mut past = machine.node.journal.iter().flatten().flat_map(|journal| &journal.confirmed);
        let is_for_debug = new.is_debug || old.is_debug && past.any(|it| it.revision.id == new.revision.id);
        let needs_turn = folder.confirmed
            && !is_repair
            && !machine.is_forced
            && !is_for_debug
            && now - machine.last.served < LATEST_NEWS
            && !machine.node.journal.iter().flatten().any(|it| it.rollback.iter().any(|it| it.blames.is_some()));
        let is_halted = |(halted, since): (&String, &Duration)| {
            rules_out(halted, &new.key(), &old.revision.id) && now - *since > LATEST_NEWS
        };
        let is_halted = cluster.halted_at.iter().any(is_halted);
        let is_paused = cluster.documents.paused && now - cluster.edited_at > LATEST_NEWS;
        let in_turn = |it: &&Machine| {
            let is_open =
                it.node.record.iter().flat_map(|record| &record.trial).any(|trial| trial.is_open(&it.node.now));
            is_open && cluster.fleet.leases.get(&it.name).is_some_and(|lease| lease.accepted.is_some())
        };
        let has_turn = in_turn(&machine) && self.machines.iter().filter(in_turn).count() <= cluster.budget;
        let undoes_rollback =
            machine.rolled_back.as_ref().is_some_and(|(to, _)| *to != new.revision.id && !new.is_debug);
        let has_image =
            machine.node.images.contains(&new.revision.image) || now - machine.last.image_collected < LATEST_NEWS;

        let node = &mut self.machines[index].node;
        node.require(!needs_turn || !is_halted, "a halted revision reaches no other node");
        node.require(!needs_turn || !is_paused, "no switch starts while the rollout is paused");
        node.require(!needs_turn || has_turn, "a working node switches only in its turn, within the budget");
        node.require(!undoes_rollback, "a rollback stands until the change that it undid is changed");
        node.require(!trial.in_place || has_image, "a full node gives up its pod only for an image that it has");
    }

    fn check_debug(&mut self, index: usize) {
        let (fleet, node) = (&self.cluster.fleet, &mut self.machines[index].node);
        let mut named: Vec<_> = fleet.ledger.halts.iter().map(|halt| &halt.target).collect();
        named.extend(fleet.leases.values().flat_map(|it| it.report.suspects.iter().chain([&it.report.target])));
        let debugs = node.folders.values().flat_map(|folder| &folder.target).filter(|target| target.is_debug);
        let is_known = debugs.into_iter().any(|it| named.iter().any(|named| revision_of(named) == it.revision.id));
        node.require(!is_known, "a debug override is no concern of the fleet's");
        let is_kept = node.journal.iter().flatten().flat_map(|journal| &journal.confirmed).any(|it| it.is_debug);
        node.require(!is_kept, "no rollback can end on a debug override");
    }

    fn check_status(&mut self, index: usize) {
        let (Machine { node, agent, last, awake_since, .. }, now) = (&mut self.machines[index], self.cluster.now);
        let Some(status) = agent.as_ref().and_then(|agent| agent.status.as_ref()) else { return };
        let has_known = |since: Duration| now - since.max(*awake_since) > NOTICED_WITHIN;
        let is_wrong = status.healthy && status.mode() == Mode::Managed && has_known(last.served.min(last.api_up));
        let stays = has_known(last.alone.max(last.api_down).max(last.disk_failed));
        node.require(!is_wrong, "a status of healthy is true");
        node.require(!stays || node.serving().next().is_none(), "ours stops as soon as another is noticed");
    }

    fn check_news(&mut self, index: usize) {
        let (machine, cluster) = (&mut self.machines[index], &self.cluster);
        machine.rolled_back.take_if(|(_, change)| *change != cluster.documents.change);
        let Some(agent) = &mut machine.agent else { return };
        for (id, outcome) in agent.replies.drain(..) {
            self.story.push(format!("{:>5} {}: replied {outcome:?}", cluster.now.as_secs(), machine.name));
            let Some((Action::Rollback, ends_on)) = machine.asked.remove(&id).filter(|_| outcome.is_ok()) else {
                continue;
            };
            self.tally.rollbacks += 1;
            let settled = machine.node.record.as_ref().and_then(|record| record.settled.as_ref());
            let revision = settled.map(|pod| pod.revision().to_owned());
            machine.node.require(ends_on.is_none() || ends_on == revision, "a rollback ends on the last good revision");
            let is_saved = machine.node.journal.iter().flatten().any(|journal| journal.rollback.is_some());
            let is_settled =
                is_saved && machine.asked.is_empty() && cluster.edited_at + LATEST_NEWS < Duration::from_secs(id);
            machine.rolled_back = revision.filter(|_| is_settled).map(|revision| (revision, cluster.documents.change));
        }
        for entry in agent.news.drain(..) {
            self.story.push(format!("{:>5} {}: {}", cluster.now.as_secs(), machine.name, entry.message));
            self.tally.confirmations += u64::from(entry.kind == Kind::Confirmed);
            self.tally.debugs += u64::from(entry.message.ends_with("after debugging"));
            self.tally.interruptions += u64::from(entry.kind == Kind::Interrupted);
            if matches!(entry.kind, Kind::Rejected | Kind::Reverted) {
                self.tally.rejections += 1;
                let is_good = entry.image.starts_with("r.example/pr");
                machine
                    .node
                    .require(!is_good || machine.was_harmed, "a passing trouble is never blamed on the revision");
            }
        }
        self.tally.halts +=
            cluster.halted_at.values().filter(|since| **since == cluster.now && index == 0).count() as u64;
    }

    /// Whether `rollout restart` must reach the node: one that cannot read or pull its change is known not to restart.
    pub(super) fn can_restart(&self, machine: &Machine) -> bool {
        !machine.node.foreign && ![DISABLED, BROKEN, CHANGES[3]].contains(&self.cluster.documents.change)
    }

    pub(super) fn has_converged(&self, machine: &Machine) -> bool {
        let Some(status) = machine.agent.as_ref().and_then(|agent| agent.status.as_ref()) else {
            return machine.is_dead;
        };
        let (node, serving) = (&machine.node, machine.node.serving().collect::<Vec<_>>());
        if !machine.asked.is_empty() {
            return false;
        }
        if node.foreign || status.mode() == Mode::Disabled {
            // A node that runs no kube-proxy of ours holds no token.
            return serving.is_empty()
                && node.manifests.is_empty()
                && node.folders.is_empty()
                && node.slots_pod.is_none()
                && machine.token.is_none();
        }
        let [(pod, revision)] = serving[..] else { return false };
        let is_bad = CHANGES[3..].contains(&self.cluster.documents.change);
        let is_halted = self.cluster.halted_at.keys().any(|halted| revision_of(halted) == status.desired_revision);
        let is_explained = match status.pending.as_ref().map(|pending| pending.phase()) {
            None => revision.id == status.desired_revision || self.cluster.documents.change == BROKEN,
            Some(Phase::Held) => is_bad && is_halted || node.journal.iter().flatten().any(|it| it.rollback.is_some()),
            Some(Phase::Rejected | Phase::Blocked) => is_bad,
            Some(phase) => phase == Phase::Waiting && self.cluster.documents.paused,
        };
        let is_whole = node.folders.get(pod).is_some_and(|it| it.confirmed && it.files == Integrity::Intact);
        let has_parked = status.pending.as_ref().is_some_and(|pending| pending.phase() == Phase::Waiting);
        let is_alone = has_parked || node.manifests.iter().eq([pod]) && node.folders.len() == 1;
        is_explained
            && target(node, pod).is_some_and(|it| !it.is_debug)
            && status.healthy
            && node.is_served()
            && Behaviour::of(revision) == Behaviour::Works
            && is_whole
            && (has_parked
                || status.pending.is_some()
                || self.cluster.documents.change == BROKEN
                || node.is_well_placed(pod))
            && is_alone
    }
}
