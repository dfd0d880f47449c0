//! From what the cluster says and the node shows to a mode, and to what is desired in it.

use std::time::Duration;

use kproxy_policy::{Diagnostic, HostFacts, Mode, UnmanagedBy};

use super::{Cluster, Reconciler};
use crate::{
    cluster::Prepare,
    journal::{DesiredRevision, Entry, Hold, Kind, LastStatus},
    scan::Foreign,
    spec::Desired,
};

/// Edits that come closer together than this are one burst, and only its last is acted on.
const BURST: Duration = Duration::from_secs(2);

impl Reconciler {
    pub(super) fn settle_mode(&mut self) {
        self.follow_adoption();
        self.follow_provider_restart();
        let mut resolved = self.cluster.as_ref().map(|cluster| self.desired_by(cluster));
        resolved.take_if(|(.., status)| self.awaits_search(status.mode));
        let (flag, last) = (self.observed.files.local_flag.as_ref(), &self.journal.last_status);
        let (desired, errors, mut status) = resolved.unwrap_or_else(|| {
            (if flag.is_some() { Desired::Unmanaged } else { Desired::Unknown }, Vec::new(), last.under(flag))
        });
        if status.mode != last.mode {
            status.since = Some(self.wall);
            if let Some(mode) = status.mode {
                self.note(Entry::new(Kind::ModeChanged, format!("the node is {mode}: {}", status.reason), None));
            }
        }
        if status != self.journal.last_status {
            self.edit_journal().last_status = status;
        }
        if let Some(error) = errors.first().filter(|error| self.spec.errors.first() != Some(error)) {
            self.note(Entry::new(Kind::InvalidOverrides, format!("the overrides are not followed: {error}"), None));
        }
        (self.spec.desired, self.spec.errors) = (desired, errors);

        let stamp = self.spec.grant.retry.clone();
        if !stamp.is_empty() && stamp != self.journal.retried {
            // A rollback was asked for on this very node, so only a retry here ends it.
            self.forget_failures("kproxyctl rollout retry");
            self.edit_journal().retried = stamp;
        }
    }

    fn desired_by(&self, cluster: &Cluster) -> (Desired, Vec<Diagnostic>, LastStatus) {
        let Cluster { snapshot, desired: state, target, .. } = cluster;
        let (node, running, last) = (&snapshot.node, self.observed.confirmed(), &self.journal.last_status);
        let is_to_be_adopted =
            node.prepare == Some(Prepare::Adopt) || self.adopts_itself(cluster) && self.provider_has_had_its_time();
        // A newer provider may run in a mode that nothing states.
        let theirs = self.observed.scans.last.foreign_mode.as_deref().filter(|_| is_to_be_adopted);
        let from = running.map(|own| own.revision.proxy_mode()).or(theirs);
        let to = state.effective.as_ref().filter(|_| state.deferred.is_none());
        let mode_change = to.zip(from).map(|(to, from)| to.mode_change(from, &state.rollout));
        let errors: Vec<_> = state.errors.iter().cloned().chain(mode_change.and_then(Result::err)).collect();

        let host = self.host_facts(node.adopted);
        let (mode, reason) = kproxy_policy::mode(state, &host);
        let is_handed_over = node.adopted && state.covered_by.is_none() && host.foreign_static_pod.is_none();
        let desired = match (mode, target.clone().filter(|_| errors.is_empty())) {
            (Mode::Unmanaged, _) => Desired::Unmanaged,
            (Mode::Disabled, _) => Desired::Disabled,
            (Mode::Yielded, sound) => {
                Desired::Yielded { prepare: sound.filter(|_| is_to_be_adopted || is_handed_over) }
            }
            (Mode::Managed, Some(sound)) => Desired::Managed(self.with_provider_restart(sound, cluster)),
            (Mode::Managed, None) => Desired::Invalid { otherwise: target.clone() },
        };

        let holds = state.unmanaged.iter().map(|by| match by {
            UnmanagedBy::Entry { key } => Hold::Entry { key: key.clone() },
            UnmanagedBy::Annotation => Hold::Annotation,
        });
        let revision = state.effective.as_ref().zip(target.as_ref()).map(|(effective, target)| DesiredRevision {
            revision: target.revision.id.clone(),
            image: target.revision.image.clone(),
            source: effective.image_source,
        });
        let keeps_the_last = matches!(desired, Desired::Invalid { .. }) && running.is_some();
        let status = LastStatus {
            families: node.families.clone(),
            server_version: snapshot.cluster.server_version.clone(),
            mode: Some(mode),
            reason,
            holds: holds.collect(),
            desired: last.desired.clone().filter(|_| keeps_the_last).or(revision),
            ..last.clone()
        };
        (desired, errors, status)
    }

    /// On an `adopted` node, a foreign kube-proxy that has gone has gone for good.
    fn host_facts(&self, adopted: bool) -> HostFacts {
        let (observed, scans) = (&self.observed, &self.observed.scans);
        let ours_works = observed.settled().is_some_and(|(_, pod)| pod.confirmed);
        let may_return = !adopted && !ours_works && observed.trial().is_none();
        let foreign = scans.last.foreign.as_ref().or(scans.recent_foreign(observed.now).filter(|_| may_return));
        HostFacts {
            local_flag: observed.files.local_flag.as_ref().map(|flag| flag.describe()),
            foreign_process: foreign.map(Foreign::describe),
            foreign_static_pod: scans.last.foreign_static_pod.clone(),
            ours_works,
        }
    }

    /// Ends what held only for an earlier target, and debounces a burst of new ones.
    pub(super) fn follow_target(&mut self) {
        if let Desired::Managed(desired) = self.spec.desired.clone() {
            if self.journal.rollback.as_ref().is_some_and(|rollback| rollback.instead_of != desired.revision.id) {
                self.edit_journal().rollback = None;
            }
            let has_arrived = self.observed.confirmed().is_some_and(|own| desired.is_met_by(own));
            let stamp = Some(desired.restarted_at.unwrap_or_default());
            if self.journal.restarted_at.is_none() || has_arrived && self.journal.restarted_at != stamp {
                self.edit_journal().restarted_at = stamp;
            }
        }
        let (now, Some(key)) = (self.observed.now, self.inputs().target().map(|target| target.key())) else { return };
        match &self.last_target {
            Some((last, _)) if *last == key => {}
            Some((_, changed)) => {
                self.observed.forced.take_if(|forced| *forced != key);
                self.observed.debounce_until = if now.since(*changed) < BURST { now + BURST } else { now };
                self.last_target = Some((key, now));
            }
            None => self.last_target = Some((key, Default::default())),
        }
    }
}
