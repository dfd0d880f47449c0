//! The agent's servers around a `Handle` that is fed by hand. The tests with other clients and the benchmark use it too.
#![allow(dead_code, reason = "each of those programs uses a part")]

use std::{net::SocketAddr, path::Path, sync::Arc};

use futures::FutureExt;
use kproxy_agent::{
    handle::{Handle, Request},
    monitor, server,
};
use kproxy_gate::{BootTime, Layout};
use kproxy_proto::{
    Check, GetConfigResponse, HistoryEntry, ImageSource, KubeProxy, Mode, Problem, Status, Totals,
    agent_service_client::AgentServiceClient, to_timestamp,
};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tempfile::TempDir;
use tokio::{
    net::TcpListener,
    sync::{mpsc, watch},
    task::JoinSet,
};
use tonic::transport::{Channel, Endpoint};

pub type Client = AgentServiceClient<Channel>;

/// The driver's ends of the channels.
pub struct Driver {
    pub status: watch::Sender<Arc<Status>>,
    pub heartbeat: watch::Sender<BootTime>,
    pub config: watch::Sender<Option<Arc<GetConfigResponse>>>,
    pub history: watch::Sender<Arc<Vec<HistoryEntry>>>,
    pub requests: mpsc::Receiver<Request>,
}

impl Driver {
    pub fn change(&self, change: impl FnOnce(&mut Status)) {
        self.status.send_modify(|status| change(Arc::make_mut(status)));
    }
}

pub struct Servers {
    pub layout: Layout,
    pub http: SocketAddr,
    handle: Handle,
    grpc: JoinSet<()>,
    _monitor: JoinSet<()>,
    _folder: TempDir,
}

impl Servers {
    pub async fn start() -> (Self, Driver) {
        allow_many_files();
        let (requests, received) = mpsc::channel(4);
        let driver = Driver {
            status: watch::Sender::new(Arc::new(healthy())),
            // It never grows old.
            heartbeat: watch::Sender::new(BootTime(u64::MAX)),
            config: watch::Sender::default(),
            history: watch::Sender::default(),
            requests: received,
        };
        let handle = Handle {
            status: driver.status.subscribe(),
            heartbeat: driver.heartbeat.subscribe(),
            config: driver.config.subscribe(),
            history: driver.history.subscribe(),
            requests,
            list_images: Arc::new(|_| Box::pin(async { Ok(Vec::new()) })),
            diagnose: Arc::new(|| async { vec![Check { name: "runtime".into(), ..Check::default() }] }.boxed()),
        };
        let folder = tempfile::tempdir().unwrap();
        let layout = Layout { state: folder.path().join("state"), run: folder.path().join("run") };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let http = listener.local_addr().unwrap();
        let monitor = JoinSet::from_iter([monitor::serve(listener, handle.clone())]);
        let mut servers = Self { layout, http, handle, grpc: JoinSet::new(), _monitor: monitor, _folder: folder };
        servers.restart().await;
        (servers, driver)
    }

    /// Ends the gRPC server as a kill would, leaving its sockets behind, and starts another.
    pub async fn restart(&mut self) {
        self.grpc.shutdown().await;
        self.grpc.spawn(server::serve(&self.layout, self.handle.clone()).unwrap());
    }

    pub async fn control(&self) -> Client {
        Client::new(channel(&self.layout.control_socket()).await)
    }

    pub async fn read_only(&self) -> Client {
        Client::new(channel(&self.layout.status_socket()).await)
    }
}

/// A flood takes more than the usual 1,024 when one process holds both ends.
pub fn allow_many_files() {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
}

pub fn endpoint(socket: &Path) -> Endpoint {
    Endpoint::from_shared(format!("unix://{}", socket.display())).unwrap()
}

pub async fn channel(socket: &Path) -> Channel {
    endpoint(socket).connect().await.unwrap()
}

/// A working node, with every field that a real one has.
pub fn healthy() -> Status {
    let at = |time: &str| Some(to_timestamp(time.parse().unwrap()));
    let image = "registry.k8s.io/kube-proxy:v1.34.3";
    Status {
        node: "worker-1".into(),
        mode: Mode::Managed.into(),
        reason: "no other kube-proxy covers this node".into(),
        healthy: true,
        image: image.into(),
        desired_image: image.into(),
        image_source: ImageSource::Discovered.into(),
        revision: "0123456789".into(),
        desired_revision: "0123456789".into(),
        problems: vec![Problem {
            kind: "InvalidOverrides".into(),
            message: "edge:2:1: unknown field `image`".into(),
            remedy: "did you mean `images`?".into(),
        }],
        notes: vec!["the provider's init container is left out".into()],
        kube_proxy: Some(KubeProxy {
            pod: "kube-proxy-0123456789-1-worker-1".into(),
            slot: String::new(),
            pid: 4242,
            started_at: at("2026-01-01T00:00:00Z"),
            restarts: 3,
            crashes: 2,
            last_sync_at: at("2026-01-01T00:00:05Z"),
            cpu_seconds: 1.5,
            memory_bytes: 50 << 20,
            version: "v1.34.3".into(),
        }),
        mode_since: at("2026-01-01T00:00:00Z"),
        api_server_reachable: true,
        token_expires_at: at("2027-01-01T00:00:00Z"),
        agent_version: "0.1.0".into(),
        totals: Some(Totals { switches: 2, confirmations: 1, rejections: 1, repairs: 0 }),
        ..Status::default()
    }
}
