//! The real agent against the real API server, on a simulated node.

mod actions;
mod bundle;
mod changes;
mod checks;
mod credentials;
mod debug;
mod modes;
mod node;
mod outage;
mod program;
mod providers;
mod routes;
mod slots;

use kproxy_proto::{Phase, Status};
use kproxy_tests::{agent::Agent, api_server::ApiServer};

const QUICK: &str = "rollout: {soak: 0s, canarySoak: 0s}";
const DEFAULT_IMAGE: &str = "registry.k8s.io/kube-proxy:v1.34.3";

/// A node that runs the default image.
async fn managed_node() -> (ApiServer, Agent) {
    let server = ApiServer::shared().await;
    server.set_override("quick", QUICK).await;
    let mut agent = Agent::on_new_node(&server, "n1", &[]).await;
    agent.serve();
    agent.until_running(DEFAULT_IMAGE).await;
    (server, agent)
}

async fn set_image(server: &ApiServer, image: &str) {
    server.set_override("test", &format!("images: {{kubeProxy: {image:?}}}")).await;
}

/// kubeadm's kube-proxy, on the nodes that have the label `provider`.
fn provider(tag: &str, cluster_cidr: &str) -> String {
    format!(
        r#"
apiVersion: v1
kind: ConfigMap
metadata: {{name: kube-proxy, namespace: kube-system}}
data: {{config.conf: "{{kind: KubeProxyConfiguration, clusterCIDR: {cluster_cidr}}}"}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {{name: kube-proxy, namespace: kube-system}}
spec:
  selector: {{matchLabels: {{k8s-app: kube-proxy}}}}
  template:
    metadata: {{labels: {{k8s-app: kube-proxy}}}}
    spec:
      nodeSelector: {{provider: "yes"}}
      tolerations: [{{operator: Exists}}]
      containers:
      - name: kube-proxy
        image: provider.example/kube-proxy:{tag}
        command: [/usr/local/bin/kube-proxy, --config=/config/config.conf]
        volumeMounts: [{{name: config, mountPath: /config}}]
      volumes: [{{name: config, configMap: {{name: kube-proxy}}}}]
"#
    )
}

fn is_in(status: &Status, phase: Phase) -> bool {
    status.pending.as_ref().is_some_and(|pending| pending.phase() == phase)
}

fn history(agent: &Agent, kind: &str) -> Vec<kproxy_proto::HistoryEntry> {
    agent.handle().history.borrow().iter().filter(|entry| entry.kind == kind).cloned().collect()
}
