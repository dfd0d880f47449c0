//! Opens and closes waves in the ledger.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{ANSWER_WITHIN, Pass, stopwatches::Timed, wants_turn};
use crate::{Halt, Ledger, NodeLease, Progress, Waves, revision_of};

/// A live node settles its suspicion well within this. A dead one must not hold the fleet for ever.
const LONGEST_SUSPICION: Duration = Duration::from_secs(900);

impl<'a> Pass<'a> {
    /// The nodes whose recorded turn can still lead to a switch.
    pub(super) fn open_turns(&mut self) -> BTreeSet<&'a str> {
        let mut open = BTreeSet::new();
        for waves in self.fleet.ledger.targets.values() {
            for node in &waves.turns {
                let is_open = match self.fleet.leases.get(node) {
                    // Until the Lease names the wave, an earlier coordinator's offer may yet arrive.
                    Some(lease) => lease.grant.wave < waves.wave || lease.spends_budget(),
                    // A live node makes its Lease again.
                    None => !self.stopwatches.has_lasted(Timed::MissingLease, node.clone(), ANSWER_WITHIN),
                };
                open.extend(is_open.then_some(node.as_str()));
            }
        }
        open
    }

    /// Returns a halt if that loses a second node.
    pub(super) fn close_turns(&self, target: &str, waves: &mut Waves, open: &BTreeSet<&str>) -> Option<Halt> {
        let mut lost = None;
        for node in waves.turns.extract_if(.., |node| !open.contains(node.as_str())) {
            match self.fleet.leases.get(&node) {
                Some(lease) if lease.report.has_reached(target) => {
                    waves.proven = waves.proven.saturating_add(1);
                    waves.canary.get_or_insert(node);
                }
                // It may have switched as soon as it had accepted, and have had no time to say so.
                Some(lease) if !lease.is_silent() || lease.accepted.is_none() => {}
                _ => lost = Some(node),
            }
        }
        waves.lose(lost?, target)
    }

    /// The nodes that suspect the target's revision of having harmed them.
    fn doubters(&mut self, target: &str) -> Vec<&'a String> {
        let suspects = |lease: &NodeLease| lease.report.suspects.as_deref() == Some(revision_of(target));
        let doubters = self.fleet.leases.iter().filter(|(_, lease)| suspects(lease) && !lease.is_silent());
        let is_recent = |node: &&String| {
            !self.stopwatches.has_lasted(Timed::Suspicion, format!("{node} {target}"), LONGEST_SUSPICION)
        };
        doubters.map(|(node, _)| node).filter(is_recent).collect()
    }

    /// Starts a wave for each target that may have one, within the budget that all share. False if there was none.
    pub(super) fn open_waves(&mut self, ledger: &mut Ledger, open: &BTreeSet<&str>) -> bool {
        let leases = &self.fleet.leases;
        let mut waiting: BTreeMap<&str, Vec<(&String, &NodeLease)>> = BTreeMap::new();
        let mut spent = open.len();
        for (node, lease) in leases.iter().filter(|(node, _)| !open.contains(node.as_str())) {
            // A turn that the ledger does not know counts too: the ledger may have been deleted.
            if lease.spends_budget() {
                spent += 1;
            } else if wants_turn(ledger, lease) {
                waiting.entry(&lease.report.target).or_default().push((node, lease));
            }
        }
        let budget = self.fleet.budget(self.rollout).saturating_sub(spent);
        let past_waves = leases.values().map(|lease| lease.grant.wave).chain(ledger.targets.values().map(|w| w.wave));
        let wave = past_waves.max().unwrap_or(0).saturating_add(1);

        // The least advanced target first, so that a wide rollout does not keep a new one waiting.
        let mut waiting: Vec<_> = waiting.into_iter().collect();
        waiting.sort_by_key(|(target, _)| ledger.targets.get(*target).map_or(0, |waves| waves.proven));
        let mut left = budget;
        for (target, mut nodes) in waiting {
            let waves = ledger.targets.entry(target.to_owned()).or_default();
            // While a revision is in doubt, only a node that it has already touched tries it again.
            let doubters = self.doubters(target);
            nodes.retain(|(node, _)| doubters.is_empty() || doubters.contains(node));
            if nodes.is_empty() || !waves.turns.is_empty() || waves.soaking().is_some() {
                continue;
            }
            // A node that has wasted a turn goes to the back.
            let wasted =
                |lease: &NodeLease| if waves.wave > 0 && lease.grant.wave >= waves.wave { lease.grant.wave } else { 0 };
            nodes.sort_by_key(|(_, lease)| (wasted(lease), is_full(lease), lease.grant.wave));
            if waves.proven == 0 && doubters.is_empty() && is_full(nodes[0].1) && self.expects_better_canary(target) {
                continue;
            }
            let width = waves.proven.saturating_add(1).min(left).min(nodes.len());
            if width > 0 {
                waves.turns = nodes[..width].iter().map(|(node, _)| (*node).clone()).collect();
                waves.wave = wave;
                left -= width;
            }
        }
        left < budget
    }

    /// A full node has no parked pod to go back to, so it goes first only if no other gets ready in time.
    fn expects_better_canary(&mut self, target: &str) -> bool {
        self.aiming_at(target).any(|lease| lease.report.progress == Progress::Preparing && !lease.is_silent())
            && !self.stopwatches.has_lasted(Timed::OnlyFullNodes, target.to_owned(), self.rollout.trial_timeout)
    }

    /// Whether `waves` are of a rollout that is still going on. If its target comes back after another, the old proof
    /// must not count. A dead node's report names the old target for ever, so one sign would not be enough.
    pub(super) fn is_current(&self, target: &str, waves: &Waves, wave_opened: bool) -> bool {
        let canary = waves.canary.as_ref().and_then(|node| self.fleet.leases.get(node));
        let canary_left = canary.is_some_and(|lease| !["", target].contains(&lease.report.target.as_str()));
        let overtaken = || wave_opened && !self.has_followers(target);
        !waves.turns.is_empty()
            || waves.wave > 0 && !canary_left && self.aiming_at(target).next().is_some() && !overtaken()
    }
}

fn is_full(lease: &NodeLease) -> bool {
    lease.report.progress == Progress::Ready { in_place: true }
}
