//! What stands in for the driver: it runs the real reconciler's effects on a model, and brings news late.

use std::{
    collections::VecDeque,
    mem,
    sync::LazyLock,
    time::{Duration, Instant},
};

use fastrand::Rng;
use jiff::Timestamp;
use kproxy_fleet::{
    Grant, Post, Report,
    coordinator::{Decision, Stopwatches, decide},
    member::{self, Member},
};
use kproxy_node::Disk;
use kproxy_policy::Rollout;
use kproxy_proto::{Mode, Status};
use kproxy_reconciler::{
    Answer, Capacity, Config, Effect, Entry, Event, Failure, FleetRecord, Link, NodeEdit, Probe, PullFailure,
    Reconciler, Task, Time, Token, Watches,
};

use super::cluster::Cluster;
use crate::sim::{model::Sabotage, node::SimNode};

/// Far more than any burst of decisions takes.
const MOST_EVENTS: usize = 500;
/// The fleet's clocks count from here.
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// What an agent works on.
pub struct Surroundings<'a> {
    pub name: &'a str,
    pub node: &'a mut SimNode,
    pub token: &'a mut Option<Token>,
    pub cluster: &'a mut Cluster,
    pub rng: &'a mut Rng,
    /// News may be late, and tasks may fail.
    pub has_faults: bool,
}

impl Surroundings<'_> {
    fn is_late(&mut self) -> bool {
        self.has_faults && self.rng.u8(..5) == 0
    }

    fn wall(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + self.cluster.now
    }
}

pub struct Agent {
    reconciler: Reconciler,
    pub events: VecDeque<Event>,
    tasks: Vec<Task>,
    watches: Watches,
    member: Member,
    /// Present while it coordinates.
    stopwatches: Option<Stopwatches>,
    grant: Grant,
    rollout: Rollout,
    report: Option<Report>,
    pub status: Option<Box<Status>>,
    pub news: Vec<Entry>,
    pub replies: Vec<(u64, Result<(), Failure>)>,
}

impl Agent {
    pub fn start(world: &mut Surroundings) -> Self {
        let config = Config { node: world.name.into(), seed: world.rng.u64(..), ..Config::default() };
        let (tasks, watches, member, stopwatches, grant, rollout, report, status, news, replies) = Default::default();
        let events = [world.token.clone().map_or(Event::Tick, Event::TokenFound)].into();
        let reconciler = Reconciler::new(config);
        Self { reconciler, events, tasks, watches, member, stopwatches, grant, rollout, report, status, news, replies }
    }

    pub fn run(&mut self, world: &mut Surroundings) {
        self.watch(world);
        if world.node.now.time >= self.reconciler.wake_at() {
            self.events.push_back(Event::Tick);
        }
        for task in mem::take(&mut self.tasks) {
            if world.is_late() { self.tasks.push(task) } else { self.events.push_back(finish(task, world)) }
        }
        self.handle_events(world);
        if world.node.api_down {
            self.stopwatches = None;
            self.give(Grant { turn: None, ..self.grant.clone() });
        } else {
            self.keep_lease(world);
        }
        self.handle_events(world);
    }

    fn watch(&mut self, world: &mut Surroundings) {
        let is_current = self.watches.snapshot.as_ref().is_some_and(|seen| {
            seen.cluster.overrides.digest() == world.cluster.overrides.digest()
                && seen.node.facts.has_slots_label() == world.node.has_slots_label
                && seen.node.slots_pod == world.node.slots_pod
        });
        match (world.node.api_down, &self.watches.link) {
            (true, Link::Down { .. }) => return,
            (false, Link::Up { .. }) if is_current => return,
            _ if world.is_late() => return,
            (true, _) => self.watches.link = Link::Down { cause: "no answer".into() },
            (false, link) => {
                self.watches.link = Link::Up { since: link.up_since().unwrap_or(world.node.now.time) };
                self.watches.snapshot = Some(world.cluster.snapshot(world.name, world.node));
            }
        }
        self.events.push_back(Event::Watches(self.watches.clone()));
    }

    fn handle_events(&mut self, world: &mut Surroundings) {
        let now = Time { boot: world.node.now.time, wall: world.wall() };
        for _ in 0..MOST_EVENTS {
            let Some(event) = self.events.pop_front() else { return };
            for effect in self.reconciler.handle(event, now) {
                if world.node.writes_left == Some(0) {
                    return;
                }
                self.carry_out(effect, world);
            }
            world.node.require(self.reconciler.wake_at() > now.boot, "the agent never spins");
        }
        world.node.require(false, "the agent never spins");
    }

    fn carry_out(&mut self, effect: Effect, world: &mut Surroundings) {
        match effect {
            Effect::Disk(effect) => self.events.push_back(world.node.carry_out(effect)),
            Effect::WriteCredentials(token) => {
                let fails = world.node.read_only && *world.token != token;
                if !fails {
                    *world.token = token;
                }
                self.events.push_back(Event::CredentialsWritten(if fails { Err("read-only".into()) } else { Ok(()) }));
            }
            Effect::Start(task) => self.tasks.push(task),
            Effect::JoinFleet { rollout, .. } => self.rollout = rollout,
            Effect::Report(report) => self.report = Some(*report),
            Effect::Status(status) => {
                world.node.has_confirmed &= !matches!(status.mode(), Mode::Yielded | Mode::Disabled);
                self.status = Some(status);
            }
            Effect::Announce(entry, _) => self.news.push(entry),
            Effect::Reply(id, outcome) => self.replies.push((id, outcome)),
            _ => {}
        }
    }

