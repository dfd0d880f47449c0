//! Which wave a rollout is in, and how long the rest will take if it goes on as it has. Time is passed in.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use kproxy_fleet::{Fleet, Progress, Soak, Waves};
use kproxy_policy::Rollout;

use crate::output::rough;

/// Of the target that has most waves to go.
#[derive(Debug, PartialEq, Eq)]
struct Position {
    /// The waves that have ended or are open.
    begun: usize,
    ahead: usize,
    /// The ledger's number of the open one.
    open: Option<u64>,
    soak_is_due: bool,
    /// No wave starts while a node suspects the revision.
    is_doubted: bool,
}

impl Position {
    /// `awaited` are the nodes that the rollout waits for.
    fn of(fleet: &Fleet, awaited: &[&str], rollout: &Rollout) -> Option<Self> {
        let budget = fleet.budget(rollout);
        let mut queues: BTreeMap<&str, usize> = BTreeMap::new();
        for (node, lease) in awaited.iter().filter_map(|node| fleet.leases.get_key_value(*node)) {
            let report = &lease.report;
            if matches!(report.progress, Progress::Preparing | Progress::Ready { .. } | Progress::Switching) {
                let has_turn = fleet.ledger.targets.get(&report.target).is_some_and(|it| it.turns.contains(node));
                *queues.entry(&report.target).or_default() += usize::from(!has_turn);
            }
        }
        let positions = queues.iter().map(|(target, queued)| Self::of_target(fleet, target, *queued, budget));
        let slowest = positions.max_by_key(|position| (position.ahead, position.open))?;
        // All targets share the budget.
        Some(Self { ahead: slowest.ahead.max(queues.values().sum::<usize>().div_ceil(budget)), ..slowest })
    }

    fn of_target(fleet: &Fleet, target: &str, queued: usize, budget: usize) -> Self {
        let unstarted = Waves::default();
        let waves = fleet.ledger.targets.get(target).unwrap_or(&unstarted);
        let open = (!waves.turns.is_empty()).then_some(waves.wave);
        // A node that ran the target all along still names the wave of an earlier rollout.
        let arrived = fleet.leases.values().filter(|lease| lease.report.has_reached(target));
        let mut numbers: Vec<_> = arrived.map(|lease| lease.grant.wave).collect();
        numbers.sort_unstable();
        let past = numbers.into_iter().rev().filter(|number| Some(*number) != open).take(waves.proven);
        let begun = past.chain(open).collect::<BTreeSet<_>>().len();

        let (mut proven, mut left, mut ahead) = (waves.proven.saturating_add(waves.turns.len()), queued, 0);
        while left > 0 {
            let width = proven.saturating_add(1).min(budget).min(left);
            (proven, left, ahead) = (proven.saturating_add(width), left - width, ahead + 1);
        }
        let revision = kproxy_fleet::revision_of(target);
        let is_doubted =
            fleet.leases.values().any(|it| it.report.suspects.as_deref() == Some(revision) && !it.is_silent());
        Self { begun, ahead, open, soak_is_due: waves.soak != Soak::Passed && ahead > 0, is_doubted }
    }
}

/// What has been seen of the waves since the command started.
#[derive(Default)]
pub struct Pace {
    has_looked: bool,
    /// When each open wave began, unless that was before the first look.
    open: BTreeMap<u64, Option<Instant>>,
    took: Vec<Duration>,
    soaking_since: Option<Instant>,
}

impl Pace {
    /// Such as "wave 3 of 5, about 40s left". `None` while no node is on its way.
    pub fn outlook(&mut self, fleet: &Fleet, awaited: &[&str], rollout: &Rollout, now: Instant) -> Option<String> {
        self.time_waves(fleet, now);
        let position = Position::of(fleet, awaited, rollout)?;
        let is_soaking = position.soak_is_due && position.open.is_none() && position.begun > 0;
        self.soaking_since = is_soaking.then(|| self.soaking_since.unwrap_or(now));
        let time = match self.time_left(&position, rollout, now) {
            Ok(left) => format!("about {} left", rough(left)),
            Err(why) => why.into(),
        };
        Some(format!("wave {} of {}, {time}", position.begun.max(1), (position.begun + position.ahead).max(1)))
    }

    fn time_waves(&mut self, fleet: &Fleet, now: Instant) {
        let open = fleet.ledger.targets.values().filter(|waves| !waves.turns.is_empty());
        let open: BTreeSet<_> = open.map(|waves| waves.wave).collect();
        let ended = self.open.extract_if(.., |number, _| !open.contains(number));
        self.took.extend(ended.filter_map(|(_, began)| Some(now - began?)));
        for number in open {
            self.open.entry(number).or_insert(self.has_looked.then_some(now));
        }
        self.has_looked = true;
    }

