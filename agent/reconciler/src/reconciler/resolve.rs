//! What the cluster asks of this node, worked out again whenever anything that it depends on has changed.

use std::sync::Arc;

use kproxy_policy::{ClusterSnapshot, Overrides};

use super::{Cluster, Reconciler};
use crate::{
    cluster::{Prepare, ReplacementSigns},
    effect::Effect,
    journal::{Entry, Kind},
    spec::KnownGood,
    target::Target,
};

impl Reconciler {
    pub(super) fn resolve(&mut self) {
        let Some(snapshot) = self.watches.snapshot.clone() else { return };
        let running = self.observed.confirmed().cloned();
        let mut facts = snapshot.node.facts.clone();
        facts.host_addresses = self.observed.scans.last.addresses.clone();
        facts.static_pods = self.inputs().static_pod_limits();
        facts.running = running.as_ref().map(|own| own.revision.clone());
        if running.is_some() {
            // They no longer matter, and nothing would keep them true.
            self.replacements.signs = ReplacementSigns::default();
        }
        let (known, signs) = (self.cluster.as_ref(), &self.replacements.signs);
        if known.is_some_and(|it| Arc::ptr_eq(&it.snapshot, &snapshot) && it.facts == facts && it.signs == *signs) {
            return;
        }

        let signs = signs.clone();
        let desired = kproxy_policy::resolve(&signs.added_to(snapshot.cluster.clone()), &facts, &self.journal.memory);
        if let Some(deferred) = desired.deferred.as_ref().filter(|_| desired.memory != self.journal.memory) {
            self.note(Entry::new(Kind::Skipped, deferred.clone(), None));
        }
        if desired.memory != self.journal.memory {
            self.edit_journal().memory = desired.memory.clone();
        }
        self.spec.rollout = desired.rollout.clone();
        self.spec.pull_secrets = desired.effective.as_ref().map(|it| it.pull_secrets.clone()).unwrap_or_default();
        self.effects.push(Effect::JoinFleet { node_uid: snapshot.node.uid.clone(), rollout: desired.rollout.clone() });
        self.spec.is_adopting = snapshot.node.prepare == Some(Prepare::Adopt);
        let digest = snapshot.cluster.overrides.digest();
        if self.cluster.as_ref().is_none_or(|known| known.snapshot.cluster.overrides.digest() != digest) {
            self.forget_fleet_record();
        }
        let target = if desired.deferred.is_some() { running } else { Target::of(&desired) };
        self.cluster = Some(Cluster { snapshot, facts, signs, target, desired });
        self.published.config_of = None;
        self.resolve_known_good();
    }

    pub(super) fn resolve_known_good(&mut self) {
        let read = self.observed.fleet_read.as_ref().and_then(|read| read.outcome.as_ref());
        let (Some(Ok(record)), Some(Cluster { snapshot, facts, .. })) = (read, &self.cluster) else { return };
        let mut resolve = |overrides: &Overrides| {
            let cluster = ClusterSnapshot { overrides: overrides.clone(), ..snapshot.cluster.clone() };
            let desired = kproxy_policy::resolve(&cluster, facts, &self.journal.memory);
            for secret in desired.effective.iter().flat_map(|effective| &effective.pull_secrets) {
                self.spec.pull_secrets.extend((!self.spec.pull_secrets.contains(secret)).then(|| secret.clone()));
            }
            Target::of(&desired).filter(|_| desired.errors.is_empty()).map(Target::unstamped)
        };
        let (ran_well, provider) =
            (record.ran_well.iter().filter_map(&mut resolve).collect(), resolve(&Overrides::default()));
        self.spec.known_good = Some(KnownGood { halts: record.halts.clone(), ran_well, provider });
    }

    /// It is read afresh when it is next needed.
    pub(super) fn forget_fleet_record(&mut self) {
        (self.spec.known_good, self.observed.fleet_read) = Default::default();
        self.observed.unstartable.clear();
    }
}
