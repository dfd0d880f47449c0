//! This program's network as a node, and what can be done to its kube-proxy.

use std::{fs, os::unix::fs::symlink, time::Duration};

use anyhow::{Context, ensure};
use futures::StreamExt;
use http::Method;
use kproxy_gate::{Layout, PodId, Record, Report, Verdict, files};
use kproxy_proto::{GetStatusRequest, Mode, Status};
use kproxy_tests::{
    agent_program::{NodeFolder, measured},
    api_server::{ApiServer, is_listed, json_request},
    program::{on_path, run},
    usage::Process,
    wait,
};
use serde_json::json;
use tokio::process::{Child, Command};

pub const ADDRESS: &str = "192.0.2.1";
pub const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
pub const PATIENCE: Duration = Duration::from_secs(900);
const AT_REST: Duration = Duration::from_secs(30);
/// With no `modprobe` among them, kube-proxy loads nothing into the machine's kernel.
const TOOLS: &str = "kube-proxy nft conntrack iptables iptables-save iptables-restore ip6tables ip6tables-save \
    ip6tables-restore";

pub struct Node {
    pub server: ApiServer,
    folder: NodeFolder,
    layout: Layout,
    services: usize,
    changes: u32,
    agent: Child,
}

#[derive(Default)]
pub struct Rehearsal {
    pub seconds: f64,
    pub mebibytes: f64,
}

impl Node {
    pub async fn start() -> Self {
        let network = format!(
            "link set lo up\nlink add eth0 type veth peer name nowhere\nlink set eth0 up\nlink set nowhere up\n\
             addr add {ADDRESS}/24 dev eth0\nroute add default dev eth0\n"
        );
        run(Command::new("ip").args(["-batch", "-"]), &network).await.success();
        let server = ApiServer::shared().await;
        let folder = NodeFolder::new(&server, "n1").await;
        let addresses = json!({"status": {"addresses": [{"type": "InternalIP", "address": ADDRESS}]}});
        server.request(Method::PATCH, "/api/v1/nodes/n1/status", &addresses).await.expect("an address");

        let tools = folder.path().join("tools");
        fs::create_dir(&tools).expect("a folder");
        TOOLS.split(' ').for_each(|tool| symlink(on_path(tool), tools.join(tool)).expect("a link"));
        let conntrack = "conntrack: {maxPerCore: 0}";
        server
            .set_override("settings", &format!("{{rollout: {{soak: 2s}}, kubeProxy: {{config: {{{conntrack}}}}}}}"))
            .await;
        tokio::spawn(folder.kubelet(move |gate, mut proxy| {
            proxy[0] = "kube-proxy".into();
            gate.env("PATH", &tools).args(proxy);
        }));
        let layout = Layout { state: folder.path().join("state"), run: folder.path().join("run") };
        let agent = folder.start(&measured("kproxy-agent"), "agent.log");
        let node = Self { server, folder, layout, services: 0, changes: 0, agent };
        node.until("the first kube-proxy", is_at_rest).await;
        node
    }

    pub async fn grow_to(&mut self, size: usize) {
        let api = &self.server.client();
        let create = async |number| create_service(api, &format!("s{number}"), None).await;
        futures::stream::iter(self.services..size).for_each_concurrent(8, create).await;
        self.services = size;
    }

    /// Returns once a new revision in this mode is proven.
    pub async fn change_to(&mut self, mode: &str) -> Rehearsal {
        let before = self.status().await.expect("a status").revision;
        self.changes += 1;
        let config = format!("mode: {mode}, configSyncPeriod: {}s", 900 + self.changes);
        self.server.set_override("change", &format!("kubeProxy: {{config: {{{config}}}}}")).await;
        let mut rehearsal = Rehearsal::default();
        wait::within(PATIENCE, "the change", async || {
            rehearsal.mebibytes = rehearsal.mebibytes.max(rehearsal_memory());
            let status = self.status().await?;
            ensure!(status.revision != before && is_at_rest(&status), "{status:#?}");
            Ok(())
        })
        .await;
        let report: Report = files::read_json(&self.layout.report(&self.pod())).expect("the gate's report");
        match report.rehearsed.map(|rehearsed| rehearsed.verdict) {
            Some(Verdict::Passed { took }) => Rehearsal { seconds: took.as_secs_f64(), ..rehearsal },
            other => panic!("the rehearsal did not pass: {other:?}"),
        }
    }