    /// The error says why there is no telling.
    fn time_left(&self, position: &Position, rollout: &Rollout, now: Instant) -> Result<Duration, &'static str> {
        if rollout.paused {
            return Err("paused");
        } else if position.is_doubted && position.open.is_none() {
            return Err("waiting, as a node suspects the revision");
        }
        let usual = self.took.iter().sum::<Duration>().checked_div(self.took.len() as u32);
        let usual = usual.ok_or("time left not known yet")?;
        let spent = position.open.map(|number| self.open[&number].map_or(Duration::ZERO, |began| now - began));
        if spent.is_some_and(|spent| spent > 2 * usual) {
            return Err("slower than the waves before");
        }
        let this_wave = spent.map_or(Duration::ZERO, |spent| usual.saturating_sub(spent));
        let soaked = self.soaking_since.map_or(Duration::ZERO, |since| now - since);
        let soak = if position.soak_is_due { rollout.canary_soak.saturating_sub(soaked) } else { Duration::ZERO };
        Ok((this_wave + usual * position.ahead as u32).saturating_add(soak).max(Duration::from_secs(1)))
    }
}

#[cfg(test)]
mod tests {
    use kproxy_fleet::{NodeLease, Report};
    use kproxy_policy::MaxUnavailable;

    use super::*;

    const NODES: [&str; 10] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];

    /// Ten ready nodes, at most three at a time: waves of 1, 2, 3, 3 and 1.
    struct Watch {
        fleet: Fleet,
        rollout: Rollout,
        pace: Pace,
        start: Instant,
    }

    impl Watch {
        fn new() -> Self {
            let report =
                Report { target: "x".into(), progress: Progress::Ready { in_place: false }, ..Report::default() };
            let leases =
                NODES.map(|node| (node.to_owned(), NodeLease { report: report.clone(), ..Default::default() }));
            let fleet = Fleet { leases: leases.into(), ..Fleet::default() };
            let rollout = Rollout { max_unavailable: MaxUnavailable::Percent(30), ..Rollout::default() };
            Self { fleet, rollout, pace: Pace::default(), start: Instant::now() }
        }

        /// Ends the open wave, and gives these nodes the next.
        fn wave(&mut self, nodes: &[&str], soak: Soak) -> &mut Self {
            let waves = self.fleet.ledger.targets.entry("x".into()).or_default();
            for node in std::mem::replace(&mut waves.turns, nodes.iter().map(|node| node.to_string()).collect()) {
                let lease = self.fleet.leases.get_mut(&node).unwrap();
                (lease.report.progress, lease.grant.wave, waves.proven) =
                    (Progress::Done, waves.wave, waves.proven + 1);
            }
            (waves.wave, waves.soak) = (waves.wave + 7, soak);
            self
        }

        fn at(&mut self, second: u64) -> String {
            self.pace.outlook(&self.fleet, &NODES, &self.rollout, self.start + Duration::from_secs(second)).unwrap()
        }
    }

    #[test]
    fn the_time_left_follows_from_the_waves_so_far_and_the_canarys_soak() {
        let mut watch = Watch::new();
        assert_eq!(watch.at(0), "wave 1 of 5, time left not known yet");
        assert_eq!(watch.wave(&["a"], Soak::Due).at(5), "wave 1 of 5, time left not known yet");
        assert_eq!(watch.wave(&[], Soak::Due).at(15), "wave 1 of 5, about 100s left");
        assert_eq!(watch.at(45), "wave 1 of 5, about 70s left");
        assert_eq!(watch.wave(&["b", "c"], Soak::Passed).at(75), "wave 2 of 5, about 40s left");
        assert_eq!(watch.wave(&["d", "e", "f"], Soak::Passed).at(95), "wave 3 of 5, about 45s left");
        assert_eq!(watch.at(100), "wave 3 of 5, about 40s left");
        assert_eq!(watch.at(130), "wave 3 of 5, slower than the waves before");
        watch.rollout.paused = true;
        assert_eq!(watch.at(131), "wave 3 of 5, paused");
    }

    #[test]
    fn a_wave_that_was_open_at_the_first_look_is_counted_and_not_timed() {
        let mut watch = Watch::new();
        assert_eq!(
            watch.wave(&["a"], Soak::Due).wave(&["b", "c"], Soak::Passed).at(0),
            "wave 2 of 5, time left not known yet"
        );
        assert_eq!(watch.wave(&["d", "e", "f"], Soak::Passed).at(1), "wave 3 of 5, time left not known yet");
        watch.fleet.leases.get_mut("a").unwrap().report.suspects = Some("x".into());
        assert_eq!(watch.wave(&[], Soak::Passed).at(9), "wave 3 of 5, waiting, as a node suspects the revision");
    }
}
