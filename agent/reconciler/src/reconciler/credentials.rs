//! Keeping kube-proxy's credentials for as long as the node needs them, and no longer.

use std::time::Duration;

use super::Reconciler;
use crate::{
    effect::{Effect, Task},
    probe::Answer,
    proof::Health,
    spec::Desired,
    token::{Credentials, Token},
};

/// The agent's own copy of the CA changes without an event that is worth watching for.
/// A removal that failed is tried again at the same pace.
const WRITE_INTERVAL: Duration = Duration::from_secs(20);

impl Reconciler {
    pub(super) fn hold_token(&mut self, token: Token, age: Option<Duration>) {
        let jitter = fastrand::Rng::with_seed(self.config.seed ^ self.observed.now.0).f64();
        self.credentials.hold(token, age, jitter, self.observed.now);
    }

    pub(super) fn tend_credentials(&mut self) {
        let is_needed = !self.observed.files.pods.is_empty() || self.inputs().target().is_some();
        let node_uid = self.cluster.as_ref().map(|cluster| cluster.snapshot.node.uid.clone());
        let node_uid = node_uid.filter(|_| is_needed && !self.watches.node_was_deleted);
        let runs_none = matches!(self.spec.desired, Desired::Yielded { .. } | Desired::Disabled) && !is_needed;
        if let Some(node_uid) = &node_uid {
            self.renew_and_write(node_uid);
        } else if runs_none {
            self.remove_credentials();
        }
        self.observed.token_since = node_uid.and_then(|uid| self.credentials.good_since(&uid, self.observed.now));

        let is_accepted = self.credentials.held.as_ref().is_some_and(|held| held.answer == Some(Answer::Accepted));
        let was_revoked = self.journal.last_status.token_revoked;
        let is_revoked = self.watches.node_was_deleted
            || self.credentials.refusal().is_some()
            || was_revoked && !(is_accepted && self.observed.token_since.is_some());
        if is_revoked != was_revoked {
            self.edit_journal().last_status.token_revoked = is_revoked;
        }
    }

    fn remove_credentials(&mut self) {
        if !self.credentials.are_unwanted {
            self.credentials = Credentials { are_unwanted: true, ..Credentials::default() };
            self.observed.probes = Default::default();
            self.settle_link();
        }
        let (now, credentials) = (self.observed.now, &mut self.credentials);
        if credentials.written != Some(Ok(())) && now >= credentials.write_at {
            credentials.write_at = now + WRITE_INTERVAL;
            self.effects.push(Effect::WriteCredentials(None));
        }
    }

    fn renew_and_write(&mut self, node_uid: &str) {
        let (now, credentials) = (self.observed.now, &mut self.credentials);
        credentials.are_unwanted = false;
        if !credentials.needs_renewal(node_uid, self.observed.health() == Health::Refused, now) {
            credentials.request_failure = None;
        } else if !credentials.requesting && now >= credentials.retry.until && self.observed.link.up_since().is_some() {
            credentials.requesting = true;
            self.effects.push(Effect::Start(Task::RequestToken { node_uid: node_uid.into() }));
        }
        if let Some(held) = credentials.held.as_ref().filter(|_| now >= credentials.write_at) {
            credentials.write_at = now + WRITE_INTERVAL;
            self.effects.push(Effect::WriteCredentials(Some(held.token.clone())));
        }
    }
}
