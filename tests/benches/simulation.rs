//! The whole simulation, which needs an optimised build.

use std::{process::ExitCode, time::Instant};

use kproxy_tests::sim::schedule::{
    run_many,
    stories::{GOOD_CHANGE, Story},
};

const SCHEDULES: u64 = 10_000;

fn main() -> ExitCode {
    let began = Instant::now();
    // ARGS=SEED goes on from the one that failed.
    let first = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(0);
    match run_many(first..first + SCHEDULES, None) {
        Ok(tally) => println!("{SCHEDULES} schedules in {:.0?} broke no invariant: {tally:?}", began.elapsed()),
        Err(story) => {
            eprintln!("{story}");
            return ExitCode::FAILURE;
        }
    }
    let mut story = Story::of(GOOD_CHANGE, 1000);
    story.restart_api_server_in_a_trial(25).reboot_a_node_in_its_trial().lose_a_node_in_its_trial();
    let ending = story.restart_api_server_in_a_trial(60).reboot_a_node_in_its_trial().end();
    println!("a good change on 1,000 nodes, through two outages, two reboots and a death: {ending:?}");
    if ending.is_halted { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
