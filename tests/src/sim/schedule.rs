//! One seeded life of a node: the real keeper on a [`SimNode`], first under faults and then left in peace.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use fastrand::Rng;
use kproxy_gate::{BootTime, PodId, Record};
use kproxy_node::{DISABLED, Entry, Errand, Files, Goal, Keeper, Kind, Outside, Reason, Room, Target, Want};
use kproxy_policy::{Revision, Rollout};
use serde_json::json;

use super::{Behaviour, Sabotage, SimNode};

const TICK: Duration = Duration::from_secs(1);
const FAULTY_TICKS: u32 = 240;
/// Longer than the longest backoff and trial together.
const TICKS_TO_CONVERGE: u32 = 3000;
const TICKS_AT_REST: u32 = 30;
/// How long the agent may go on believing that the API server answers.
const LATEST_NEWS: Duration = Duration::from_secs(4);

/// What a schedule went through, to show that the schedules reach what they are meant to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub confirmations: u64,
    pub rejections: u64,
    pub interruptions: u64,
    pub agent_deaths: u64,
}

struct Schedule {
    rng: Rng,
    node: SimNode,
    agent: Option<Keeper>,
    want: Want,
    outside: Outside,
    api_changed: BootTime,
    errands: Vec<Errand>,
    /// Whether a trial of a good revision may fairly have failed.
    proxy_was_harmed: bool,
    has_faults: bool,
    tally: Tally,
    story: Vec<String>,
}

/// Runs `count` schedules, and stops at the first that breaks an invariant.
pub fn run_many(count: u64, sabotage: Option<Sabotage>) -> Result<Tally, String> {
    (0..count).try_fold(Tally::default(), |tally, seed| run(seed, sabotage, tally))
}

fn run(seed: u64, sabotage: Option<Sabotage>, tally: Tally) -> Result<Tally, String> {
    let mut rng = Rng::with_seed(seed);
    let node = SimNode { sabotage, full: rng.u8(..5) == 0, sync_takes: TICK * rng.u32(..4), ..SimNode::default() };
    let rollout = Rollout { trial_timeout: TICK * 40, soak: TICK * 4, ..Rollout::default() };
    let mut schedule = Schedule {
        rng,
        node,
        agent: None,
        want: Want { goal: Goal::Run(target(0)), rollout, ..Want::default() },
        outside: Outside::default(),
        api_changed: BootTime::default(),
        errands: Vec::new(),
        proxy_was_harmed: false,
        has_faults: true,
        tally,
        story: Vec::new(),
    };
    schedule.live();
    match schedule.node.violations.first() {
        None => Ok(schedule.tally),
        Some(violation) => Err(format!("{}\nseed {seed}, {violation}", schedule.story.join("\n"))),
    }
}

/// The first three work.
fn target(number: usize) -> Target {
    let (image, config) = match number {
        3 => ("missing", json!({})),
        4 => ("busybox", json!({})),
        5 => ("no-iptables", json!({})),
        6 => ("proxy", json!({"bindAddressHardFail": true})),
        7 => ("proxy", json!({"clientConnection": {"qps": 0.0001}})),
        2 => ("proxy", json!({"mode": "nftables"})),
        _ => ("proxy", json!({})),
    };
    let revision =
        Revision { id: format!("r{number}"), image: format!("{image}:{number}"), config, ..Revision::default() };
    Target { revision: Arc::new(revision), restarted_at: None, user_fields: Vec::new() }
}

impl Schedule {
    fn live(&mut self) {
        let one_fault_in = self.rng.u32(3..30);
        for _ in 0..FAULTY_TICKS {
            if self.rng.u32(..one_fault_in) == 0 {
                self.disturb();
            }
            self.tick();
        }
        self.calm_down();
        let mut quiet = 0;
        for _ in 0..TICKS_TO_CONVERGE {
            let before = (self.node.writes, self.node.starts);
            self.tick();
            quiet = if self.has_converged() && before == (self.node.writes, self.node.starts) { quiet + 1 } else { 0 };
            if quiet == TICKS_AT_REST || !self.node.violations.is_empty() {
                break;
            }
        }
        let reason = self.agent.as_ref().map(|agent| agent.reason().clone());
        self.node.require(quiet == TICKS_AT_REST, &format!("the node converges once faults stop, but: {reason:?}"));

        let starts = self.node.starts;
        self.agent = None;
        (0..TICKS_AT_REST).for_each(|_| self.tick());
        self.node.require(self.node.starts == starts, "a restart of the agent restarts no kube-proxy");
    }

