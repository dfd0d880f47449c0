//! `kproxyctl uninstall`. With no kubelet there is no exec, so here every node is one that it cannot reach.

use kproxy_tests::api_server::ApiServer;
use serde_json::Value;

use crate::handover::{
    assert_failed,
    stage::{DAEMON_SET, Stage},
};

const NAMESPACE: &str = "/api/v1/namespaces/kproxy-system";
const KINDS: &str = "clusterroles,clusterrolebindings,roles,rolebindings,validatingwebhookconfigurations,\
    validatingadmissionpolicies,validatingadmissionpolicybindings";

#[tokio::test]
async fn it_strands_no_node_removes_every_object_and_names_the_nodes_it_could_not_clean() {
    let server = ApiServer::start().await;
    server.install_chart(&[]).await;
    let stage = Stage::new(server, &["a", "b"]).await;
    let original = stage.get(DAEMON_SET).await;
    stage.kproxyctl("adopt ALL --retire-provider").await.success();
    stage.server.kubectl(&["annotate", "node", "b", "kproxy/unmanaged=true"]).await.success();
    stage.join("edge", "edge").await;
    assert_failed(stage.kproxyctl("uninstall").await, &["edge refused", "kproxy stays installed"]);
    assert_eq!(stage.get(DAEMON_SET).await, Value::Null);

    stage.server.kubectl(&["delete", "node", "edge"]).await.success();
    assert!(stage.kproxyctl("uninstall --dry-run").await.success().contains("Would delete the namespace"));
    assert_eq!(stage.get(NAMESPACE).await["status"]["phase"], "Active");

    assert_failed(stage.kproxyctl("uninstall").await, &["a FAILED", "b FAILED", "/var/lib/kproxy"]);
    assert_eq!(stage.get(DAEMON_SET).await["spec"], original["spec"]);
    assert_eq!((stage.marks().await, stage.get(NAMESPACE).await), (vec![], Value::Null));
    let left = stage.server.kubectl(&["get", KINDS, "-A", "-oname"]).await.success();
    assert!(!left.contains("kproxy"), "{left}");
    stage.kproxyctl("uninstall").await.success();
}
