//! A cluster with the real DaemonSet controller and real agents. One loop plays the scheduler and the kubelets.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use http::Method;

use kproxy_tests::{agent::Agent, api_server::ApiServer, program::Ended, wait};
use serde_json::{Value, json};

pub const DAEMON_SET: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy";
const PODS: &str = "/api/v1/namespaces/kube-system/pods";

pub const PROVIDER: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: kube-proxy, namespace: kube-system}
data:
  config.conf: |
    apiVersion: kubeproxy.config.k8s.io/v1alpha1
    kind: KubeProxyConfiguration
    clusterCIDR: 10.244.0.0/16
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-proxy, namespace: kube-system, labels: {k8s-app: kube-proxy}}
spec:
  selector: {matchLabels: {k8s-app: kube-proxy}}
  updateStrategy: {rollingUpdate: {maxUnavailable: 2}}
  template:
    metadata: {labels: {k8s-app: kube-proxy}}
    spec:
      nodeSelector: {pool: cloud}
      tolerations: [{operator: Exists}]
      containers:
      - name: kube-proxy
        image: registry.k8s.io/kube-proxy:v1.34.1
        command: [/usr/local/bin/kube-proxy, --config=/var/lib/kube-proxy/config.conf]
        volumeMounts: [{name: config, mountPath: /var/lib/kube-proxy}]
      volumes: [{name: config, configMap: {name: kube-proxy}}]
"#;

pub struct Stage {
    pub agents: BTreeMap<String, Agent>,
    pub server: ApiServer,
}

impl Stage {
    /// The provider serves each of `nodes`.
    pub async fn new(mut server: ApiServer, nodes: &[&str]) -> Self {
        server.start_controllers(&["daemonset", "garbagecollector", "namespace"]);
        server.apply(PROVIDER).await;
        server.set_override("pace", "rollout: {soak: 1s}").await;
        let mut stage = Self { server, agents: BTreeMap::new() };
        for node in nodes {
            stage.join(node, "cloud").await;
        }
        stage.provider_serves(nodes).await;
        stage
    }

    pub async fn join(&mut self, node: &str, pool: &str) {
        let agent = Agent::on_new_node(&self.server, node, &[("pool", pool)]).await;
        self.agents.insert(node.into(), agent);
        wait::until("the node's agent", async || {
            self.play().await?;
            let pods = self.items("/api/v1/namespaces/kproxy-system/pods").await;
            ensure!(pods.iter().any(|pod| pod["spec"]["nodeName"] == node && pod["status"]["phase"] == "Running"));
            let fleet = kproxy_fleet::list(self.server.client()).await?;
            ensure!(fleet.leases.get(node).is_some_and(|lease| lease.report.healthy), "{fleet:?}");
            Ok(())
        })
        .await;
    }

    pub async fn get(&self, path: &str) -> Value {
        self.server.request(Method::GET, path, &Value::Null).await.unwrap_or_default()
    }

    pub async fn items(&self, path: &str) -> Vec<Value> {
        self.get(path).await["items"].as_array().cloned().unwrap_or_default()
    }

    pub async fn kproxyctl(&self, arguments: &str) -> Ended {
        let arguments: Vec<_> = arguments.split(' ').collect();
        let play = async {
            loop {
                // A write may lose a race with a controller, and the next round repeats it.
                self.play().await.ok();
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::select! {
            ended = self.server.kproxyctl(&arguments) => ended,
            never = play => never,
        }
    }

    /// Waits until the controller is at rest with a pod on just these nodes, and returns their UIDs.
    pub async fn provider_serves(&self, nodes: &[&str]) -> Vec<Value> {
        wait::until("the provider's pods", async || {
            self.play().await?;
            let daemon_set = self.get(DAEMON_SET).await;
            ensure!(daemon_set["metadata"]["generation"] == daemon_set["status"]["observedGeneration"]);
            let pods = self.items(PODS).await;
            let by_node: BTreeMap<_, _> =
                pods.iter().map(|pod| (pod["spec"]["nodeName"].as_str().unwrap_or(""), pod)).collect();
            ensure!(by_node.keys().eq(nodes) && pods.len() == nodes.len(), "they are on {:?}", by_node.keys());
            ensure!(
                pods.iter()
                    .all(|pod| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null())
            );
            Ok(by_node.values().map(|pod| pod["metadata"]["uid"].clone()).collect())
        })
        .await
    }

    /// Waits until the nodes' reports, which kproxyctl decides by, are in this mode .
    pub async fn reports_show(&self, mode: &str, nodes: &[&str]) {
        wait::until(mode, async || {
            let fleet = kproxy_fleet::list(self.server.client()).await?;
            for report in nodes.iter().map(|node| &fleet.leases[*node].report) {
                ensure!(report.mode == mode && report.image.is_empty() == (mode == "Yielded"), "{report:?}");
            }
            Ok(())
        })
        .await;
    }

    /// Our labels and annotations, by node.
    pub async fn marks(&self) -> Vec<String> {
        let mut marks = Vec::new();
        for node in self.items("/api/v1/nodes").await {
            let metadata = &node["metadata"];
            let keys = ["labels", "annotations"].iter().filter_map(|field| metadata.get(*field)?.as_object()).flatten();
            let ours = keys.filter(|(key, _)| key.starts_with("kproxy/"));
            marks.extend(ours.map(|(key, _)| format!("{} {key}", metadata["name"].as_str().unwrap())));
        }
        marks
    }

    pub async fn play(&self) -> Result<()> {
        let pods = self.items("/api/v1/pods").await;
        for pod in &pods {
            self.play_kubelet(pod).await?;
        }
        for (name, agent) in &self.agents {
            let is_theirs =
                |pod: &Value| pod["spec"]["nodeName"] == *name && pod["metadata"]["labels"]["k8s-app"] == "kube-proxy";
            let foreign = pods.iter().any(is_theirs);
            if agent.node().foreign != foreign {
                agent.with_node(|node| node.foreign = foreign);
            }
            assert_eq!(agent.node().violations, [""; 0], "on {name}");
        }
        Ok(())
    }

    async fn play_kubelet(&self, pod: &Value) -> Result<()> {
        let Value::Object(metadata) = &pod["metadata"] else { return Ok(()) };
        let (namespace, name) = (metadata["namespace"].as_str().unwrap(), metadata["name"].as_str().unwrap());
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}");
        let (method, path, body) = if metadata.contains_key("deletionTimestamp") {
            (Method::DELETE, path, json!({"gracePeriodSeconds": 0}))
        } else if pod["spec"]["nodeName"].is_null() {
            let required = &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
            let node = &required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0];
            (Method::POST, path + "/binding", json!({"metadata": {"name": name}, "target": {"name": node}}))
        } else if pod["status"]["phase"] != "Running" {
            let container = json!({"name": pod["spec"]["containers"][0]["name"], "state": {"running": {}}});
            let ready = json!({"type": "Ready", "status": "True"});
            let running = json!({"phase": "Running", "conditions": [ready], "containerStatuses": [container]});
            (Method::PATCH, path + "/status", json!({"status": running}))
        } else {
            return Ok(());
        };
        Ok(self.server.request(method, &path, &body).await.map(drop)?)
    }
}
