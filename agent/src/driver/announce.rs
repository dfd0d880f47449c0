//! The agent's log.

use kproxy_policy::printable;
use kproxy_proto::Status;
use kproxy_reconciler::Entry;
use tracing::{info, warn};

pub fn entry(entry: &Entry) {
    let (kind, message) = (entry.kind, printable(&entry.message));
    let image = Some(entry.image.as_str()).filter(|image| !image.is_empty());
    let caller = Some(entry.caller.as_str()).filter(|caller| !caller.is_empty());
    if kind.is_warning() {
        warn!(?kind, image, caller, "{message}");
    } else {
        info!(?kind, image, caller, "{message}");
    }
}

pub fn changes(before: &Status, now: &Status) {
    if let Some(pending) = now.pending.as_ref().filter(|_| now.pending != before.pending) {
        info!(revision = pending.revision, "{}", printable(&pending.reason));
    }
    let had = |kind: &str| before.problems.iter().any(|problem| problem.kind == kind);
    let lasting = ["ApiServerDown", "TokenFailed", "DiskFailed"];
    for problem in now.problems.iter().filter(|it| lasting.contains(&it.kind.as_str()) && !had(&it.kind)) {
        warn!("{}", problem.message);
    }
    if had("ApiServerDown") && now.api_server_reachable {
        info!("the API server answers again");
    }
}

pub fn route(chosen: &crate::cluster::Chosen) {
    match chosen {
        Ok(route) => tracing::info!("the API server is at {route}, from {}", route.source),
        Err(cause) => tracing::warn!("the API server's address is not known: {cause}"),
    }
}
