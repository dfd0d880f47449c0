//! How long a node's rules lag behind during a change: kproxy on n1, beside the provider's DaemonSet on n2.

mod commands;
mod modes;
mod new_node;
mod scenario;

use clap::{Parser, ValueEnum};
use kproxy_tests::lab::{Lab, N1, Node, REGISTRY, fault, outage::TOUR, quote, sh, traffic, try_sh};
use kproxy_tests::spread::Spread;
use serde::Deserialize;

use scenario::{Scenario, Side};

/// Measures changes on real nodes: make bench BENCH=nodes ARGS="restart floor --runs 5"
#[derive(Parser)]
struct Options {
    /// What to measure; everything if none is named
    scenarios: Vec<Scenario>,
    /// How often each side is measured
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// The proxy modes to go through, from iptables
    #[arg(long, value_delimiter = ',', default_values = TOUR, value_parser = ["iptables", "ipvs", "nftables"])]
    tour: Vec<String>,
    /// Leave the lab up, although it slows the benchmarks that follow
    #[arg(long)]
    keep: bool,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

/// What `stale` prints, and how long the command took.
#[derive(Debug, Deserialize)]
struct Sample {
    stale_s: f64,
    silent_s: f64,
    failed: u32,
    recovered: bool,
    #[serde(skip)]
    command_s: f64,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let options = Options::parse();
    let scenarios = if options.scenarios.is_empty() { Scenario::value_variants() } else { &options.scenarios };
    let lab = Lab::baseline().await;
    scenario::set_up_sides().await;

    let [mut rows, mut mode_rows, mut new_node_rows, mut command_rows] = <[Vec<String>; 4]>::default();
    for &scenario in scenarios {
        scenario.set_up().await;
        match scenario {
            Scenario::Modes => mode_rows.extend(modes::rows("", &options.tour, options.runs).await),
            Scenario::ModesWithManyServices => {
                mode_rows.extend(modes::rows(", 2,000 Services", &options.tour, 1).await)
            }
            Scenario::NewNode => new_node_rows = new_node::rows(options.runs).await,
            Scenario::Commands => command_rows = commands::rows(options.runs).await,
            _ => rows.push(lag_row(scenario, options.runs).await),
        }
        scenario.tear_down().await;
    }

    println!("\nSeconds, as median (range) of {} runs.\n", options.runs);
    println!(
        "| change | lag, kproxy | lag, DaemonSet | ratio | silent, kproxy | silent, DaemonSet | ratio | failed requests | edit to proven |"
    );
    println!("|{}\n{}\n", "---|".repeat(9), rows.join("\n"));
    println!("{}\n{}\n", modes::HEADER, mode_rows.join("\n"));
    println!("{}\n{}\n", new_node::HEADER, new_node_rows.join("\n"));
    println!("{}\n{}\n", commands::HEADER, command_rows.join("\n"));
    print_sizes().await;

    fault::mend().await;
    drop(lab);
    if !options.keep {
        let lab = kproxy_tests::program::in_repository("tests/lab/lab");
        assert!(std::process::Command::new(lab).arg("down").status().expect("the lab's script").success());
    }
}

async fn lag_row(scenario: Scenario, runs: u32) -> String {
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..runs {
        theirs.extend(measure(scenario, Side::DaemonSet).await);
        ours.extend(measure(scenario, Side::Kproxy).await);
    }
    let row = row(scenario, &ours, &theirs);
    eprintln!("{row}");
    row
}

async fn measure(scenario: Scenario, side: Side) -> Option<Sample> {
    let command = scenario.prepare(side).await?;
    let sample = stale(side.node(), &command, scenario.patience()).await;
    eprintln!("  {scenario:?}, {side:?}: {sample:?}");
    scenario.recover(side).await;
    traffic::is_followed_by(side.node()).await;
    Some(sample)
}

async fn stale(node: Node, command: &str, patience: u32) -> Sample {
    let timed = quote(&format!("TIMEFORMAT='took %R'; time {{ {command}\n}}"));
    let ended = try_sh(&format!("stale {node} --patience {patience} -- bash -ec {timed}")).await;
    let command_s = ended.stderr.lines().rev().find_map(|line| line.strip_prefix("took ")?.parse().ok());
    let sample = serde_json::from_str(&ended.success()).expect("stale's result");
    Sample { command_s: command_s.expect("bash's timing"), ..sample }
}

fn row(scenario: Scenario, ours: &[Sample], theirs: &[Sample]) -> String {
    let compare = |figure: fn(&Sample) -> f64| {
        let ratio = spread(ours, figure).zip(spread(theirs, figure));
        let ratio = ratio.map(|(ours, theirs)| format!("1/{:.2}", theirs.median / ours.median)).unwrap_or_default();
        format!("{} | {} | {ratio}", cell(ours, figure), cell(theirs, figure))
    };
    let failed = |samples: &[Sample]| samples.iter().map(|sample| sample.failed).sum::<u32>();
    let proven = if scenario.is_an_edit() { cell(ours, |sample| sample.command_s) } else { String::new() };
    format!(
        "| {} | {} | {} | {}, {} | {} |",
        scenario.to_possible_value().expect("none is skipped").get_name(),
        compare(|sample| sample.stale_s),
        compare(|sample| sample.silent_s),
        failed(ours),
        failed(theirs),
        proven,
    )
}

/// `None` unless there are samples, and the node recovered in each.
fn spread(samples: &[Sample], figure: fn(&Sample) -> f64) -> Option<Spread> {
    (!samples.is_empty() && samples.iter().all(|it| it.recovered)).then(|| Spread::of(samples.iter().map(figure)))
}

fn cell(samples: &[Sample], figure: fn(&Sample) -> f64) -> String {
    let longest = || samples.iter().map(figure).reduce(f64::max).map(|it| format!("not recovered after {it:.0}"));
    spread(samples, figure).map(|spread| spread.to_string()).or_else(longest).unwrap_or_default()
}

async fn print_sizes() {
    let kib = async |pid: &str, fields: &str| {
        N1.sh(&format!("awk '/^{fields}:/ {{ sum += $2 }} END {{ print sum }}' /proc/{pid}/smaps_rollup")).await
    };
    let gate = N1.sh("pgrep --oldest --exact kproxy-gate").await;
    println!("agent, resident: {} KiB", kib(&N1.agent_pid().await, "Rss").await);
    println!("gate, resident: {} KiB", kib(&gate, "Rss").await);
    println!("gate, private and dirty: {} KiB", kib(&gate, "Private_Dirty").await);
    let manifest: serde_json::Value =
        serde_json::from_str(&sh(&format!("crane manifest {REGISTRY}/kproxy:lab")).await).expect("a manifest");
    println!("image, compressed: {} KiB", manifest["layers"][0]["size"].as_u64().expect("one layer") / 1024);
}