    /// Ends the faults, and leaves a goal that can be met or safely refused.
    fn calm_down(&mut self) {
        (self.has_faults, self.node.read_only, self.node.writes_left) = (false, false, None);
        self.set_api_down(false);
        let has_fallback = self.node.record.as_ref().and_then(|record| self.node.folders.get(record.settled.as_ref()?));
        let has_fallback =
            has_fallback.is_some_and(|it| it.confirmed && it.target.is_some() && it.files != Files::Edited);
        match &self.want.goal {
            Goal::Run(target) if Behaviour::of(&target.revision) != Behaviour::Works && has_fallback => {}
            Goal::Yield { prepare: None } | Goal::Disable => {}
            _ => self.set_goal(Goal::Run(Target { restarted_at: Some("last".into()), ..target(1) })),
        }
        // As an operator would, after killing a kube-proxy in its trial.
        if self.proxy_was_harmed {
            self.agent = None;
            self.node.journal.iter_mut().flatten().for_each(|journal| journal.rejections.clear());
        }
    }

    fn has_converged(&self) -> bool {
        let (node, Some(agent)) = (&self.node, &self.agent) else { return false };
        let serving: Vec<_> = node.serving().collect();
        let is_whole = |pod: &PodId| node.folders.get(pod).is_some_and(|it| it.confirmed && it.files == Files::Intact);
        match (&self.want.goal, &serving[..]) {
            (Goal::Run(target), [(pod, revision)]) => {
                let is_explained = match agent.reason() {
                    Reason::Settled => revision.id == target.revision.id,
                    Reason::RolledBack => true,
                    Reason::Rejected { .. } => {
                        Behaviour::of(&target.revision) != Behaviour::Works || self.proxy_was_harmed
                    }
                    Reason::PullFailed(_) => Behaviour::of(&target.revision) == Behaviour::Missing,
                    _ => false,
                };
                is_explained
                    && node.is_served()
                    && is_whole(pod)
                    && node.manifests.iter().eq([*pod])
                    && node.folders.len() == 1
            }
            (Goal::Run(_), _) => false,
            _ => serving.is_empty() && node.manifests.is_empty() && node.folders.is_empty(),
        }
    }

    fn set_goal(&mut self, goal: Goal) {
        self.node.foreign = matches!(goal, Goal::Yield { .. });
        self.tell(match &goal {
            Goal::Run(target) => format!("wanted: {}", target.key()),
            other => format!("wanted: {other:.0?}").chars().take(40).collect(),
        });
        self.want.goal = goal;
    }

    fn set_api_down(&mut self, down: bool) {
        if std::mem::replace(&mut self.node.api_down, down) != down {
            self.api_changed = self.node.now.time;
        }
    }

    fn tell(&mut self, line: String) {
        self.story.push(format!("{:>8} {line}", self.node.now.time.0));
    }

