//! One node's side of the protocol: what it writes in its Lease, when it may switch, and when it needs a coordinator.

use std::time::{Duration, Instant};

use crate::{Grant, Progress, Report, Seat};

/// A switch must start this soon after its turn was accepted, so that a node that is cut off cannot use an old one.
const START_WITHIN: Duration = Duration::from_secs(5);
/// The acceptance stands for longer, so that it also covers a switch that started at the last moment.
const ACCEPT_FOR: Duration = Duration::from_secs(10);

/// The part of its Lease that only the node may write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Post {
    pub report: Report,
    pub accepted: Option<String>,
    pub answered: u64,
}

impl Post {
    pub fn is_shown_by(&self, seat: &Seat) -> bool {
        (&self.report, &self.accepted, self.answered) == (&seat.report, &seat.accepted, seat.answered)
    }
}

/// Why a node wants there to be a coordinator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    /// A new target or roll call is a new need, for which the waits start afresh.
    Turn { target: String, roll_call: u64 },
    /// A turn is over or a trial has failed. A live coordinator deals with that at once.
    Settlement,
}

struct Acceptance {
    token: String,
    target: String,
    at: Instant,
}

#[derive(Default)]
pub struct Member {
    acceptance: Option<Acceptance>,
}

impl Member {
    /// What the Lease should hold. Call [`Self::posted`] once it does.
    pub fn post(&mut self, seat: &Seat, report: Report, paused: bool, now: Instant) -> Post {
        let switching = report.progress == Progress::Switching;
        self.acceptance.take_if(|ours| {
            !(switching || report.is_ready() && ours.target == report.target && now < ours.at + ACCEPT_FOR)
        });
        let accepted = match &self.acceptance {
            Some(ours) => Some(ours.token.clone()),
            // An agent that restarts in mid-trial still spends the budget.
            None if switching => seat.accepted.clone(),
            None => (report.is_ready() && offers_turn(seat, &report, paused)).then(|| seat.version.clone()),
        };
        Post { report, accepted, answered: seat.grant.roll_call }
    }

    /// `post` was written. `at` is from before the write, as the coordinator may have seen it since.
    pub fn posted(&mut self, post: Post, at: Instant) {
        if self.acceptance.is_none() && post.report.is_ready() {
            self.acceptance = post.accepted.map(|token| Acceptance { token, target: post.report.target, at });
        }
    }

    /// The grant as the node may obey it: with a turn only once that is accepted, and while it is fresh and unused.
    pub fn grant(&self, seat: &Seat, report: &Report, paused: bool, now: Instant) -> Grant {
        let usable =
            |ours: &&Acceptance| report.is_ready() && now < ours.at + START_WITHIN && offers_turn(seat, report, paused);
        let turn = self.acceptance.as_ref().filter(usable).map(|ours| ours.target.clone());
        // A new Lease has no stamp, which is no order to retry.
        let retry = if seat.grant.retry.is_empty() { &report.retried } else { &seat.grant.retry };
        Grant { turn, halt: seat.grant.halt.clone(), retry: retry.clone(), ..Grant::default() }
    }

    /// When time alone next changes something.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let ours = self.acceptance.as_ref()?;
        [ours.at + START_WITHIN, ours.at + ACCEPT_FOR].into_iter().find(|deadline| *deadline > now)
    }
}

fn offers_turn(seat: &Seat, report: &Report, paused: bool) -> bool {
    !paused && seat.grant.turn.as_ref() == Some(&report.target) && seat.grant.halt_of(&report.target).is_none()
}

pub fn need(seat: &Seat, paused: bool) -> Option<Need> {
    let halted = seat.grant.halt_of(&seat.report.target).is_some();
    match seat.report.progress {
        _ if seat.accepted.is_some() => None,
        Progress::Ready { .. } if !paused && !halted => {
            Some(Need::Turn { target: seat.report.target.clone(), roll_call: seat.grant.roll_call })
        }
        Progress::Failed { trial: true, .. } if !halted && !seat.report.target.is_empty() => Some(Need::Settlement),
        _ => seat.grant.turn.is_some().then_some(Need::Settlement),
    }
}
