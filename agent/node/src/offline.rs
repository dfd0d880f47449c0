//! The status of a node whose agent is not there.

use std::{io, path::PathBuf, time::Duration};

use kproxy_gate::{BootTime, Layout};
use kproxy_proto::Status;

use crate::{Keeper, Store, Want, problem, processes, scrape};

/// What runs and whether it works are found out afresh. The mode and what is desired are the agent's last word.
pub async fn status_from_disk(layout: &Layout) -> io::Result<Status> {
    let journal = match Store::peek_journal(layout) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(error),
        read => read.unwrap_or_default(),
    };
    if !layout.state.is_dir() {
        return Err(io::Error::new(io::ErrorKind::NotFound, format!("there is no {}", layout.state.display())));
    }
    let standing = &journal.standing;
    let mut store = Store::new(standing.node.clone(), layout.clone(), standing.static_pod_dir.clone(), PathBuf::new());
    let mut keeper = Keeper::with(journal);
    if !keeper.look(&mut store) {
        return Err(io::Error::other(keeper.reason().to_string()));
    }
    keeper.edit_journal().standing = keeper.journal().standing.under(keeper.seen().survey.local_flag.as_ref());
    if let Some((order, _)) = keeper.next_scrape(Duration::ZERO) {
        keeper.scraped(&order, scrape::sample(&order).await, BootTime::now());
    }
    let away = problem(
        "AgentAway",
        "the agent is not running, so this was read from disk",
        "the gate keeps kube-proxy running; the kubelet starts the agent once it reaches the API server",
    );
    let status = keeper.status(&Want::default(), processes::find().ours, vec![away]);
    Ok(Status { totals: None, ..status })
}
