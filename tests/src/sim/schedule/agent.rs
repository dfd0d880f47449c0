//! What the agent does around the keeper, with news that may be late or lost.

use std::time::Duration;

use kproxy_gate::BootTime;
use kproxy_node::{DISABLED, Errand, Goal, Keeper, Reason, Room, Target};

use super::{LATEST_NEWS, Schedule};
use crate::sim::Sabotage;

impl Schedule {
    pub(super) fn run_agent(&mut self) {
        if self.node.writes_left == Some(0) {
            (self.agent, self.node.writes_left) = (None, None);
            self.tally.agent_deaths += 1;
            self.tell("the agent died".into());
        }
        let mut agent = match self.agent.take() {
            Some(agent) => agent,
            // A dead agent may stay away for longer than a trial.
            None if self.has_faults && self.rng.u8(..40) != 0 => return,
            None => {
                (self.outside, self.errands) = Default::default();
                Keeper::open(&mut self.node)
            }
        };
        self.bring_news(&mut agent);
        let before = (self.node.record.clone(), self.node.manifests.clone());
        if agent.look(&mut self.node) {
            let errands = agent.advance(&mut self.node, &self.want, self.outside);
            self.errands.extend(errands);
        }
        self.check_pass(before, agent.reason());
        agent.take_news().iter().for_each(|entry| self.check_entry(entry));
        self.agent = Some(agent);
    }

    fn bring_news(&mut self, agent: &mut Keeper) {
        let now = self.node.now.time;
        if now.since(self.api_changed) >= LATEST_NEWS || !self.is_late() {
            self.outside.api_up_since = (!self.node.api_down).then(|| self.outside.api_up_since.unwrap_or(now));
        }
        self.outside.token_since = Some(BootTime::default());
        self.outside.foreign_runs = self.node.foreign;
        if let Goal::Run(target) = &self.want.goal {
            let desired = kproxy_node::Resolved {
                revision: target.revision.id.clone(),
                image: String::new(),
                source: kproxy_policy::ImageSource::Override,
            };
            if agent.journal().standing.desired.as_ref() != Some(&desired) {
                agent.edit_journal().standing.desired = Some(desired);
            }
        }
        if !self.is_late() {
            let aim = self.want.aim(agent.journal(), agent.seen()).map_or_else(|| DISABLED.into(), Target::key);
            self.want.turn = matches!(agent.reason(), Reason::Turn { .. }).then_some(aim);
        }
        for errand in std::mem::take(&mut self.errands) {
            match errand {
                errand if self.is_late() => self.errands.push(errand),
                Errand::Pull { image, secrets } => {
                    let outage = kproxy_node::PullFailure { cause: "the registry is down".into(), missing: false };
                    let outcome = if self.is_late() { Err(outage) } else { self.node.pull(&image) };
                    agent.pulled(&image, &secrets, outcome);
                }
                Errand::CountRoom(pod) => {
                    let is_full = self.node.full && self.node.sabotage != Some(Sabotage::EveryPodFits);
                    let room = if is_full { Room::InPlace } else { Room::Beside };
                    agent.counted(&pod, if self.node.api_down { Err("no answer".into()) } else { Ok(room) });
                }
                Errand::AwaitLull(order) => agent.lulled(&order, now),
                Errand::Probe if self.node.api_down => {
                    self.outside.api_up_since = None;
                    agent.probed();
                }
                Errand::Probe => {
                    self.outside.api_answered = now;
                    agent.probed();
                }
            }
        }
        if let Some((order, _)) = agent.next_scrape(Duration::ZERO).filter(|(_, due)| *due <= now) {
            let is_lost = self.has_faults && self.rng.u8(..20) == 0;
            agent.scraped(&order, self.node.scrape(&order).filter(|_| !is_lost), now);
        }
    }
}
