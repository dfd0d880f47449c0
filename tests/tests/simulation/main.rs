//! A quick share of the seeded schedules. `make bench BENCH=simulation` runs 10,000.

mod debug;
mod spread;
mod words;

use kproxy_tests::sim::{Sabotage, schedule::run_many};

const SCHEDULES: u64 = 100;

#[test]
fn the_invariants_hold_and_every_node_converges() {
    let tally = run_many(0..SCHEDULES, None).unwrap_or_else(|story| panic!("{story}"));
    let reached = [
        tally.confirmations,
        tally.rejections,
        tally.interruptions,
        tally.agent_deaths,
        tally.halts,
        tally.rollbacks,
        tally.debugs,
    ];
    assert!(reached.iter().all(|count| *count > SCHEDULES / 5), "the schedules are too tame: {tally:?}");
}

#[test]
fn so_they_do_in_rare_schedules() {
    let rare = [
        (212, "the first kube-proxy after another's cuts the node off"),
        (606, "a node's first kube-proxy cuts it off"),
        (1069, "a node is disabled during a debug override's trial"),
        (3003, "the disk is read-only when the token is to be removed"),
        (8845, "the pod of an ended debug override is edited, and the one to go back to as well"),
    ];
    for (seed, what) in rare {
        run_many(seed..=seed, None).unwrap_or_else(|story| panic!("{what}:\n{story}"));
    }
}

#[test]
fn an_invariant_that_is_broken_on_purpose_is_caught() {
    for (sabotage, invariant) in [
        (Sabotage::LockExcludesNobody, "never two of our kube-proxies at once"),
        (Sabotage::GatesIgnoreDeadline, "a trial with no verdict ends on the fallback"),
        (Sabotage::EveryCheckPasses, "a working kube-proxy stops only for one that is parked and checked"),
        (Sabotage::EveryRehearsalPasses, "what a rehearsal can show never stops a working kube-proxy"),
        (Sabotage::NoRulesAreLoaded, "never leave a node without rules"),
        (Sabotage::EveryProcessSyncs, "only what works is confirmed"),
        (Sabotage::EveryProbePasses, "only what works is confirmed"),
        (Sabotage::EveryPodFits, "no user's pod is evicted"),
    ] {
        // In some schedules another invariant breaks first.
        let mut stories = (0..SCHEDULES).filter_map(|seed| run_many(seed..=seed, Some(sabotage)).err());
        assert!(stories.any(|story| story.ends_with(invariant)), "{sabotage:?} never broke: {invariant}");
    }
}
