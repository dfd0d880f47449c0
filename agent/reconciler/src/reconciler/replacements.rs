//! When to look for a product that serves the node in kube-proxy's place. Nothing watches for one.

use std::time::Duration;

use kproxy_policy::Mode;

use super::Reconciler;
use crate::{
    attempt::Attempt,
    cluster::ReplacementSigns,
    effect::{Effect, Task},
    spec::Desired,
};

/// A search of the whole cluster counts for this long.
const FRESH: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    Cluster,
    /// Only what an earlier search found.
    Known,
}

#[derive(Default)]
pub(super) struct Replacements {
    /// They stand when a later search fails.
    pub signs: ReplacementSigns,
    pub search: Option<Attempt<Scope, Result<(), String>>>,
}

impl Replacements {
    /// Why the last search failed, while the node waits for one.
    pub fn error(&self) -> Option<&String> {
        self.search.as_ref()?.outcome.as_ref()?.as_ref().err()
    }
}

impl Reconciler {
    /// Whether a node in `mode` has to wait for a search before it starts kube-proxy. Begins what is due.
    pub(super) fn awaits_search(&mut self, mode: Option<Mode>) -> bool {
        let Some(cluster) = &self.cluster else { return false };
        let (now, state) = (self.observed.now, &mut self.replacements);
        let has_begun = matches!(self.spec.desired, Desired::Managed(_) | Desired::Invalid { .. });
        let is_moot = has_begun || self.observed.settled().is_some() || cluster.desired.overrules_replacements;
        let is_fresh = state.search.as_ref().is_some_and(|it| {
            it.subject == Scope::Cluster && it.outcome == Some(Ok(())) && now.since(it.ended_at) < FRESH
        });
        let waits = mode == Some(Mode::Managed) && !is_moot && !is_fresh;
        let rechecks = mode == Some(Mode::Yielded) && cluster.desired.replacement.is_some() && !state.signs.is_empty();
        if let Some(search) = &mut state.search {
            search.outcome.take_if(|outcome| outcome.is_err() && !waits);
        }
        let is_urgent = waits && state.error().is_none();
        let is_due = state.search.as_ref().is_none_or(|it| it.may_retry(now) || is_urgent && !it.running);
        if (waits || rechecks) && is_due {
            // Thousands of nodes may yield for good, so they read only what they found.
            let known = Some(state.signs.clone()).filter(|signs| !waits && !signs.daemon_sets.is_empty());
            Attempt::start(&mut state.search, if known.is_some() { Scope::Known } else { Scope::Cluster });
            self.effects.push(Effect::Start(Task::FindReplacements { known }));
        }
        waits
    }

    pub(super) fn replacements_found(&mut self, found: Result<ReplacementSigns, String>) {
        let (now, state) = (self.observed.now, &mut self.replacements);
        let Some(scope) = state.search.as_ref().map(|search| search.subject) else { return };
        Attempt::end(&mut state.search, &scope, found.map(|signs| state.signs = signs), now);
    }
}
