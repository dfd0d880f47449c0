//! What a change costs on a cluster of real size, natively: the real agent, gate and kube-proxy against a real API
//! server, all in namespaces of this program's own.

mod client;
mod node;

use std::{
    env,
    os::unix::process::CommandExt,
    process::Command,
    time::{Duration, Instant},
};

use clap::Parser;
use kproxy_tests::spread::Spread;

use self::{
    client::{Client, Sample},
    node::Node,
};

const IS_INSIDE: &str = "KPROXY_BENCH_NAMESPACE";
/// About as long as a change takes with few Services.
const AT_REST: Duration = Duration::from_secs(4);
const MODES: [&str; 2] = ["iptables", "nftables"];

/// make bench BENCH=services ARGS="--sizes 2000 --runs 3"
#[derive(Parser)]
struct Options {
    /// Numbers of Services, rising
    #[arg(long, value_delimiter = ',', default_value = "100,2000,10000")]
    sizes: Vec<usize>,
    /// How often each change is measured
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Measure only the lag, or only the changes of mode
    #[arg(long, value_parser = ["lag", "modes"])]
    only: Option<String>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let options = Options::parse();
    if env::var_os(IS_INSIDE).is_none() {
        // The rules reach no other network, the agent sees no other process, and nothing outlives this program.
        let mut unshare = Command::new("unshare");
        unshare.args(["--net", "--pid", "--mount-proc", "--kill-child", "--"]).args(env::args_os()).env(IS_INSIDE, "1");
        panic!("cannot run unshare: {}", unshare.exec());
    }
    tokio::runtime::Runtime::new().expect("a runtime").block_on(measure(options));
}

async fn measure(options: Options) {
    let mut node = Node::start().await;
    let client = Client::start(&node.server).await;
    let (mut changes, mut moves) = (Vec::new(), Vec::new());
    let is_wanted = |part: &str| options.only.as_ref().is_none_or(|only| only == part);
    for &size in &options.sizes {
        node.grow_to(size).await;
        for mode in MODES.into_iter().filter(|_| is_wanted("lag")) {
            changes
                .push(format!("| {size}, {mode} | {} |", change_cells(&mut node, &client, mode, options.runs).await));
            eprintln!("{}", changes.join("\n"));
        }
        eprintln!("the agent, with {size} Services: {}", node.agent_at_rest().await);
        if is_wanted("modes") {
            moves.extend(move_rows(&mut node, &client, size, options.runs).await);
            eprintln!("{}", moves.join("\n"));
        }
    }
    println!("\nSeconds, as median (range) of {} runs.\n", options.runs);
    println!(
        "| Services | lag, at rest | floor | restart | new configuration | of the floor | failed requests | edit to proven | \
         rehearsal | its MiB | KiB listed: floor, new configuration |\n|{}\n{}\n",
        "---|".repeat(11),
        changes.join("\n")
    );
    println!(
        "| change of mode | Services | longest gap, kproxy | by hand | failed requests, kproxy | by hand |\n|{}\n{}",
        "---|".repeat(6),
        moves.join("\n")
    );
}

async fn change_cells(node: &mut Node, client: &Client, mode: &str, runs: u32) -> String {
    let [mut at_rest, mut floor, mut restart, mut change] = <[Vec<Sample>; 4]>::default();
    let (mut proven, mut rehearsals) = (Vec::new(), Vec::new());
    // The least, as the server lists Services itself now and then.
    let mut listed = (f64::MAX, f64::MAX);
    node.change_to(mode).await;
    for _ in 0..runs {
        at_rest.push(client.during(tokio::time::sleep(AT_REST)).await);
        let before = node.listed_kib().await;
        floor.push(client.during(node.restart_by_hand(mode)).await);
        listed.0 = listed.0.min(node.listed_kib().await - before);
        node.manage().await;
        restart.push(client.during(node.restart()).await);
        let before = node.listed_kib().await;
        let timed = async {
            let began = Instant::now();
            rehearsals.push(node.change_to(mode).await);
            proven.push(began.elapsed().as_secs_f64());
        };
        change.push(client.during(timed).await);
        listed.1 = listed.1.min(node.listed_kib().await - before);
        eprintln!("  {:?}", [&at_rest, &floor, &restart, &change].map(|it| it.last().map(|it| it.lag_s)));
    }
    let [resting_lag, floor_lag, restart_lag, change_lag] =
        [&at_rest, &floor, &restart, &change].map(|it| Spread::of(it.iter().map(|it| it.lag_s)));
    let failed: u32 = restart.iter().chain(&change).map(|sample| sample.failed).sum();
    format!(
        "{resting_lag} | {floor_lag} | {restart_lag} | {change_lag} | {:.2}, {:.2} | {failed} | {} | {} | {:.0} | {:.0}, {:.0}",
        restart_lag.median / floor_lag.median,
        change_lag.median / floor_lag.median,
        Spread::of(proven),
        Spread::of(rehearsals.iter().map(|rehearsal| rehearsal.seconds)),
        Spread::of(rehearsals.iter().map(|rehearsal| rehearsal.mebibytes)).median,
        listed.0,
        listed.1,
    )
}

async fn move_rows(node: &mut Node, client: &Client, size: usize, runs: u32) -> Vec<String> {
    let directions = [(MODES[0], MODES[1]), (MODES[1], MODES[0])];
    let mut samples = directions.map(|_| (Vec::new(), Vec::new()));
    node.change_to(MODES[0]).await;
    for _ in 0..runs {
        for ((_, to), (_, by_hand)) in directions.iter().zip(&mut samples) {
            by_hand.push(client.during(node.restart_by_hand(to)).await);
        }
        node.manage().await;
        for ((_, to), (ours, _)) in directions.iter().zip(&mut samples) {
            ours.push(client.during(node.change_to(to)).await);
        }
    }
    let gap = |samples: &[Sample]| Spread::of(samples.iter().map(|sample| sample.gap_s));
    let failed = |samples: &[Sample]| {
        let sum = |figure: fn(&Sample) -> u32| samples.iter().map(figure).sum::<u32>();
        format!("{} of {}", sum(|sample| sample.failed), sum(|sample| sample.requests))
    };
    let row = |((from, to), (ours, by_hand)): ((&str, &str), (Vec<_>, Vec<_>))| {
        format!(
            "| {from} to {to} | {size} | {} | {} | {} | {} |",
            gap(&ours),
            gap(&by_hand),
            failed(&ours),
            failed(&by_hand)
        )
    };
    directions.into_iter().zip(samples).map(row).collect()
}
