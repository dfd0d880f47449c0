//! `kproxyctl uninstall`. The kubelets here hang up, so every node is one that it cannot reach.

use http::Method;
use kproxy_tests::api_server::ApiServer;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::handover::{
    assert_failed,
    stage::{DAEMON_SET, Stage},
};

const NAMESPACE: &str = "/api/v1/namespaces/kproxy-system";
const KINDS: &str = "clusterroles,clusterrolebindings,roles,rolebindings,validatingwebhookconfigurations,\
    validatingadmissionpolicies,validatingadmissionpolicybindings";

/// Otherwise the API server would take an exec to port 10250, and to whatever listens there on this machine.
async fn give_kubelets_that_hang_up(stage: &Stage) {
    let kubelet = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = json!({"kubeletEndpoint": {"Port": kubelet.local_addr().unwrap().port()}});
    for node in stage.agents.keys() {
        let (path, patch) = (format!("/api/v1/nodes/{node}/status"), json!({"status": {"daemonEndpoints": endpoint}}));
        stage.server.request(Method::PATCH, &path, &patch).await.unwrap();
    }
    tokio::spawn(async move { while kubelet.accept().await.is_ok() {} });
}

#[tokio::test]
async fn it_strands_no_node_removes_every_object_and_names_the_nodes_it_could_not_clean() {
    let server = ApiServer::start().await;
    server.install_chart(&[]).await;
    let mut stage = Stage::new(server, &["a", "b"]).await;
    let original = stage.get(DAEMON_SET).await;
    stage.kproxyctl("adopt ALL --retire-provider").await.success();
    stage.server.kubectl(&["annotate", "node", "b", "kproxy/unmanaged=true"]).await.success();
    stage.reports_show("Unmanaged", &["b"]).await;
    stage.join("edge", "edge").await;
    give_kubelets_that_hang_up(&stage).await;
    assert_failed(stage.kproxyctl("uninstall").await, &["b refused", "edge refused", "kproxy stays installed"]);
    assert_eq!(stage.get(DAEMON_SET).await, Value::Null);

    stage.agents.remove("edge");
    stage.server.kubectl(&["delete", "node", "edge"]).await.success();
    stage.server.kubectl(&["annotate", "node", "b", "kproxy/unmanaged-"]).await.success();
    stage.reports_show("Managed", &["b"]).await;
    assert!(stage.kproxyctl("uninstall --dry-run").await.success().contains("Would delete the namespace"));
    assert_eq!(stage.get(NAMESPACE).await["status"]["phase"], "Active");

    assert_failed(stage.kproxyctl("uninstall").await, &["a FAILED", "b FAILED", "/var/lib/kproxy"]);
    assert_eq!(stage.get(DAEMON_SET).await["spec"], original["spec"]);
    assert_eq!((stage.marks().await, stage.get(NAMESPACE).await), (vec![], Value::Null));
    assert!(!stage.get("/api/v1/nodes").await.to_string().contains("KubeProxyReady"));
    let left = stage.server.kubectl(&["get", KINDS, "-A", "-oname"]).await.success();
    assert!(!left.contains("kproxy"), "{left}");
    stage.kproxyctl("uninstall").await.success();
}
