//! How long a node's rules lag behind during a change: kproxy on n1, beside the provider's DaemonSet on n2.

mod modes;
mod scenario;

use clap::{Parser, ValueEnum};
use kproxy_tests::lab::{Lab, N1, Node, REGISTRY, fault, outage::TOUR, quote, sh, traffic, try_sh};
use serde::Deserialize;

use scenario::{Scenario, Side};

/// Measures changes on real nodes: make bench BENCH=nodes ARGS="restart floor --runs 5"
#[derive(Parser)]
struct Options {
    /// What to measure; everything if none is named
    scenarios: Vec<Scenario>,
    /// How often each side is measured
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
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

    let (mut rows, mut mode_rows) = (Vec::new(), Vec::new());
    for &scenario in scenarios {
        scenario.set_up().await;
        match scenario {
            Scenario::Modes => mode_rows.extend(modes::rows("", &options.tour, options.runs).await),
            Scenario::ModesWithManyServices => {
                mode_rows.extend(modes::rows(", 2,000 Services", &options.tour, 1).await)
            }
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
        let (ours_spread, theirs_spread) = (Spread::of(ours, figure), Spread::of(theirs, figure));
        let ratio = ours_spread.zip(theirs_spread).filter(|(ours, theirs)| ours.recovered && theirs.recovered);
        let ratio = ratio.map(|(ours, theirs)| format!("1/{:.1}", theirs.median / ours.median)).unwrap_or_default();
        format!("{} | {} | {ratio}", Spread::cell(ours_spread), Spread::cell(theirs_spread))
    };
    let failed = |samples: &[Sample]| samples.iter().map(|sample| sample.failed).sum::<u32>();
    let proven = Spread::of(ours, |sample| sample.command_s).filter(|_| scenario.is_an_edit());
    format!(
        "| {} | {} | {} | {}, {} | {} |",
        scenario.to_possible_value().expect("none is skipped").get_name(),
        compare(|sample| sample.stale_s),
        compare(|sample| sample.silent_s),
        failed(ours),
        failed(theirs),
        Spread::cell(proven),
    )
}

#[derive(Clone, Copy)]
struct Spread {
    least: f64,
    median: f64,
    most: f64,
    recovered: bool,
}

impl Spread {
    fn of(samples: &[Sample], figure: fn(&Sample) -> f64) -> Option<Self> {
        let mut figures: Vec<_> = samples.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        Some(Self {
            least: *figures.first()?,
            most: *figures.last()?,
            median: figures[figures.len() / 2].midpoint(figures[(figures.len() - 1) / 2]),
            recovered: samples.iter().all(|sample| sample.recovered),
        })
    }

    fn cell(spread: Option<Self>) -> String {
        match spread {
            None => String::new(),
            Some(Self { recovered: false, most, .. }) => format!("not recovered after {most:.0}"),
            Some(Self { least, median, most, .. }) => format!("{median:.1} ({least:.1} to {most:.1})"),
        }
    }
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
