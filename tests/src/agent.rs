//! The real agent, in this process, against a real API server. Only its node is simulated.

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::ensure;
use kproxy_agent::{
    Settings,
    handle::{Action, Failure, Handle, Request},
    host::{ApiServers, Folder, Host, Kubelet, Load, Login},
};
use kproxy_gate::{BootTime, Layout, Route};
use kproxy_node::Disk;
use kproxy_policy::AgentFlags;
use kproxy_proto::{Check, Mode, Status};
use kproxy_reconciler::{
    Journal, JournalError, NodeFiles, ProxyProcess, Pull, PullFailure, Pulled, Sample, Scan, Write,
};
use tempfile::TempDir;
use tokio::{
    sync::{Notify, oneshot, watch},
    task::JoinSet,
};

use crate::{
    api_server::ApiServer,
    program::{Ended, built, run},
    sim::SimNode,
    wait,
};

const TICK: Duration = Duration::from_millis(20);

/// Dropping it ends the agent and the node.
pub struct Agent {
    pub settings: Settings,
    node: Shared,
    running: Option<(Handle, JoinSet<()>)>,
    _machine: JoinSet<()>,
    _folder: TempDir,
}

#[derive(Clone)]
struct Shared {
    kubelet: watch::Sender<Kubelet>,
    node: Arc<Mutex<SimNode>>,
    /// Wakes the kubelet and the gates.
    stirred: Arc<Notify>,
    changes: watch::Sender<()>,
    /// kube-proxy is between two syncs, with changes waiting.
    busy: watch::Sender<bool>,
}

impl Agent {
    /// Creates the Node, and starts an agent for it that has only the chart's rights.
    pub async fn on_new_node(server: &ApiServer, name: &str, labels: &[(&str, &str)]) -> Self {
        server.create_node(name, labels).await;
        let mut agent = Self::prepare(server, name).await;
        agent.start().await;
        agent
    }

    /// A node whose agent has not started, so that its `settings` can be changed. The Node must exist.
    pub async fn prepare(server: &ApiServer, name: &str) -> Self {
        let folder = TempDir::new().expect("a folder");
        let settings = Settings {
            node: name.into(),
            layout: Layout { state: folder.path().join("state"), run: folder.path().join("run") },
            flags: AgentFlags::default(),
            token_lifetime: Duration::from_secs(86400),
            api: server.config_for(&server.agent_token(name).await),
            service: None,
            ca_file: server.ca_file(),
        };
        std::fs::create_dir_all(&settings.layout.run).expect("a folder");
        let kubelet = watch::Sender::new(Kubelet {
            process: None,
            static_pods: Ok(Folder { on_host: "/pods".into(), in_pod: "/pods".into(), source: "a test".into() }),
            runtime: Err("the node is simulated".into()),
            api_servers: Ok(ApiServers::only(Route::direct(settings.api.cluster_url.clone(), "a test"))),
            root_dir: None,
            image_verification: Default::default(),
        });
        let (node, stirred, changes, busy) = Default::default();
        let (node, mut machine) = (Shared { kubelet, node, stirred, changes, busy }, JoinSet::new());
        machine.spawn(node.clone().run());
        Self { settings, node, running: None, _machine: machine, _folder: folder }
    }

    /// Starts the agent, or replaces the one that runs. The node goes on as it was.
    pub async fn start(&mut self) {
        self.kill().await;
        let started = kproxy_agent::start(self.settings.clone(), self.node.clone(), self.node.clone()).await;
        let ((handle, driver, _), mut tasks) = (started.expect("an agent"), JoinSet::new());
        tasks.spawn(driver);
        self.running = Some((handle, tasks));
    }

    pub async fn kill(&mut self) {
        if let Some((_, mut tasks)) = self.running.take() {
            tasks.shutdown().await;
        }
    }

    /// Opens the sockets, for [`Self::kproxyctl`].
    pub fn serve(&mut self) {
        let (handle, tasks) = self.running.as_mut().expect("a running agent");
        tasks.spawn(kproxy_agent::server::serve(&self.settings.layout, handle.clone()).expect("the sockets"));
    }

    /// The real command, as on this node.
    pub async fn kproxyctl(&self, args: &[&str]) -> Ended {
        let mut command = tokio::process::Command::new(built("kproxyctl"));
        let Layout { state, run: sockets } = &self.settings.layout;
        command.env_clear().env("HOME", state);
        run(command.args(args).arg("--state-dir").arg(state).arg("--run-dir").arg(sockets), "").await
    }

    pub fn handle(&self) -> &Handle {
        &self.running.as_ref().expect("a running agent").0
    }

