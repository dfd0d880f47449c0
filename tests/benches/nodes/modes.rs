//! What each change of proxy mode costs a Service's clients.

use kproxy_tests::lab::{
    N1, N2, fault,
    outage::{Outage, change_of_mode},
    overrides, sh, traffic,
};
use kproxy_tests::spread::Spread;

use crate::scenario::REPLACE_POD;

pub const HEADER: &str = "| change of mode | longest gap, kproxy | DaemonSet | failed requests, kproxy | DaemonSet \
    | connections cut, kproxy | DaemonSet |\n|---|---|---|---|---|---|---|";
/// An emulated node takes minutes over a first sync of 2,000 Services in ipvs mode.
const PATIENT: &str = "priority: 1\nrollout: {trialTimeout: 8m}";

/// A row for each direction, with the spread of the gaps and the sums of all runs.
pub async fn rows(label: &str, tour: &[String], runs: u32) -> Vec<String> {
    fault::undo_with(&set_providers_mode(r#"\"\""#)).await;
    let mut measured: Vec<_> = tour.iter().map(|_| (Vec::new(), Vec::new())).collect();
    for _ in 0..runs {
        start_from_iptables().await;
        for (mode, (ours, theirs)) in tour.iter().zip(&mut measured) {
            theirs.push(Outage::during(N2, &format!("{}; sleep 5", move_daemon_set(mode))).await);
            traffic::is_followed_by(N2).await;
            ours.push(Outage::during(N1, &change_of_mode(mode, &[], &[PATIENT])).await);
        }
    }
    let directions = ["iptables"].into_iter().chain(tour.iter().map(String::as_str)).zip(tour);
    let row = |((from, to), (ours, theirs)): (_, (Vec<_>, Vec<_>))| {
        let cells = cells(&ours).into_iter().zip(cells(&theirs)).map(|(ours, theirs)| format!(" {ours} | {theirs} |"));
        format!("| {from} to {to}{label} |{}", cells.collect::<String>())
    };
    directions.zip(measured).map(row).collect()
}

async fn start_from_iptables() {
    // With a mode of its own, n1 does not follow the provider's.
    overrides::set(&[&N1.only(&overrides::mode("iptables")), PATIENT]).await;
    N1.reaches_plan().await;
    if N2.sh("curl -sf localhost:10249/proxyMode").await != "iptables" {
        sh(&move_daemon_set("iptables")).await;
    }
}

/// A script that ends with the first sync in `mode`.
fn move_daemon_set(mode: &str) -> String {
    let synced = "until curl -s localhost:10249/metrics | grep 'last_timestamp.*IPv4.*e+09'; do sleep 3; done";
    format!("{}; {REPLACE_POD}; {}", set_providers_mode(mode), N2.command(synced))
}

fn cells(runs: &[Outage]) -> [String; 3] {
    let sum = |figure: fn(&Outage) -> u32| runs.iter().map(figure).sum::<u32>();
    [
        Spread::of(runs.iter().map(|run| run.gap_s)).to_string(),
        format!("{} of {}", sum(|run| run.failed), sum(|run| run.requests)),
        format!("{} of {}", sum(|run| run.cut), sum(|run| run.held)),
    ]
}

fn set_providers_mode(mode: &str) -> String {
    let edit = format!(r#"sed "s/^    mode: .*/    mode: {mode}/""#);
    format!("kubectl -n kube-system get configmap kube-proxy -o yaml | {edit} | kubectl replace -f -")
}
