//! `kubectl rollout restart` on the provider's DaemonSet, which becomes a stamp on the target like kproxy's own.
//!
//! The DaemonSet keeps its stamp for good, so a node remembers the last one that asks nothing more of it.

use super::{Cluster, Reconciler};
use crate::target::Target;

impl Reconciler {
    pub(super) fn follow_provider_restart(&mut self) {
        let Some(cluster) = &self.cluster else { return };
        let (asked, met) = (&cluster.desired.provider_restarted_at, &self.journal.provider_restarted_at);
        // A node that is held back has restarted what it runs, and goes on reporting that.
        let is_moot = self.observed.settled().is_none()
            || cluster.target.as_ref().zip(self.observed.confirmed()).is_some_and(|(target, own)| {
                target.revision.id == own.revision.id && own.provider_restarted_at == *asked
            });
        if met.is_none() || asked.is_some() && asked != met && is_moot {
            let stamp = asked.clone().unwrap_or_default();
            self.edit_journal().provider_restarted_at = Some(stamp);
        }
    }

    /// The stamp stays on until the next change, so that the fleet sees the node reach the target of its turn.
    pub(super) fn with_provider_restart(&self, target: Target, cluster: &Cluster) -> Target {
        let (asked, met) = (&cluster.desired.provider_restarted_at, &self.journal.provider_restarted_at);
        let stamped = Target { provider_restarted_at: asked.clone(), ..target.clone() };
        let has_arrived = self.observed.confirmed().is_some_and(|own| stamped.is_same_for_fleet(own));
        if asked != met || has_arrived { stamped } else { target }
    }
}
