//! kube-proxy's token: when to ask for a new one, and whether there is one to depend on.

use std::{fmt, time::Duration};

use jiff::Timestamp;
use kproxy_gate::BootTime;

use crate::{attempt::Backoff, probe::Answer};

const LONGEST_BETWEEN_RENEWALS: Duration = Duration::from_secs(24 * 3600);
/// A token that is refused although it is this new is not the cause.
const SHORTEST_BETWEEN_RENEWALS: Duration = Duration::from_secs(30);

/// With its own claims, as the server may have shortened its life.
#[derive(Clone, PartialEq, Eq)]
pub struct Token {
    pub secret: String,
    pub node_uid: String,
    pub issued: Timestamp,
    pub expires: Timestamp,
}

impl fmt::Debug for Token {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "a token until {}", self.expires)
    }
}

#[derive(Clone, Debug)]
pub struct HeldToken {
    pub token: Token,
    /// Zero if an earlier agent got it.
    pub since: BootTime,
    /// The last that the API server gave to it. Its claims do not show that its account is gone.
    pub answer: Option<Answer>,
    renew_at: BootTime,
    dead_at: BootTime,
}

#[derive(Clone, Debug, Default)]
pub struct Credentials {
    pub held: Option<HeldToken>,
    pub requesting: bool,
    pub retry: Backoff,
    pub request_failure: Option<String>,
    /// How the files were last written, if they have been since the token came.
    pub written: Option<Result<(), String>>,
    pub write_at: BootTime,
    /// The node runs no kube-proxy of ours, so `written` is of the files' removal.
    pub are_unwanted: bool,
}

impl Credentials {
    /// `age` is `None` for a token that has just been issued, whatever this node's clock says. `jitter` is from 0 to 1.
    pub fn hold(&mut self, token: Token, age: Option<Duration>, jitter: f64, now: BootTime) {
        let lifetime = token.expires.duration_since(token.issued).unsigned_abs();
        let renewal = (lifetime / 2).min(LONGEST_BETWEEN_RENEWALS).mul_f64(0.9 + 0.1 * jitter);
        let (since, age) = age.map_or((now, Duration::ZERO), |age| (BootTime::default(), age));
        let (renew_at, dead_at) = (now + renewal.saturating_sub(age), now + lifetime.saturating_sub(age));
        *self = Self { held: Some(HeldToken { token, since, answer: None, renew_at, dead_at }), ..Self::default() };
    }

    pub fn request_failed(&mut self, cause: &str, now: BootTime) {
        self.retry.fail(now, Duration::from_secs(2), Duration::from_secs(30));
        (self.requesting, self.request_failure) = (false, Some(format!("cannot renew it: {cause}")));
    }

    fn valid_for(&self, node_uid: &str, now: BootTime) -> Option<&HeldToken> {
        self.held.as_ref().filter(|held| held.token.node_uid == node_uid && now < held.dead_at)
    }

    /// Since when a token that is good for this Node has been in kube-proxy's files.
    pub fn good_since(&self, node_uid: &str, now: BootTime) -> Option<BootTime> {
        self.valid_for(node_uid, now)
            .filter(|_| self.written == Some(Ok(())) && self.refusal().is_none())
            .map(|held| held.since)
    }

    pub fn needs_renewal(&self, node_uid: &str, is_refused: bool, now: BootTime) -> bool {
        let is_refused =
            is_refused || self.held.as_ref().is_some_and(|it| matches!(it.answer, Some(Answer::Unauthorized(_))));
        self.valid_for(node_uid, now).is_none_or(|held| {
            now >= held.renew_at
                || is_refused
                    && (held.since == BootTime::default() || now.since(held.since) > SHORTEST_BETWEEN_RENEWALS)
        })
    }

    pub fn refusal(&self) -> Option<&String> {
        match self.held.as_ref()?.answer.as_ref()? {
            Answer::Unauthorized(cause) | Answer::Forbidden(cause) => Some(cause),
            Answer::Accepted | Answer::Unreachable(_) => None,
        }
    }

    pub fn trouble(&self) -> Option<&String> {
        self.request_failure.as_ref().or(self.refusal()).or(self.written.as_ref()?.as_ref().err())
    }
}
