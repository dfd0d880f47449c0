//! Requests through a node's Service rules. The Services lead to the lab's registry, which costs the nodes nothing.

use std::cell::Cell;
use std::net::SocketAddr;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Node, families, quote, sh, try_sh, unique, until_sh};

const STEADY_NODE_PORT: u16 = 30081;

/// Each answers from any pod or node whose rules are in place.
pub fn cluster_ip_urls() -> Vec<String> {
    families().iter().map(|family| url(SocketAddr::new(family.cluster_ip.parse().expect("an address"), 80))).collect()
}

/// A Service without a selector, and its one endpoint in each of the lab's IP families.
pub fn service(namespace: &str, name: &str, spec: &Value) -> Vec<Value> {
    let (families, mut spec) = (families(), spec.clone());
    spec["ipFamilies"] = families.iter().map(|family| family.name).collect();
    spec["ipFamilyPolicy"] = if families.len() == 1 { "SingleStack" } else { "RequireDualStack" }.into();
    let metadata =
        |own: &str| json!({"name": own, "namespace": namespace, "labels": {"kubernetes.io/service-name": name}});
    let slices = families.iter().zip(["", "-secondary"]).map(|(family, suffix)| {
        json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata(&format!("{name}{suffix}")),
            "addressType": family.name, "ports": [{"name": "", "port": 5000}], "endpoints": [{"addresses": [family.lab]}],
        })
    });
    [json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata(name), "spec": spec})]
        .into_iter()
        .chain(slices)
        .collect()
}

pub async fn apply(objects: &[Value]) {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    sh(&format!("kubectl apply --server-side --force-conflicts -f - <<<{}", quote(&list.to_string()))).await;
}

pub(super) async fn create_service() {
    let ports = json!([{"port": 80, "nodePort": STEADY_NODE_PORT}]);
    let ips: Vec<_> = families().iter().map(|family| family.cluster_ip).collect();
    let spec = json!({"type": "NodePort", "clusterIP": ips[0], "clusterIPs": ips, "ports": ports});
    apply(&service("default", "steady", &spec)).await;
}

/// Old rules go on serving with no kube-proxy at all, so only a new port shows that one syncs.
pub async fn is_followed_by(node: Node) {
    let previous = try_sh("kubectl get service probe -o 'jsonpath={.spec.ports[0].nodePort}'").await.stdout;
    let port = 31000 + previous.parse().map_or(unique(), |port: i128| port + 1) % 1000;
    apply(&service("default", "probe", &json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": port}]}))).await;
    until_sh(&format!("{node} to follow a Service's change"), &request(node, port)).await;
}

pub async fn flows_through(node: Node) -> bool {
    try_sh(&steady_request(node)).await.code == Some(0)
}

/// A script that succeeds if the node has any rules that work.
pub fn steady_request(node: Node) -> String {
    request(node, STEADY_NODE_PORT.into())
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
    let port = port.try_into().expect("a port");
    let urls: Vec<_> =
        node.addresses().into_iter().map(|address| quote(&url(SocketAddr::new(address, port)))).collect();
    format!("curl -gsSf --fail-early -m 5 {}", urls.join(" "))
}

fn url(address: SocketAddr) -> String {
    format!("http://{address}/v2/")
}
