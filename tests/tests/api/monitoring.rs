//! What ships for monitoring, against a real Prometheus and API server.

use std::{fs, process::Stdio};

use anyhow::ensure;
use http::Method;
use kproxy_tests::{
    api_server::{ApiServer, json_request},
    program::{in_repository, on_path, run},
    wait,
};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::readers::Servers;

fn shipped(path: &str) -> String {
    fs::read_to_string(in_repository(path)).unwrap()
}

/// A headless Service as kube-prometheus-stack makes it, over two pods with one address, of which one is ready.
async fn create_running_and_parked_pods(server: &ApiServer) {
    let labels = json!({"k8s-app": "kube-proxy"});
    let spec = json!({"clusterIP": "None", "selector": labels, "ports": [{"name": "metrics", "port": 10249}]});
    let metadata = json!({"name": "kube-proxy", "namespace": "kube-system"});
    server.apply(&json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}).to_string()).await;
    for (name, ready) in [("running", "True"), ("parked", "False")] {
        let pods = "/api/v1/namespaces/kube-system/pods";
        let spec = json!({"nodeName": "worker-1", "containers": [{"name": "kube-proxy", "image": "kube-proxy"}]});
        let labels = json!({"k8s-app": "kube-proxy", "kproxy/revision": name});
        let pod = json!({"metadata": {"name": name, "labels": labels}, "spec": spec});
        server.request(Method::POST, pods, &pod).await.unwrap();
        let status =
            json!({"phase": "Running", "podIP": "192.0.2.1", "conditions": [{"type": "Ready", "status": ready}]});
        server.request(Method::PATCH, &format!("{pods}/{name}/status"), &json!({"status": status})).await.unwrap();
    }
}

#[tokio::test]
async fn prometheus_reads_the_agent_and_keeps_one_target_beside_a_parked_pod() {
    let mut server = ApiServer::shared().await;
    server.start_controllers(&["endpoint"]);
    create_running_and_parked_pods(&server).await;

    // The agent's port stands in for kube-proxy's, as an endpoint's address cannot be on loopback.
    let (servers, _owner) = Servers::start().await;
    let usual = [
        json!({"target_label": "__address__", "replacement": servers.http}),
        json!({"target_label": "node", "source_labels": ["__meta_kubernetes_pod_node_name"]}),
        json!({"target_label": "pod", "source_labels": ["__meta_kubernetes_pod_name"]}),
    ];
    let values: Value = serde_saphyr::from_str(&shipped("deploy/monitoring/kube-prometheus-stack.yaml")).unwrap();
    let ours = values["kubeProxy"]["serviceMonitor"]["relabelings"].as_array().unwrap();
    let job = |name: &str, relabelling: &[Value]| {
        let namespaces = json!({"names": ["kube-system"]});
        let discovery = json!({"role": "endpoints", "kubeconfig_file": server.kubeconfig(), "namespaces": namespaces});
        json!({"job_name": name, "kubernetes_sd_configs": [discovery], "relabel_configs": relabelling})
    };
    let jobs = [job("as-is", &usual), job("kproxy-agent", &[&usual[..], ours].concat())];
    let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs});

    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("prometheus.yml"), config.to_string()).unwrap();
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut prometheus = Command::new(on_path("prometheus"));
    prometheus.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]).current_dir(&folder);
    prometheus.arg(format!("--web.listen-address={address}")).stderr(Stdio::null());
    let _prometheus = prometheus.kill_on_drop(true).spawn().unwrap();
    let client = kube::Client::try_from(kube::Config::new(format!("http://{address}").parse().unwrap())).unwrap();
    let query = async |expression: &str| {
        let encoded: String = expression.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let request = json_request(Method::GET, &format!("/api/v1/query?query={encoded}"), &Value::Null);
        anyhow::Ok(client.request::<Value>(request).await?["data"]["result"].take())
    };

    wait::until("both pods to be scraped", async || {
        ensure!(query(r#"sum(kproxy_healthy{job="as-is"})"#).await?[0]["value"][1] == "2");
        ensure!(query(r#"min(count_over_time(up[1m]))"#).await?[0]["value"][1] != "1");
        Ok(())
    })
    .await;
    assert_eq!(query(r#"sum(kproxy_healthy{job="kproxy-agent"})"#).await.unwrap()[0]["value"][1], "1");

    let _webhook = server.start_webhook().await;
    wait::until("the twin to be hidden from a scrape that knows nothing of kproxy", async || {
        ensure!(query(r#"count(up{job="as-is"})"#).await?[0]["value"][1] == "1");
        Ok(())
    })
    .await;

    let dashboard: Value = serde_json::from_str(&shipped("deploy/chart/monitoring/dashboard.json")).unwrap();
    for target in dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let expression = target["expr"].as_str().unwrap().replace("$node", ".*").replace("$__rate_interval", "1m");
        // A panel that hides its zeros is asked for them too.
        let series = query(expression.trim_end_matches(" > 0")).await.unwrap();
        assert_ne!(series, json!([]), "{expression}");
    }
}

#[tokio::test]
async fn the_chart_carries_the_rules_and_the_dashboard_unchanged() {
    let mut helm = Command::new(on_path("helm"));
    helm.args(["template", "kproxy", "--namespace=kproxy-system", "--kube-version=1.34.0"]);
    helm.arg(in_repository("deploy/chart")).arg("--show-only=templates/monitoring.yaml");
    helm.arg("--set=monitoring.podMonitor=true,monitoring.rules=true,monitoring.dashboard=true");
    let objects: Vec<Value> = serde_saphyr::from_multiple(&run(&mut helm, "").await.success()).unwrap();
    let of_kind = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap();

    let rules: Value = serde_saphyr::from_str(&shipped("deploy/chart/monitoring/rules.yaml")).unwrap();
    assert_eq!(of_kind("PrometheusRule")["spec"], rules);
    assert_eq!(of_kind("ConfigMap")["data"]["kproxy.json"], shipped("deploy/chart/monitoring/dashboard.json"));
    assert_eq!(of_kind("PodMonitor")["spec"]["podMetricsEndpoints"][0]["port"], "http");
}

#[tokio::test]
async fn the_client_example_is_a_valid_manifest() {
    let example = format!("--filename={}", in_repository("deploy/examples/status-client.yaml").display());
    ApiServer::shared().await.kubectl(&["apply", "--dry-run=server", "--validate=strict", &example]).await.success();
}