    fn give(&mut self, grant: Grant) {
        if mem::replace(&mut self.grant, grant.clone()) != grant {
            self.events.push_back(Event::Grant(grant));
        }
    }

    /// Writes arrive at once here. The fleet's own tests race them.
    fn keep_lease(&mut self, world: &mut Surroundings) {
        let Some(report) = self.report.clone().filter(|_| !world.is_late()) else { return };
        let (now, paused, cluster) = (*EPOCH + world.cluster.now, self.rollout.paused, &mut *world.cluster);
        let mut lease = cluster.fleet.leases.remove(world.name).unwrap_or_default();
        let post = self.member.post(&lease, report.clone(), paused, now);
        if !post.is_shown_by(&lease) {
            Post { report: lease.report, accepted: lease.accepted, answered: lease.answered } = post.clone();
            lease.version = cluster.write();
            self.member.posted(post, now);
        }
        self.give(self.member.grant(&lease, &report, paused, now));
        if member::need(&lease, paused).is_some() {
            cluster.fleet.coordinator.get_or_insert_with(|| world.name.into());
        }
        cluster.fleet.leases.insert(world.name.into(), lease);

        self.stopwatches.take_if(|_| cluster.fleet.coordinator.as_deref() != Some(world.name));
        while cluster.fleet.coordinator.as_deref() == Some(world.name) {
            let stopwatches = self.stopwatches.get_or_insert_with(|| Stopwatches::new(now));
            match decide(&cluster.fleet, &self.rollout, stopwatches, now) {
                Decision::Record(ledger) => cluster.fleet.ledger = ledger,
                Decision::Grant(grants) => {
                    grants
                        .into_iter()
                        .for_each(|(node, grant)| cluster.fleet.leases.entry(node).or_default().grant = grant);
                }
                Decision::Wait => break,
                Decision::LetGo => cluster.fleet.coordinator = None,
            }
            cluster.write();
        }
    }
}

fn finish(task: Task, world: &mut Surroundings) -> Event {
    let api = if world.node.api_down { Err("no answer".to_owned()) } else { Ok(()) };
    match task {
        Task::Pull { pull, .. } => {
            let outage = PullFailure { cause: "the registry is down".into(), missing: false };
            let outcome = if world.is_late() { Err(outage) } else { world.node.pull(&pull.image) };
            let access = world.node.access_to(&pull.image);
            Event::Pulled(pull, outcome.map(|()| access))
        }
        Task::Count { pod, .. } => {
            let is_full = world.node.full && world.node.sabotage != Some(Sabotage::EveryPodFits);
            Event::Counted(pod, api.map(|()| if is_full { Capacity::InPlace } else { Capacity::Beside }))
        }
        Task::Probe(_) if world.node.sabotage == Some(Sabotage::EveryProbePasses) => {
            Event::Probed(Probe { api: Answer::Accepted, service: true })
        }
        Task::Probe(_) => {
            let api = api.map_or_else(Answer::Unreachable, |()| Answer::Accepted);
            Event::Probed(Probe { api, service: world.node.passes_traffic() })
        }
        Task::ProbeService => Event::ServiceProbed(world.node.passes_traffic()),
        Task::EditNode(edit) => {
            if let (NodeEdit::Slots(wanted), Ok(())) = (&edit, &api) {
                world.node.has_slots_label = *wanted;
            }
            Event::NodeEdited(edit, api)
        }
        Task::ReadFleet => {
            let (halts, ran_well) = (world.cluster.fleet.ledger.halts.clone(), vec![world.cluster.ran_well.clone()]);
            Event::FleetRead(api.map(|()| FleetRecord { halts, ran_well }))
        }
        Task::Scrape(process) => {
            let is_lost = world.has_faults && world.rng.u8(..20) == 0;
            Event::Scraped(process.clone(), world.node.scrape(&process).filter(|_| !is_lost))
        }
        Task::AwaitSync(process) => Event::Synced(process),
        Task::Scan(_) => Event::Scanned(world.node.scan()),
        Task::FindReplacements { .. } => Event::ReplacementsFound(api.map(|()| Default::default())),
        Task::SetSlotImages(images) => {
            let api = if world.is_late() { Err("too many requests".into()) } else { api };
            Event::SlotImagesSet(images.clone(), api.and_then(|()| world.node.set_slot_images(images)))
        }
        Task::RequestToken { node_uid } => {
            let (issued, secret) = (world.wall(), String::new());
            let api = if world.is_late() { Err("too many requests".into()) } else { api };
            Event::TokenIssued(api.map(|()| Token {
                secret,
                node_uid,
                issued,
                expires: issued + Duration::from_secs(7200),
            }))
        }
    }
}
