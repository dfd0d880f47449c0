//! How long a node that joins takes from its registration to a working Service.

use kproxy_tests::{
    lab::{N3, fault, sh, traffic},
    spread::Spread,
};

pub const HEADER: &str = "| a new node | to a working Service |\n|---|---|";
/// The label that the node registers with decides who serves it.
const WAYS: [(&str, &str); 3] = [
    ("the DaemonSet alone", "lab/no-agent=true"),
    ("kproxy, after `adopt ALL`", "lab/new=true"),
    ("kproxy alone", "kproxy/managed=true"),
];

pub async fn rows(runs: u32) -> Vec<String> {
    fault::undo_with("lab remove n3").await;
    let mut times = WAYS.map(|_| Vec::new());
    for _ in 0..runs {
        for ((way, label), times) in WAYS.iter().zip(&mut times) {
            times.push(join(label).await);
            eprintln!("  {way}: {times:?}");
        }
    }
    WAYS.iter().zip(times).map(|((way, _), times)| format!("| {way} | {} |", Spread::of(times))).collect()
}

async fn join(label: &str) -> f64 {
    let request = traffic::steady_request(N3);
    let printed = sh(&format!(
        "lab join n3 '' --node-labels={label} &
        kubectl wait --for create node/n3 --timeout 5m >&2
        TIMEFORMAT=%R; {{ time until {request} >/dev/null 2>&1; do sleep 0.2; done; }} 2>&1
        wait; lab remove n3 >&2"
    ))
    .await;
    printed.parse().expect("bash's timing")
}
