//! Requests through a node's Service rules. The Services lead to the lab's registry, which costs the nodes nothing.

use std::cell::Cell;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Node, quote, sh, try_sh, unique, until_sh};

/// Answers from any pod or node whose rules are in place.
pub const CLUSTER_IP_URL: &str = "http://10.96.0.80/v2/";
const STEADY_NODE_PORT: u16 = 30081;

/// A Service without a selector, and its one endpoint.
pub fn service(namespace: &str, name: &str, spec: &Value) -> [Value; 2] {
    let metadata = json!({"name": name, "namespace": namespace, "labels": {"kubernetes.io/service-name": name}});
    [
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}),
        json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata, "addressType": "IPv4",
            "ports": [{"name": "", "port": 5000}], "endpoints": [{"addresses": ["10.77.0.1"]}],
        }),
    ]
}

pub async fn apply(objects: &[Value]) {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    sh(&format!("kubectl apply --server-side --force-conflicts -f - <<<{}", quote(&list.to_string()))).await;
}

pub(super) async fn create_service() {
    let ports = json!([{"port": 80, "nodePort": STEADY_NODE_PORT}]);
    apply(&service("default", "steady", &json!({"type": "NodePort", "clusterIP": "10.96.0.80", "ports": ports}))).await;
}

/// Old rules go on serving with no kube-proxy at all, so only a new port shows that one syncs.
pub async fn is_followed_by(node: Node) {
    let previous = try_sh("kubectl get service probe -o 'jsonpath={.spec.ports[0].nodePort}'").await.stdout;
    let port = 31000 + previous.parse().map_or(unique(), |port: i128| port + 1) % 1000;
    apply(&service("default", "probe", &json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": port}]}))).await;
    until_sh(&format!("{node} to follow a Service's change"), &request(node, port)).await;
}

pub async fn flows_through(node: Node) -> bool {
    try_sh(&request(node, STEADY_NODE_PORT.into())).await.code == Some(0)
}

/// Runs `work` while requests go through `node`, none of which may fail.
pub async fn undisturbed<T>(node: Node, work: impl Future<Output = T>) -> T {
    let is_done = Cell::new(false);
    let requests = async {
        let (mut sent, mut failed) = (0, 0);
        while sent == 0 || !is_done.get() {
            sent += 1;
            failed += usize::from(!flows_through(node).await);
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        assert_eq!(failed, 0, "{failed} of {sent} requests through {node} failed");
    };
    let work = async {
        let result = work.await;
        is_done.set(true);
        result
    };
    tokio::join!(requests, work).1
}

fn request(node: Node, port: i128) -> String {
    format!("curl -sSf -m 5 http://{}:{port}/v2/", node.address())
}
