//! The objects that tests put in a server.

use anyhow::{bail, ensure};
use http::Method;
use serde_json::{Value, json};

use super::ApiServer;
use crate::program::{in_repository, on_path, run};
use crate::wait;

pub(super) const AGENT_USER: &str = "system:serviceaccount:kproxy-system:kproxy-agent";
pub const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kproxy-system/leases";
const CONFIG_MAPS: &str = "/api/v1/namespaces/kproxy-system/configmaps";

impl ApiServer {
    /// One request as the administrator. A `PATCH` is a merge patch, and a null `body` is none.
    pub async fn request(&self, method: Method, path: &str, body: &Value) -> kube::Result<Value> {
        self.client().request(json_request(method, path, body)).await
    }

    /// Applies YAML or JSON manifests.
    pub async fn apply(&self, manifests: &str) {
        let args = ["apply", "--server-side", "--force-conflicts", "--validate=false", "--filename=-"];
        run(self.command(on_path("kubectl")).args(args), manifests).await.success();
    }

    /// Applies the chart's objects, rendered with these further arguments of `helm template`, and waits until its
    /// admission policies are enforced.
    pub async fn install_chart(&self, helm_args: &[&str]) {
        let mut helm = self.command(on_path("helm"));
        helm.args(["template", "kproxy", "--namespace=kproxy-system", "--kube-version=1.34.0"]);
        let chart = run(helm.arg(in_repository("deploy/chart")).args(helm_args), "").await.success();
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "kproxy-system"}});
        self.apply(&format!("---\n{namespace}\n---\n{chart}")).await;

        let client = self.client();
        wait::until("the chart's admission policies", async || {
            let lease = json!({"metadata": {"name": "stray"}});
            let mut request = json_request(Method::POST, &format!("{LEASES}?dryRun=All"), &lease);
            request.headers_mut().insert("Impersonate-User", AGENT_USER.parse()?);
            let Err(refusal) = client.request_text(request).await else { bail!("a stray Lease is admitted") };
            ensure!(refusal.to_string().contains("ValidatingAdmissionPolicy"), refusal);
            Ok(())
        })
        .await;
    }

    /// Creates a ready Linux Node at the server's version, and returns its UID.
    pub async fn create_node(&self, name: &str, labels: &[(&str, &str)]) -> String {
        let client = self.client();
        let version = client.apiserver_version().await.expect("the server's version").git_version;
        let usual = [("kubernetes.io/os", "linux"), ("kubernetes.io/arch", "amd64"), ("kubernetes.io/hostname", name)];
        let labels: Value = usual.iter().chain(labels).copied().collect();
        let room = json!({"pods": "110", "cpu": "4", "memory": "8Gi"});
        let node = json!({
            "metadata": {"name": name, "labels": labels},
            "status": {
                "nodeInfo": {"kubeletVersion": version, "operatingSystem": "linux", "architecture": "amd64"},
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "conditions": [{"type": "Ready", "status": "True"}],
                "capacity": room,
                "allocatable": room,
            },
        });
        let node: Value = client.request(json_request(Method::POST, "/api/v1/nodes", &node)).await.expect("a Node");
        node["metadata"]["uid"].as_str().expect("a UID").to_owned()
    }

    /// Creates the Pod `agent-<node>`, running, by which kproxyctl knows that `node` has an agent.
    pub async fn create_agent_pod(&self, node: &str) {
        let (pods, name) = ("/api/v1/namespaces/kproxy-system/pods", format!("agent-{node}"));
        let pod = json!({
            "metadata": {"name": name, "labels": {"app.kubernetes.io/name": "kproxy-agent"}},
            "spec": {"nodeName": node, "containers": [{"name": "agent", "image": "kproxy"}]},
        });
        self.request(Method::POST, pods, &pod).await.expect("a Pod");
        let container = json!({"name": "agent", "ready": true, "state": {"running": {}}});
        let status = json!({"status": {"phase": "Running", "containerStatuses": [container]}});
        self.request(Method::PATCH, &format!("{pods}/{name}/status"), &status).await.expect("a Pod's status");
    }

    /// A token of the agent's ServiceAccount that names `node`, as that of a pod on it does.
    pub async fn agent_token(&self, node: &str) -> String {
        let bound = json!({"apiVersion": "v1", "kind": "Node", "name": node});
        let request = json!({"spec": {"expirationSeconds": 86400, "boundObjectRef": bound}});
        let path = "/api/v1/namespaces/kproxy-system/serviceaccounts/kproxy-agent/token";
        let answer = self.request(Method::POST, path, &request).await.expect("a token");
        answer["status"]["token"].as_str().expect("a token").to_owned()
    }

    /// Sets one key of the overrides ConfigMap, and creates that if need be.
    pub async fn set_override(&self, key: &str, text: &str) {
        let object = json!({"metadata": {"name": "kproxy-overrides"}, "data": {key: text}});
        if self.request(Method::PATCH, &format!("{CONFIG_MAPS}/kproxy-overrides"), &object).await.is_err() {
            self.request(Method::POST, CONFIG_MAPS, &object).await.expect("the overrides");
        }
    }

    /// Removes what earlier tests left.
    pub(super) async fn sweep(&self) {
        let allow = json!({"metadata": {"annotations": {"kproxy/allow-deletion": "true"}}});
        self.request(Method::PATCH, &format!("{CONFIG_MAPS}/kproxy-provider"), &allow).await.ok();
        self.request(Method::PATCH, "/apis/apps/v1/namespaces/kproxy-system/daemonsets/kproxy-slots", &allow)
            .await
            .ok();
        let mut collections = vec!["/api/v1/nodes".to_owned(), LEASES.to_owned()];
        for namespace in ["default", "kube-system", "kproxy-system", "network", "openshift-kube-proxy"] {
            collections.push(format!("/apis/apps/v1/namespaces/{namespace}/daemonsets"));
            let kinds = ["pods", "configmaps", "secrets", "events"];
            collections.extend(kinds.map(|kind| format!("/api/v1/namespaces/{namespace}/{kind}")));
        }
        collections.push("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations".to_owned());
        let client = self.client();
        for path in collections {
            let request = json_request(Method::DELETE, &path, &json!({"gracePeriodSeconds": 0}));
            client.request_text(request).await.unwrap_or_else(|error| panic!("cannot empty {path}: {error}"));
        }
    }
}

/// A request for any client, as [`ApiServer::request`] makes it.
pub fn json_request(method: Method, path: &str, body: &Value) -> http::Request<Vec<u8>> {
    let kind = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
    let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
    http::Request::builder().method(method).uri(path).header("Content-Type", kind).body(body).expect("a valid path")
}
