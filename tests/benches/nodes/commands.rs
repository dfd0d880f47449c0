//! The commands that need a runtime or an agent's pod, from a workstation.

use std::time::Instant;

use kproxy_tests::{
    lab::{N1, sh},
    spread::Spread,
};

pub const HEADER: &str = "| kproxyctl | seconds |\n|---|---|";
const COMMANDS: [&str; 4] = ["status --node n1", "bundle --file - >/dev/null", "rollback --node n1", "retry --node n1"];

pub async fn rows(runs: u32) -> Vec<String> {
    // For something to go back from.
    N1.change(&[]).await;
    let mut times = COMMANDS.map(|_| Vec::new());
    for _ in 0..runs {
        N1.reaches_plan().await;
        for (command, times) in COMMANDS.iter().zip(&mut times) {
            let began = Instant::now();
            sh(&format!("kproxyctl {command}")).await;
            times.push(began.elapsed().as_secs_f64());
        }
    }
    COMMANDS.iter().zip(times).map(|(command, times)| format!("| {command} | {} |", Spread::of(times))).collect()
}