    pub async fn agent_at_rest(&self) -> String {
        Process::of(self.agent.id().expect("a running agent")).over(AT_REST).await
    }

    /// Of Services and EndpointSlices, which only kube-proxy lists here.
    pub async fn listed_kib(&self) -> f64 {
        let is_theirs = |series: &str| ["\"services\"", "\"endpointslices\""].iter().any(|it| series.contains(it));
        self.server.sum_of_metrics(|series| is_listed(series) && is_theirs(series)).await / 1024.0
    }

    pub async fn restart(&self) {
        self.ctl("restart").await;
    }

    /// kube-proxy exits when its configuration is written, and the gate starts it again at once. So this is what a
    /// DaemonSet costs, less the kubelet's part. It leaves the node unmanaged.
    pub async fn restart_by_hand(&self, mode: &str) {
        self.ctl("unmanage").await;
        let pid = |status: &Status| status.kube_proxy.as_ref().map(|proxy| proxy.pid);
        let (before, path) = (self.status().await.expect("a status"), self.layout.config(&self.pod()));
        let config = fs::read_to_string(&path).expect("the configuration");
        fs::write(path, config.replace(&format!("mode: {}", before.proxy_mode), &format!("mode: {mode}")))
            .expect("a write");
        self.until("a new process", |status| status.healthy && pid(status) != pid(&before)).await;
    }

    pub async fn manage(&self) {
        self.ctl("manage").await;
        self.until("the node to be managed", is_at_rest).await;
    }

    async fn ctl(&self, command: &str) {
        run(Command::new(measured("kproxyctl")).args([command, "--run-dir"]).arg(&self.layout.run), "").await.success();
    }

    fn pod(&self) -> PodId {
        files::read_json::<Record>(&self.layout.record()).expect("the record").settled.expect("a pod")
    }

    async fn status(&self) -> anyhow::Result<Status> {
        let log = || fs::read_to_string(self.folder.path().join("agent.log")).unwrap_or_default();
        let mut agent = kproxy_proto::connect(&self.layout.control_socket()).await.with_context(log)?;
        agent.get_status(GetStatusRequest {}).await?.into_inner().status.context("no status")
    }

    async fn until(&self, what: &str, holds: impl Fn(&Status) -> bool) {
        wait::within(PATIENCE, what, async || {
            let status = self.status().await?;
            ensure!(holds(&status), "{status:#?}");
            Ok(())
        })
        .await;
    }
}

fn is_at_rest(status: &Status) -> bool {
    status.mode() == Mode::Managed && status.healthy && status.pending.is_none()
}

/// The most that its kube-proxy has had so far, in MiB.
fn rehearsal_memory() -> f64 {
    let peak = |process: fs::DirEntry| {
        let read = |name| fs::read_to_string(process.path().join(name)).ok();
        read("cmdline").filter(|command| command.starts_with("kube-proxy") && command.contains(".scratch/"))?;
        read("status")?.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<f64>().ok()
    };
    fs::read_dir("/proc").expect("the processes").flatten().filter_map(peak).fold(0.0, f64::max) / 1024.0
}

/// With one endpoint, on this node.
pub async fn create_service(api: &kube::Client, name: &str, cluster_ip: Option<&str>) {
    let metadata = json!({"name": name, "labels": {"kubernetes.io/service-name": name}});
    let service = json!({"metadata": metadata, "spec": {"clusterIP": cluster_ip, "ports": [{"port": 80}]}});
    let slice = json!({
        "metadata": metadata, "addressType": "IPv4",
        "ports": [{"name": "", "port": 5000}], "endpoints": [{"addresses": [ADDRESS]}],
    });
    for (path, object) in [("/api/v1/namespaces/default/services", service), (SLICES, slice)] {
        api.request_text(json_request(Method::POST, path, &object)).await.expect("an object");
    }
}