    pub fn status(&self) -> Arc<Status> {
        self.handle().status.borrow().clone()
    }

    /// Reads or changes the node. The agent hears of it as of any change to its files.
    pub fn with_node<T>(&self, action: impl FnOnce(&mut SimNode) -> T) -> T {
        let outcome = self.node.change(action);
        self.node.changes.send_replace(());
        outcome
    }

    /// Reads the node, and wakes nothing.
    pub fn node(&self) -> MutexGuard<'_, SimNode> {
        self.node.lock()
    }

    pub fn change_kubelet(&self, change: impl FnOnce(&mut Kubelet)) {
        self.node.kubelet.send_modify(change);
    }

    pub fn set_busy(&self, busy: bool) {
        self.node.busy.send_replace(busy);
    }

    pub fn awaits_sync(&self) -> bool {
        self.node.busy.receiver_count() > 0
    }

    pub fn is_switching(&self) -> bool {
        self.node().record.as_ref().is_some_and(|record| record.trial.is_some())
    }

    pub async fn act(&self, action: Action) -> Result<(), Failure> {
        let (reply, outcome) = oneshot::channel();
        self.handle().requests.send(Request { action, caller: "a test".into(), reply }).await.expect("a driver");
        outcome.await.expect("a reply")
    }

    pub async fn until(&self, what: &str, holds: impl Fn(&Status) -> bool) -> Arc<Status> {
        wait::until(what, async || {
            let status = self.status();
            ensure!(holds(&status), "{status:#?}\nviolations: {:?}", self.node().violations);
            Ok(status)
        })
        .await
    }

    /// Waits until the node is managed, healthy and at rest on an image that ends so.
    pub async fn until_running(&self, image: &str) -> Arc<Status> {
        let is_at_rest =
            |it: &Status| it.mode() == Mode::Managed && it.pending.is_none() && it.revision == it.desired_revision;
        let status = self.until(image, |it| is_at_rest(it) && it.healthy && it.image.ends_with(image)).await;
        assert_eq!(self.node().violations, [""; 0]);
        status
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, SimNode> {
        let mut node = self.node.lock().expect("no panic on the node");
        node.now.time = BootTime::now();
        node
    }

    fn change<T>(&self, change: impl FnOnce(&mut SimNode) -> T) -> T {
        let outcome = change(&mut self.lock());
        self.stirred.notify_one();
        outcome
    }

    async fn run(self) {
        loop {
            while self.lock().tick(|| false) {
                self.changes.send_replace(());
            }
            let is_busy = self.lock().is_busy();
            let _ = tokio::time::timeout(if is_busy { TICK } else { Duration::MAX }, self.stirred.notified()).await;
        }
    }
}

impl Disk for Shared {
    fn read_journal(&mut self) -> Result<Box<Journal>, JournalError> {
        self.lock().read_journal()
    }

    fn read(&mut self) -> io::Result<NodeFiles> {
        self.lock().read()
    }

    fn write(&mut self, write: Write) -> io::Result<()> {
        self.change(|node| node.write(write))
    }
}

impl Host for Shared {
    fn kubelet(&self) -> watch::Receiver<Kubelet> {
        self.kubelet.subscribe()
    }

    async fn has_image(&self, image: &str) -> bool {
        self.lock().images.contains(image)
    }

    /// An image with `private` in its name needs the password `lab`.
    async fn pull(&self, image: &str, login: Option<&Login>) -> Result<(), PullFailure> {
        if image.contains("private") && login.is_none_or(|login| login.password != "lab") {
            return Err(PullFailure { cause: format!("cannot pull {image}: 401 Unauthorized"), missing: false });
        }
        self.change(|node| node.pull(image))
    }

    async fn access_to(&self, pull: &Pull) -> Pulled {
        self.lock().access_to(&pull.image)
    }

    async fn next_sync(&self, _: &ProxyProcess) {
        let _ = self.busy.subscribe().wait_for(|busy| !busy).await;
    }

    async fn scrape(&self, process: &ProxyProcess) -> Option<Sample> {
        self.lock().scrape(process)
    }

    async fn connects(&self, _: Option<std::net::SocketAddr>) -> bool {
        let node = self.lock();
        node.passes_traffic() || node.foreign && !node.foreign_is_starting
    }

    async fn load(&self) -> io::Result<Load> {
        Ok(Load { pods: self.lock().manifests.len() as u64, ..Load::default() })
    }

    async fn scan(&self, _: Scan) -> Scan {
        self.lock().scan()
    }

    fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    async fn checks(&self) -> Vec<Check> {
        Vec::new()
    }
}
