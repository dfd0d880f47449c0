//! Operators' actions, from their arrival to the outcome that they wait for.

use std::mem;

use kproxy_gate::BootTime;
use kproxy_node::{Disk, Kind, Reason, local_flag::LocalFlag, lull::Lull};
use kproxy_policy::Mode;
use tokio::sync::oneshot;

use super::Owner;
use crate::{
    cluster::inputs::Link,
    handle::{Action, Failure, Request},
    host::Host,
};

const MOST_WAITING: usize = 256;

type Reply = oneshot::Sender<Result<(), Failure>>;

#[derive(Default)]
pub struct Requests {
    /// Restarts and rollbacks wait for a trial to end, and for the API server to show that it answers.
    queued: Vec<Request>,
    begun: Vec<(Awaited, Reply)>,
}

#[derive(Clone)]
enum Awaited {
    Outcome(Result<(), Failure>),
    /// A process that started after `asked`. It has to sync, unless it was forced.
    Restart {
        asked: BootTime,
        forced: bool,
    },
    Revision(String),
}

impl Requests {
    pub fn push(&mut self, request: Request) {
        self.begun.retain(|(_, reply)| !reply.is_closed());
        if self.queued.len() + self.begun.len() < MOST_WAITING {
            self.queued.push(request);
        } else {
            let _ = request.reply.send(Err(Failure::Refused("too many actions are waiting; try again later".into())));
        }
    }
}

impl<D: Disk, H: Host> Owner<D, H> {
    /// Begins whatever can be begun, and says whether anything was.
    pub(super) fn begin_requests(&mut self) -> bool {
        let queued = mem::take(&mut self.requests.queued);
        let before = queued.len();
        for request in queued {
            match self.begin(&request) {
                Some(awaited) => self.requests.begun.push((awaited, request.reply)),
                None => self.requests.queued.push(request),
            }
        }
        self.requests.queued.len() < before
    }

    /// `None` if it is too early.
    fn begin(&mut self, Request { action, caller, .. }: &Request) -> Option<Awaited> {
        let refused = |cause| Awaited::Outcome(Err(Failure::Refused(cause)));
        Some(match action {
            Action::Restart { force } => {
                let under_way = self.requests.begun.iter().find(|(it, _)| matches!(it, Awaited::Restart { .. }));
                if let Some((under_way, _)) = under_way {
                    return Some(under_way.clone());
                }
                let answers = self.api_answers()?;
                if answers.is_ok() && self.awaits_lull() {
                    return None;
                }
                match (answers, force) {
                    (Err(cause), false) => refused(format!("{cause}; use --force to restart all the same")),
                    (answers, _) => {
                        let restart = Awaited::Restart { asked: BootTime::now(), forced: answers.is_err() };
                        self.keeper.restart(&mut self.disk, caller).map_or_else(refused, |()| restart)
                    }
                }
            }
            Action::Rollback => {
                let answers = self.api_answers()?.map_err(|cause| format!("{cause}; try again when it answers"));
                answers.and_then(|()| self.keeper.roll_back(caller)).map_or_else(refused, Awaited::Revision)
            }
            Action::Retry if self.keeper.retry_here(caller) => Awaited::Outcome(Ok(())),
            Action::Retry => refused(
                "nothing is rejected, rolled back or waiting to be tried again here; see `kproxyctl status`".into(),
            ),
            Action::Unmanage { reason, duration } => {
                let flag = LocalFlag::new(reason.clone(), *duration, caller.clone());
                self.set_flag(
                    Some(&flag),
                    Kind::Unmanaged,
                    format!("the node's own flag was set: {}", flag.describe()),
                    caller,
                )
            }
            Action::Manage => self.set_flag(None, Kind::Managed, "the node's own flag was cleared".into(), caller),
            Action::Purge => {
                let purged = self.keeper.purge(&mut self.disk);
                self.purged = purged.is_ok();
                Awaited::Outcome(purged.map_err(Failure::Refused))
            }
        })
    }

    /// Whether a new kube-proxy could sync. `None` until that is known and no trial is under way.
    fn api_answers(&mut self) -> Option<Result<(), String>> {
        let seen = self.keeper.seen();
        // The keeper refuses those with a better reason.
        if self.keeper.journal().standing.mode.is_some_and(|mode| mode != Mode::Managed) {
            return Some(Ok(()));
        }
        match &self.link {
            _ if seen.in_trial() => None,
            Link::Connecting => None,
            Link::Down { cause } => {
                Some(Err(format!("the API server cannot be read ({cause}), so a new kube-proxy could not sync")))
            }
            Link::Up { .. } if seen.api_just_answered() => Some(Ok(())),
            Link::Up { .. } => {
                self.probe();
                None
            }
        }
    }

    fn awaits_lull(&mut self) -> bool {
        if let Some(errand) = self.keeper.ask_for_lull() {
            self.start(errand);
        }
        self.keeper.seen().lull() == Lull::Awaited
    }

    fn set_flag(&mut self, flag: Option<&LocalFlag>, kind: Kind, message: String, caller: &str) -> Awaited {
        let written = self.disk.write_local_flag(flag);
        if written.is_ok() && (flag.is_some() || self.keeper.seen().survey.local_flag.is_some()) {
            self.keeper.note_action(kind, message, None, caller);
        }
        let remedy = "free some space, or use the Node annotation `kproxy/unmanaged`";
        Awaited::Outcome(written.map_err(|error| Failure::Failed(format!("{error}; {remedy}"))))
    }

    pub(super) fn answer_requests(&mut self) {
        for (awaited, reply) in mem::take(&mut self.requests.begun) {
            match self.outcome(&awaited) {
                Some(outcome) => drop(reply.send(outcome)),
                None => self.requests.begun.push((awaited, reply)),
            }
        }
    }

    fn outcome(&self, awaited: &Awaited) -> Option<Result<(), Failure>> {
        let (seen, reason) = (self.keeper.seen(), self.keeper.reason());
        let failed = |cause: String| Some(Err(Failure::Failed(format!("{cause}; see `kproxyctl status`"))));
        match awaited {
            Awaited::Outcome(outcome) => Some(outcome.clone()),
            Awaited::Restart { asked, forced } => {
                let fresh = seen.proof.as_ref().filter(|proof| proof.started >= *asked);
                let patience = self.want.rollout.trial_timeout;
                if fresh.is_some_and(|proof| *forced || proof.first_sync.is_some()) {
                    Some(Ok(()))
                } else if seen.now().since(*asked) > patience {
                    failed(format!(
                        "{}s after the restart, kube-proxy {}",
                        patience.as_secs(),
                        seen.health().describe()
                    ))
                } else {
                    None
                }
            }
            Awaited::Revision(revision) => {
                let aim = self.want.aim(self.keeper.journal(), seen);
                let rejection = self.keeper.journal().rejections.iter().find(|it| it.target == *revision);
                if seen.in_trial() {
                    None
                } else if seen.settled().is_some_and(|(id, pod)| id.revision() == revision && pod.confirmed) {
                    Some(Ok(()))
                } else if let Some(rejection) = rejection {
                    failed(format!("revision {revision} was rejected: {}", rejection.cause))
                } else if aim.is_none_or(|aim| aim.revision.id != *revision) {
                    failed("the rollback was overtaken by another change".into())
                } else if reason.trouble().is_some() || *reason == Reason::ApiServerDown {
                    failed(format!("the rollback goes on in the background, but is held up: {reason}"))
                } else {
                    None
                }
            }
        }
    }
}
