//! The figures for one size of fleet. Traffic is counted by the API server: in its audit log and its metrics.

use std::{collections::BTreeMap, time::Duration};

use anyhow::ensure;
use http::Method;
use jiff::Timestamp;
use kproxy_tests::{
    api_server::{AgentRequest, AuditLog, is_listed},
    wait,
};
use serde_json::json;

use crate::fleet::{Course, Fleet};

const KILL_EVERY: Duration = Duration::from_secs(5);

pub struct Figures {
    pub nodes: usize,
    pub budget: usize,
    pub calm: Course,
    /// These three are per node, in the calm rollout.
    pub requests: f64,
    pub writes: f64,
    pub bytes: f64,
    pub troubled: Course,
    pub kills: usize,
    pub rest: Rest,
    pub other_events: f64,
    pub reconnection: Reconnection,
}

pub struct Rest {
    pub writes: usize,
    pub reads: usize,
    pub searches: usize,
    pub watches: usize,
}

pub struct Reconnection {
    pub watches: usize,
    pub spread: Duration,
    pub busiest_share: f64,
}

pub async fn run(nodes: usize, rest: Duration) -> Figures {
    eprintln!("{nodes} nodes: starting");
    let mut fleet = Fleet::start(nodes).await;
    let mut audit = fleet.server.audit();
    until_quiet(&mut audit, Duration::from_secs(3)).await;

    eprintln!("{nodes} nodes: a rollout");
    let bytes_before = bytes_sent(&fleet).await;
    let calm = fleet.roll_out("v1.34.1", None).await;
    let requests = until_quiet(&mut audit, Duration::from_secs(3)).await;
    let bytes = bytes_sent(&fleet).await - bytes_before;

    eprintln!("{nodes} nodes: at rest");
    tokio::time::sleep(rest).await;
    let rest = Rest::of(&audit.take());
    let other_events = events_of_other_rollout(&fleet).await;

    eprintln!("{nodes} nodes: a rollout with its coordinators killed");
    let troubled = fleet.roll_out("v1.34.2", Some(KILL_EVERY)).await;
    until_quiet(&mut audit, Duration::from_secs(3)).await;

    eprintln!("{nodes} nodes: a restart of the API server");
    fleet.server.restart().await;
    // Longer than any agent's wait between two tries.
    let reconnection = Reconnection::of(&until_quiet(&mut audit, Duration::from_secs(25)).await);
    wait::until("every agent to be back", async || {
        ensure!(fleet.agents.iter().all(|agent| agent.status().api_server_reachable));
        Ok(())
    })
    .await;

    let per_node = |total: usize| total as f64 / nodes as f64;
    Figures {
        nodes,
        budget: (nodes / 10).max(1),
        requests: per_node(requests.len()),
        writes: per_node(requests.iter().filter(|request| request.is_write()).count()),
        bytes: bytes / nodes as f64,
        kills: fleet.kills,
        calm,
        troubled,
        rest,
        other_events,
        reconnection,
    }
}

/// The requests from the last look until there has been none for `quiet`, watches and searches aside: those go on for ever.
async fn until_quiet(audit: &mut AuditLog, quiet: Duration) -> Vec<AgentRequest> {
    let mut requests = audit.take();
    for _ in 0..100 {
        tokio::time::sleep(quiet).await;
        let more = audit.take();
        let is_quiet = more.iter().all(|request| is_watch(request) || is_search(request));
        requests.extend(more);
        if is_quiet {
            return requests;
        }
    }
    panic!("the agents never fall quiet: {:?}", requests.last());
}

fn is_watch(request: &AgentRequest) -> bool {
    request.verb == "watch"
}

/// For new providers, every few minutes.
fn is_search(request: &AgentRequest) -> bool {
    request.verb == "list" && request.uri.contains("/daemonsets") && !request.uri.contains("fieldSelector")
}

/// In watch events and lists. The little that the server sends to itself is included.
async fn bytes_sent(fleet: &Fleet) -> f64 {
    fleet
        .server
        .sum_of_metrics(|series| series.starts_with("apiserver_watch_events_sizes_sum") || is_listed(series))
        .await
}

/// Updates another DaemonSet's status once for each node, and counts the events that the server sends of DaemonSets.
async fn events_of_other_rollout(fleet: &Fleet) -> f64 {
    const PATH: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets";
    let is_event = |series: &str| series.starts_with("apiserver_watch_events_total") && series.contains("daemonsets");
    let (server, labels) = (&fleet.server, json!({"app": "cni"}));
    let before = server.sum_of_metrics(is_event).await;
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "cni", "image": "cni"}]}});
    let cni = json!({"metadata": {"name": "cni"}, "spec": {"selector": {"matchLabels": labels}, "template": template}});
    server.request(Method::POST, PATH, &cni).await.expect("a DaemonSet");
    for updated in 1..=fleet.agents.len() {
        let status = json!({"status": {"updatedNumberScheduled": updated}});
        server.request(Method::PATCH, &format!("{PATH}/cni/status"), &status).await.expect("an update");
    }
    server.sum_of_metrics(is_event).await - before
}

impl Rest {
    fn of(requests: &[AgentRequest]) -> Self {
        let writes = requests.iter().filter(|request| request.is_write()).count();
        let watches = requests.iter().filter(|request| is_watch(request)).count();
        let searches = requests.iter().filter(|request| is_search(request)).count();
        Self { writes, watches, searches, reads: requests.len() - writes - watches - searches }
    }
}

impl Reconnection {
    fn of(requests: &[AgentRequest]) -> Self {
        // A watch comes back with a list. Earlier tries met a server that was not ready.
        let lists = requests.iter().filter(|request| request.verb == "list" && !is_search(request));
        let last: BTreeMap<_, _> = lists.map(|list| ((&list.node, &list.uri), list.at)).collect();
        let mut times: Vec<Timestamp> = last.into_values().collect();
        times.sort();
        let mut by_second = BTreeMap::new();
        times.iter().for_each(|time| *by_second.entry(time.as_second()).or_insert(0) += 1);
        Self {
            watches: times.len(),
            spread: times[times.len() * 19 / 20].duration_since(times[times.len() / 20]).unsigned_abs(),
            busiest_share: f64::from(by_second.into_values().max().unwrap_or(0)) / times.len() as f64,
        }
    }
}
