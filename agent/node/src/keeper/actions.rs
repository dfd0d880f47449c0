//! What an operator can ask for. A refusal gives the cause, then the remedy.

use kproxy_policy::Mode;

use super::Keeper;
use crate::{Disk, Entry, Kind, Reason, Target, journal::Rollback};

impl Keeper {
    /// Returns once the gate has been told. Like a rollback, it is for a node that is not in a trial.
    pub fn restart(&mut self, disk: &mut impl Disk, caller: &str) -> Result<(), String> {
        let target = self.managed_target()?;
        self.bump_restarts(disk).map_err(|error| format!("{error}; free some space, or mount the disk writable"))?;
        self.note_action(Kind::Restarted, "a restart was asked for".into(), target.as_ref(), caller);
        Ok(())
    }

    /// Returns the revision that the node now heads for.
    pub fn roll_back(&mut self, caller: &str) -> Result<String, String> {
        let running = self.managed_target()?.map(|target| target.revision.id.clone());
        let previous = self.journal.confirmed.iter().rfind(|target| Some(&target.revision.id) != running.as_ref());
        let to =
            previous.cloned().ok_or("this node has confirmed no earlier revision; change the overrides instead")?;
        let instead_of = self.journal.standing.desired.as_ref().map(|it| it.revision.clone()).unwrap_or_default();
        let revision = to.revision.id.clone();
        self.note_action(Kind::RolledBack, format!("a rollback to {revision} was asked for"), Some(&to), caller);
        self.journal.rejections.retain(|rejection| rejection.target != revision);
        self.journal.rollback = (revision != instead_of).then_some(Rollback { to, instead_of });
        Ok(revision)
    }

    /// [`Self::retry`] on this node alone. A failed trial has halted its revision here too, so it takes no turn.
    pub fn retry_here(&mut self, caller: &str) -> bool {
        let is_halted = matches!(self.reason, Reason::Halted(_) | Reason::Rejected { trial: true, .. });
        if is_halted {
            self.seen.insisted = self.aim.as_ref().map(|(key, _)| key.clone());
        }
        self.retry(caller) || is_halted
    }

    /// Forgets what holds the desired revision back. `false` if nothing did.
    pub fn retry(&mut self, caller: &str) -> bool {
        let seen = &mut self.seen;
        let failed_pull = seen.pull.take_if(|pull| matches!(pull.outcome, Some(Err(_))));
        let was_waiting = seen.setback.take().is_some() || failed_pull.is_some();
        let was_held =
            self.journal.rollback.take().is_some() | !std::mem::take(&mut self.journal.rejections).is_empty();
        if was_waiting || was_held {
            self.note_action(Kind::Retried, "rejections and rollbacks were forgotten".into(), None, caller);
        }
        was_waiting || was_held
    }

    pub fn purge(&mut self, disk: &mut impl Disk) -> Result<(), String> {
        let record = self.record();
        if record.settled.is_some() || record.trial.is_some() || self.seen.running().is_some() {
            return Err("kproxy's kube-proxy still serves this node; run `kproxyctl release` first".into());
        }
        let pods: Vec<_> = self.seen.survey.pods.keys().cloned().collect();
        let purged = pods.iter().try_for_each(|pod| self.discard(disk, pod)).and_then(|()| disk.purge());
        purged.map_err(|error| format!("{error}; mount the disk writable, and try again"))
    }

    pub fn note_action(&mut self, kind: Kind, message: String, about: Option<&Target>, caller: &str) {
        self.note(Entry { caller: caller.into(), ..Entry::new(kind, message, about) });
    }

    /// What the settled pod runs, if an operator may disturb it now.
    pub(super) fn managed_target(&self) -> Result<Option<Target>, String> {
        let standing = &self.journal.standing;
        match (standing.mode, self.seen.settled()) {
            (Some(Mode::Unmanaged), _) => Err(format!(
                "the node is Unmanaged: {}; lift that first, with `kproxyctl manage` or `kproxyctl override delete`",
                standing.reason
            )),
            (Some(mode @ (Mode::Yielded | Mode::Disabled)), _) => {
                Err(format!("the node is {mode}, so kproxy runs no kube-proxy here: {}", standing.reason))
            }
            (_, None) => Err("kproxy has started no kube-proxy here yet; `kproxyctl status` says why".into()),
            (_, Some((_, pod))) => Ok(pod.target.clone()),
        }
    }
}