    fn disturb(&mut self) {
        let pod = self.rng.choice(self.node.folders.keys()).cloned();
        let number = self.rng.usize(..8);
        let fault = self.rng.u8(..30);
        self.tell(format!("fault {fault}, for {pod:?}"));
        match (fault, pod) {
            (0..=7, _) => self.set_goal(Goal::Run(target(number))),
            (8, _) => self.set_goal(Goal::Run(Target { restarted_at: Some(number.to_string()), ..target(number % 3) })),
            (9, _) => self.set_goal(match number {
                0 | 1 => Goal::HandsOff,
                2 => Goal::Disable,
                3 => Goal::Yield { prepare: None },
                4 => Goal::Yield { prepare: Some(target(1)) },
                5 => Goal::Unknown,
                _ => Goal::Keep { otherwise: Some(target(0)) },
            }),
            (10..=14, _) => self.node.writes_left = Some(self.rng.u32(..8)),
            (15, _) => self.node.writes_left = Some(0),
            (16, _) => {
                self.node.reboot();
                (self.agent, self.api_changed) = (None, BootTime::default());
            }
            (17 | 18, _) => self.set_api_down(!self.node.api_down && number < 4),
            (19, _) => self.node.read_only = !self.node.read_only && number < 4,
            (20, _) => self.node.jump(TICK * self.rng.u32(21..400)),
            (21, _) => {
                self.proxy_was_harmed = true;
                if number < 4 { self.node.kill_proxy() } else { self.node.freeze_proxy() }
            }
            (22, Some(pod)) => self.node.kill_gate(&pod),
            (23, Some(pod)) => self.node.manifests.retain(|other| *other != pod),
            (24, Some(pod)) => {
                let files = if number < 4 { Files::Lost } else { Files::Edited };
                self.node.folders.entry(pod).and_modify(|folder| folder.files = files);
            }
            (25, _) if number < 4 => self.node.record = None,
            (25, _) => self.node.journal = Some(Err("damaged".into())),
            (26..=28, _) => self.operate(fault),
            _ => {}
        }
    }

    fn operate(&mut self, action: u8) {
        let is_managed = matches!(self.want.goal, Goal::Run(_)) && !self.node.api_down;
        let Some(agent) = self.agent.as_mut().filter(|_| is_managed) else { return };
        if agent.look(&mut self.node) && !agent.seen().in_trial() {
            match action {
                26 => drop(agent.restart(&mut self.node, "operator")),
                27 => drop(agent.roll_back("operator")),
                _ => _ = agent.retry_here("operator"),
            }
        }
    }

    fn is_late(&mut self) -> bool {
        self.has_faults && self.rng.u8(..5) == 0
    }

    fn tick(&mut self) {
        self.node.now.time = self.node.now.time + TICK;
        for _ in 0..2 {
            let (rng, has_faults) = (&mut self.rng, self.has_faults);
            self.node.tick(|| has_faults && rng.u8(..5) == 0);
            if !self.is_late() {
                self.run_agent();
            }
        }
    }

    fn run_agent(&mut self) {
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

    fn check_pass(&mut self, (record, manifests): (Option<Record>, BTreeSet<PodId>), reason: &Reason) {
        let Some((before, after)) = record.zip(self.node.record.clone()) else { return };
        let Some(settled) = before.settled.as_ref().filter(|_| before.trial.is_none()) else { return };
        let is_undisturbed = after.trial.is_none() && after.restarts == before.restarts;
        if matches!(self.want.goal, Goal::HandsOff | Goal::Unknown) {
            let is_left_alone = after == before && manifests.contains(settled) == self.node.manifests.contains(settled);
            self.node.require(is_left_alone, "an unmanaged node's kube-proxy is left alone");
        }
        let api_is_long_down = self.node.api_down && self.node.now.time.since(self.api_changed) > LATEST_NEWS;
        self.node.require(is_undisturbed || !api_is_long_down, "nothing is restarted while the API server is down");
        let is_stopped = after.settled.is_none() || matches!(reason, Reason::DiskFailed(_));
        self.node.require(is_stopped || !self.node.foreign, "ours stops as soon as another is noticed");
    }

    fn check_entry(&mut self, entry: &Entry) {
        self.tell(format!("{:?}: {}", entry.kind, entry.message));
        self.tally.confirmations += u64::from(entry.kind == Kind::Confirmed);
        self.tally.interruptions += u64::from(entry.kind == Kind::Interrupted);
        if entry.kind == Kind::Rejected {
            self.tally.rejections += 1;
            let is_good = (0..3).any(|number| target(number).revision.id == entry.revision);
            self.node.require(!is_good || self.proxy_was_harmed, "a passing trouble is never blamed on the revision");
        }
    }
}
