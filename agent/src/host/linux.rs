//! A real node.

use std::{fs, io, net::SocketAddr};

use kproxy_gate::{DEFAULT_METRICS, Layout, files, layout::MANIFEST_PREFIX};
use kproxy_node::{processes, scrape};
use kproxy_proto::Check;
use kproxy_reconciler::{Foreign, ProxyProcess, Pull, PullFailure, Pulled, Sample, Scan};
use tokio::sync::watch;

use super::{
    Host, ImageVerification, Kubelet, Load, Login, Socket, addresses, cgroups, changes, checks, cri, k3s::K3s,
    pull_records,
};

/// More than the kubelet would read of one manifest.
const LARGEST_MANIFEST: u64 = 10 << 20;

pub struct Linux {
    layout: Layout,
    kubelet: watch::Receiver<Kubelet>,
    changes: watch::Receiver<()>,
    k3s: K3s,
}

impl Linux {
    /// The future watches the files, and ends only when the agent cannot go on.
    pub fn new(
        layout: Layout,
        kubelet: watch::Receiver<Kubelet>,
        api: kube::Config,
    ) -> (Self, impl Future<Output = io::Error>) {
        let (sender, changes) = watch::channel(());
        let watching = changes::watch(layout.clone(), kubelet.clone(), sender);
        (Self { layout, kubelet, changes, k3s: K3s::new(api) }, watching)
    }

    fn runtime(&self) -> Result<Socket, String> {
        self.kubelet.borrow().runtime.clone()
    }

    fn foreign_static_pod(&self) -> Option<String> {
        let folder = self.kubelet.borrow().static_pods.clone().ok()?;
        // The kubelet reads every file but those with a dot first.
        let names = files::names_in(&folder.in_pod).unwrap_or_default().into_iter();
        let others = names.filter(|name| !name.starts_with('.') && !name.starts_with(MANIFEST_PREFIX));
        let proxies = others.filter(|name| {
            let path = &folder.in_pod.join(name);
            fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() <= LARGEST_MANIFEST)
                && fs::read(path).is_ok_and(|manifest| kproxy_policy::is_kube_proxy_pod(&manifest))
        });
        proxies.min().map(|name| folder.on_host.join(name).display().to_string())
    }
}

impl Host for Linux {
    fn kubelet(&self) -> watch::Receiver<Kubelet> {
        self.kubelet.clone()
    }

    async fn has_image(&self, image: &str) -> bool {
        let Ok(socket) = self.runtime() else { return false };
        matches!(cri::image_id(&socket, image).await, Ok(Some(_)))
    }

    async fn pull(&self, image: &str, login: Option<&Login>) -> Result<(), PullFailure> {
        let socket = self.runtime().map_err(|cause| PullFailure { cause, missing: false })?;
        cri::pull(&socket, image, login).await
    }

    async fn access_to(&self, pull: &Pull) -> Pulled {
        let Kubelet { image_verification, root_dir, runtime, .. } = self.kubelet.borrow().clone();
        let (Ok(socket), false) = (runtime, image_verification == ImageVerification::Never) else {
            return Pulled::ForAnyPod;
        };
        let id = cri::image_id(&socket, &pull.image).await.unwrap_or_default();
        let record = root_dir.zip(id).and_then(|(root, id)| pull_records::find(&root, &id));
        pull_records::access(pull, record.as_ref(), image_verification == ImageVerification::Pulled)
    }

    async fn scrape(&self, process: &ProxyProcess) -> Option<Sample> {
        scrape::sample(process).await
    }

    async fn next_sync(&self, process: &ProxyProcess) {
        scrape::next_sync(process).await;
    }

    async fn connects(&self, service: Option<SocketAddr>) -> bool {
        let Some(service) = service else { return false };
        scrape::connects(service).await
    }

    async fn load(&self) -> io::Result<Load> {
        cgroups::load().map(Option::unwrap_or_default)
    }

    async fn scan(&self, last: Scan) -> Scan {
        let foreign_static_pod = self.foreign_static_pod();
        let ours_may_run = || files::is_locked(&self.layout.proxy_lock());
        // During an adoption this is asked many times a second.
        if matches!(last.foreign, Some(Foreign::Process(pid)) if processes::serves(pid)) && !ours_may_run() {
            let foreign_mode = if last.foreign_mode.is_some() { last.foreign_mode } else { scrape::proxy_mode().await };
            return Scan {
                our_pid: None,
                foreign: last.foreign,
                foreign_mode,
                foreign_static_pod,
                addresses: addresses::all(),
            };
        }
        let found = processes::find();
        let foreign = match (found.foreign, found.k3s) {
            (Some(pid), _) => Some(Foreign::Process(pid)),
            (None, Some((pid, age))) if self.k3s.runs_proxy(pid, age).await => Some(Foreign::BuiltIn),
            _ if ours_may_run() || !processes::root_listens_on(DEFAULT_METRICS.port()) => None,
            _ => scrape::proxy_mode().await.filter(|_| !ours_may_run()).map(|_| Foreign::BuiltIn),
        };
        let foreign_mode = if foreign.is_some() { scrape::proxy_mode().await } else { None };
        Scan { our_pid: found.ours, foreign, foreign_mode, foreign_static_pod, addresses: addresses::all() }
    }

    fn changes(&self) -> watch::Receiver<()> {
        self.changes.clone()
    }

    async fn checks(&self) -> Vec<Check> {
        let kubelet = self.kubelet.borrow().clone();
        checks::all(&self.layout, &kubelet).await
    }
}
