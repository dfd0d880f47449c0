//! Looking again when the kubelet has restarted, or a file that the last look went by has changed.

use std::{path::PathBuf, time::Duration};

use kproxy_node::processes::{self, KubeletProcess};
use tokio::sync::watch;

use super::{
    mounted::Mounted,
    options::Options,
    survey::{Given, Kubelet, Survey},
};
use crate::host::addresses;

const INTERVAL: Duration = Duration::from_secs(10);

/// `root` is where the agent's pod mounts the host's folders. Follows for as long as there is a receiver.
pub fn follow(given: Given, root: PathBuf) -> watch::Receiver<Kubelet> {
    let mut follower = Follower { given, root, process: processes::kubelet(), options: None, files: Vec::new() };
    let (sender, receiver) = watch::channel(follower.look());
    tokio::spawn(async move {
        while tokio::time::timeout(INTERVAL, sender.closed()).await.is_err() {
            if follower.finds_successor() || follower.files.iter().any(Mounted::has_changed) {
                kproxy_fleet::update(&sender, follower.look());
            }
        }
    });
    receiver
}

struct Follower {
    given: Given,
    root: PathBuf,
    /// The last that ran.
    process: Option<KubeletProcess>,
    /// A kubelet reads these once, so an edit counts from its next start.
    options: Option<Options>,
    files: Vec<Mounted>,
}

impl Follower {
    fn finds_successor(&mut self) -> bool {
        let has_gone = !self.process.as_ref().is_some_and(KubeletProcess::runs);
        let Some(successor) = has_gone.then(processes::kubelet).flatten() else { return false };
        (self.process, self.options) = (Some(successor), None);
        true
    }

    fn look(&mut self) -> Kubelet {
        let (host, pod) = (Mounted::new(self.root.clone()), Mounted::new("/".into()));
        let (given, process) = (&self.given, self.process.as_ref());
        self.options.take_if(|options| options.unread.is_some());
        let options = self.options.get_or_insert_with(|| Options::of(process, &host));
        let kubelet =
            Survey { given, process, options, addresses: &addresses::all(), host: &host, pod: &pod }.kubelet();
        self.files = vec![host, pod];
        kubelet
    }
}
