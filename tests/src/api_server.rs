//! A real kube-apiserver and etcd on loopback, with RBAC, admission policies and ServiceAccount tokens, and no root.
//!
//! A start takes seconds, so tests take turns on [`ApiServer::shared`]. Every helper panics when it fails.

mod audit;
mod control_plane;
mod objects;
mod webhook;

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use kube::config::Kubeconfig;
use kube::{Client, Config};
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::sync::{Mutex, OwnedMappedMutexGuard, OwnedMutexGuard};

use self::control_plane::{ADMIN_TOKEN, API_SERVER, CONTROLLER_MANAGER, ControlPlane};
pub use self::{
    audit::{AgentRequest, AuditLog},
    objects::{LEASES, json_request},
    webhook::WEBHOOK_CONFIGURATION,
};
use crate::program::{Ended, built, on_path, run};
use crate::wait;

type Slot = Option<ControlPlane>;

/// Whether this series of the server's counts the bytes of lists.
pub fn is_listed(series: &str) -> bool {
    series.starts_with("apiserver_response_sizes_sum") && series.contains(r#"verb="LIST""#)
}

/// One test's exclusive use of a server.
pub struct ApiServer {
    plane: OwnedMappedMutexGuard<Slot, ControlPlane>,
}

impl ApiServer {
    /// The test program's one server, once no other test holds it: the chart is installed, and the Nodes, Leases,
    /// Pods, Events, Secrets, ConfigMaps and providers' DaemonSets of earlier tests are gone.
    pub async fn shared() -> Self {
        static SHARED: LazyLock<Arc<Mutex<Slot>>> = LazyLock::new(Arc::default);
        let mut server = Self::in_slot(SHARED.clone()).await;
        server.plane.kill(CONTROLLER_MANAGER);
        server.sweep().await;
        server.install_chart(&[]).await;
        server
    }

    /// An empty server of its own, for a test that deletes namespaces or needs the chart absent.
    pub async fn start() -> Self {
        Self::in_slot(Arc::default()).await
    }

    async fn in_slot(slot: Arc<Mutex<Slot>>) -> Self {
        let plane = OwnedMutexGuard::map(slot.lock_owned().await, |slot| slot.get_or_insert_with(ControlPlane::new));
        let mut server = Self { plane };
        std::fs::write(server.kubeconfig(), server.kubeconfig_for(ADMIN_TOKEN).to_string()).expect("a kubeconfig");
        server.resume().await;
        server
    }

    /// Kills kube-apiserver. etcd keeps the objects.
    pub fn stop(&mut self) {
        self.plane.kill(API_SERVER);
    }

    /// Starts kube-apiserver on the same port unless it runs, and waits until it is ready.
    pub async fn resume(&mut self) {
        self.plane.start_api_server();
        let client = self.client();
        wait::until("the API server", async || {
            self.plane.assert_running();
            for path in ["/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"] {
                client.request_text(http::Request::get(path).body(Vec::new())?).await?;
            }
            Ok(())
        })
        .await;
    }

    pub async fn restart(&mut self) {
        self.stop();
        self.resume().await;
    }

    /// Runs these controllers, such as `garbagecollector`, `namespace` or `daemonset`, until the test ends.
    pub fn start_controllers(&mut self, controllers: &[&str]) {
        let flags = format!(
            "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0 --controllers={}",
            controllers.join(",")
        );
        self.plane.spawn(CONTROLLER_MANAGER, &flags);
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.plane.port)
    }

    /// The file that holds the authority's certificate, as PEM.
    pub fn ca_file(&self) -> PathBuf {
        self.plane.folder.join("ca.crt")
    }

    /// The administrator's kubeconfig file.
    pub fn kubeconfig(&self) -> PathBuf {
        self.plane.folder.join("kubeconfig")
    }

    pub fn kubeconfig_for(&self, token: &str) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": {"server": self.url(), "certificate-authority": self.ca_file()}}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        })
    }

    pub fn config_for(&self, token: &str) -> Config {
        let kubeconfig: Kubeconfig = serde_json::from_value(self.kubeconfig_for(token)).expect("a kubeconfig");
        Config::try_from(kubeconfig).expect("a client configuration")
    }

    pub fn client_for(&self, token: &str) -> Client {
        Client::try_from(self.config_for(token)).expect("a client")
    }

    /// A new client for the administrator.
    pub fn client(&self) -> Client {
        self.client_for(ADMIN_TOKEN)
    }

    /// A client with the rights of the agent on `node`, which must exist.
    pub async fn agent_client(&self, node: &str) -> Client {
        self.client_for(&self.agent_token(node).await)
    }

    /// A command that finds this server through KUBECONFIG.
    pub fn command(&self, program: PathBuf) -> Command {
        let mut command = Command::new(program);
        command.env("KUBECONFIG", self.kubeconfig()).env("KUBECACHEDIR", self.plane.folder.join("cache"));
        command
    }

    pub async fn kubectl(&self, args: &[&str]) -> Ended {
        run(self.command(on_path("kubectl")).args(args), "").await
    }

    /// Over the server's own series that `is_wanted`, by name and labels.
    pub async fn sum_of_metrics(&self, is_wanted: impl Fn(&str) -> bool) -> f64 {
        let metrics =
            self.client().request_text(http::Request::get("/metrics").body(Vec::new()).expect("a request")).await;
        let value = |line: &str| line.rsplit_once(' ').filter(|(series, _)| is_wanted(series))?.1.parse::<f64>().ok();
        metrics.expect("the metrics").lines().filter_map(value).sum()
    }

    pub async fn kproxyctl(&self, args: &[&str]) -> Ended {
        run(self.command(built("kproxyctl")).args(args), "").await
    }
}
