//! What a fleet of real agents costs a real API server, and whether its rollouts keep their promises.
//!
//! The agents run in this process, each with its own token and connections. Only their nodes are simulated.

mod fleet;
mod measure;

use std::{process::ExitCode, time::Duration};

use clap::Parser;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use self::measure::Figures;

#[derive(Parser)]
struct Options {
    /// The sizes of the fleets
    #[arg(default_values_t = [100, 1000])]
    nodes: Vec<usize>,
    /// For how many seconds the fleet is watched at rest
    #[arg(long, default_value_t = 60)]
    rest: u64,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

const MOST_GROWTH: f64 = 1.5;
const LONGEST_GAP: Duration = Duration::from_secs(1);

#[tokio::main]
async fn main() -> ExitCode {
    let options = Options::parse();
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).expect("the limit on open files");
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files).expect("a connection for each watch");

    let mut runs = Vec::new();
    for &nodes in &options.nodes {
        runs.push(measure::run(nodes, Duration::from_secs(options.rest)).await);
    }
    let row = |what: &str, cell: &dyn Fn(&Figures) -> String| {
        println!("| {what} | {} |", runs.iter().map(cell).collect::<Vec<_>>().join(" | "));
    };
    row("nodes", &|run| run.nodes.to_string());
    row("---", &|_| "---".into());
    row("rollout at 10%: time, waves", &|run| format!("{:.0?}, {}", run.calm.took, run.calm.gaps.len() + 2));
    row("most nodes switching, of the budget", &|run| format!("{} of {}", run.calm.widest, run.budget));
    row("requests per node", &|run| format!("{:.1}", run.requests));
    row("of these, writes", &|run| format!("{:.1}", run.writes));
    row("bytes watched and listed per node", &|run| format!("{:.0}", run.bytes));
    row("from a wave proven to the next switch: median, longest", &|run| {
        format!("{:.0?}, {:.0?}", run.calm.median_gap(), run.calm.longest_gap())
    });
    row("with coordinators killed: kills, time", &|run| format!("{}, {:.0?}", run.kills, run.troubled.took));
    row("most nodes switching then", &|run| format!("{} of {}", run.troubled.widest, run.budget));
    row(&format!("at rest for {} s: writes, reads, searches, renewed watches", options.rest), &|run| {
        format!("{}, {}, {}, {}", run.rest.writes, run.rest.reads, run.rest.searches, run.rest.watches)
    });
    row("events sent while another DaemonSet rolls out", &|run| run.other_events.to_string());
    row("after an API server restart: watches, spread of the middle 90%, share in the busiest second", &|run| {
        let back = &run.reconnection;
        format!("{}, {:.1?}, {:.0}%", back.watches, back.spread, 100.0 * back.busiest_share)
    });

    let (first, last) = (&runs[0], &runs[runs.len() - 1]);
    let growth = [last.requests / first.requests, last.bytes / first.bytes];
    if runs.len() > 1 {
        println!("\nPer node, requests grow {:.2} times and bytes {:.2} times.", growth[0], growth[1]);
    }
    let missed = [
        ("the budget", runs.iter().any(|run| run.calm.widest.max(run.troubled.widest) > run.budget)),
        ("silence at rest", runs.iter().any(|run| run.rest.writes + run.rest.reads > 0)),
        ("under 1 s between waves", runs.iter().any(|run| run.calm.longest_gap() >= LONGEST_GAP)),
        ("a flat cost per node", growth.iter().any(|growth| *growth > MOST_GROWTH)),
    ];
    let missed: Vec<&str> = missed.into_iter().filter_map(|(target, missed)| missed.then_some(target)).collect();
    missed.iter().for_each(|target| println!("Missed: {target}."));
    ExitCode::from(u8::from(!missed.is_empty()))
}
