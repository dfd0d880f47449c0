//! Noticing at once when a file of ours, a gate's report or a static pod changes.

use std::{fs, future::ready, io, path::Path, time::Duration};

use futures::StreamExt;
use inotify::{EventOwned, Inotify, WatchMask, Watches};
use kproxy_gate::{Layout, files};
use tokio::sync::watch;

use super::Kubelet;

/// The deletion of a mounted folder itself brings no event.
const FOLDER_CHECK: Duration = Duration::from_secs(30);

/// Returns only when the agent cannot go on.
pub async fn watch(layout: Layout, kubelet: watch::Receiver<Kubelet>, changes: watch::Sender<()>) -> io::Error {
    let events = Inotify::init().and_then(|inotify| inotify.into_event_stream([0; 1024]));
    let events = match events {
        Ok(events) => events,
        Err(error) => {
            return io::Error::other(format!("cannot watch files: {error}; raise fs.inotify.max_user_instances"));
        }
    };
    let mut watches = events.watches();
    // A write that fails leaves nothing but these, and must not cause the next try.
    let is_temporary =
        |event: &EventOwned| event.name.as_ref().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let mut batches = events.filter(move |event| ready(!event.as_ref().is_ok_and(is_temporary))).ready_chunks(256);
    loop {
        let static_pods = kubelet.borrow().static_pods.clone().map(|folder| folder.in_pod).unwrap_or_default();
        let mounted = [&layout.state, &layout.run, &static_pods];
        if let Some(gone) = mounted.iter().find(|folder| files::is_deleted(folder)) {
            return io::Error::other(format!("{} was deleted; starting again to get a new one", gone.display()));
        }
        for (folder, depth) in [(&layout.state, 2), (&layout.gates(), 0), (&static_pods, 0)] {
            add(&mut watches, folder, depth);
        }
        changes.send_replace(());
        let _ = tokio::time::timeout(FOLDER_CHECK, batches.next()).await;
    }
}

/// A folder that cannot be watched is still looked at every few seconds.
fn add(watches: &mut Watches, folder: &Path, depth: usize) {
    let mask = WatchMask::CLOSE_WRITE | WatchMask::MOVE | WatchMask::CREATE | WatchMask::DELETE | WatchMask::ATTRIB;
    if watches.add(folder, mask | WatchMask::ONLYDIR).is_ok() && depth > 0 {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
            add(watches, &entry.path(), depth - 1);
        }
    }
}
