//! The status of a node whose agent is not there.

use std::{io, path::PathBuf};

use kproxy_gate::{BootTime, Layout};
use kproxy_proto::Status;
use kproxy_reconciler::{Answer, Config, Event, Probe, Reconciler, Scan, Time};

use crate::{
    credentials,
    launcher::StaticPods,
    processes, scrape,
    store::{self, Disk, Store},
};

/// What runs and whether it works are found out afresh. Nothing is decided or written.
pub async fn status_from_disk(layout: &Layout) -> io::Result<Status> {
    let journal = store::peek_journal(layout)?.unwrap_or_default();
    if !layout.state.is_dir() {
        return Err(io::Error::new(io::ErrorKind::NotFound, format!("there is no {}", layout.state.display())));
    }
    let (node, static_pod_dir) = (journal.last_status.node.clone(), journal.last_status.static_pod_dir.clone());
    let static_pods = move || Ok(StaticPods(static_pod_dir.clone()));
    let files = Store::new(node.clone(), layout.clone(), static_pods, PathBuf::new()).read()?;

    let now = || Time { boot: BootTime::now(), wall: jiff::Timestamp::now() };
    let server = credentials::read_route(layout);
    let api_server = server.as_ref().map(ToString::to_string);
    let mut reconciler = Reconciler::new(Config { node, api_server, ..Config::default() });
    reconciler.observe(Event::JournalRead(Ok(journal.into())), now());
    reconciler.observe(Event::FilesRead(Ok(files)), now());
    reconciler.observe(Event::Scanned(Scan { our_pid: processes::find().ours, ..Scan::default() }), now());
    if let Some(process) = reconciler.process() {
        let sample = scrape::sample(&process).await;
        reconciler.observe(Event::Scraped(process, sample), now());
    }
    if let Some(route) = server
        && !scrape::connects(route.first_hop()).await
    {
        let api = Answer::Unreachable("no connection can be made".into());
        reconciler.observe(Event::Probed(Probe { api, service: false }), now());
    }
    Ok(reconciler.status_without_agent())
}
