//! The webhook, with the chart's configuration and rights, behind `kubectl apply`.

use anyhow::ensure;
use http::Method;
use kproxy_agent::admission;
use kproxy_tests::{
    api_server::{ApiServer, WEBHOOK_CONFIGURATION},
    program::{Ended, built, on_path, run},
    wait,
};
use serde_json::{Value, json};

const GOOD: &str = "images:\n  registry: gcr.io/acme\n";
const TYPO: &str = "image:\n  registry: gcr.io/acme\n";
const OTHER_TYPO: &str = "kubeProxy:\n  config: {mdoe: nftables}\n";
const UNMANAGED: &str = "overrides:\n- {apiVersion: v1, kind: Node, name: worker-3, unmanaged: true}\n";

async fn client_config(server: &ApiServer) -> Value {
    server.request(Method::GET, WEBHOOK_CONFIGURATION, &Value::Null).await.unwrap()["webhooks"][0]["clientConfig"]
        .take()
}

fn overrides(data: Value) -> Value {
    let metadata = json!({"name": "kproxy-overrides", "namespace": "kproxy-system"});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
}

async fn kubectl_apply(server: &ApiServer, object: &Value, flag: &str) -> Ended {
    let args = ["apply", "--validate=false", "--filename=-", flag];
    run(server.command(on_path("kubectl")).args(args), &object.to_string()).await
}

async fn apply(server: &ApiServer, data: Value) -> Ended {
    kubectl_apply(server, &overrides(data), "--dry-run=none").await
}

#[tokio::test]
async fn a_typo_fails_on_create_and_on_update_with_the_message_of_validate() {
    let server = ApiServer::shared().await;
    let _webhook = server.start_webhook().await;
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("edge"), TYPO).unwrap();
    let validated = run(server.command(built("kproxyctl")).current_dir(&folder).args(["validate", "edge"]), "").await;
    let diagnostic = validated.stderr.split("\n\n").next().unwrap().trim_end();
    assert!(diagnostic.contains("edge:1:1") && diagnostic.contains("images"), "{validated:?}");

    for verb in ["created", "configured"] {
        let refused = apply(&server, json!({"edge": TYPO})).await;
        assert_eq!(refused.code, Some(1));
        assert!(refused.stderr.contains(diagnostic), "{}\nlacks\n{diagnostic}", refused.stderr);
        assert!(apply(&server, json!({"edge": GOOD, "note": format!("# {verb}")})).await.success().contains(verb));
    }

    let mut other = overrides(json!({"edge": TYPO}));
    other["metadata"]["name"] = "something-else".into();
    kubectl_apply(&server, &other, "--dry-run=none").await.success();
}

#[tokio::test]
async fn a_config_map_that_is_broken_already_can_be_worked_on() {
    let server = ApiServer::shared().await;
    // With no webhook running, it fails open.
    apply(&server, json!({"a": TYPO, "b": OTHER_TYPO})).await.success();
    let _webhook = server.start_webhook().await;

    server.kubectl(&["label", "configmap/kproxy-overrides", "--namespace=kproxy-system", "team=net"]).await.success();
    apply(&server, json!({"a": TYPO, "b": OTHER_TYPO, "kproxyctl": UNMANAGED})).await.success();
    let mended = apply(&server, json!({"a": GOOD, "b": OTHER_TYPO})).await;
    assert!(mended.stderr.contains("Warning: still broken: b:2:"), "{mended:?}");
    mended.success();

    let conflict = "images:\n  registry: quay.io/acme\n";
    for added in [TYPO, conflict] {
        let refused = apply(&server, json!({"a": GOOD, "b": OTHER_TYPO, "c": added})).await;
        let (_, message) = refused.stderr.split_once("denied the request").expect("a refusal");
        assert!(!message.contains("mdoe"), "only what is new is held against it: {message}");
    }
    server.kubectl(&["delete", "configmap/kproxy-overrides", "--namespace=kproxy-system"]).await.success();
}

#[tokio::test]
async fn the_largest_config_map_is_checked() {
    let server = ApiServer::shared().await;
    let _webhook = server.start_webhook().await;
    // The API server spells each `<` in six bytes, and the review of an update holds the object twice.
    let padding = format!("# {}\n", "<".repeat(97)).repeat(10_000);
    server.set_override("padding", &padding).await;
    let path = "/api/v1/namespaces/kproxy-system/configmaps/kproxy-overrides";
    let refused = server.request(Method::PATCH, path, &json!({"data": {"edge": TYPO}})).await.unwrap_err();
    assert!(refused.to_string().contains("denied the request"), "{refused}");
}

#[tokio::test]
async fn the_ca_bundle_is_put_back() {
    let server = ApiServer::shared().await;
    let _webhook = server.start_webhook().await;
    let patched = client_config(&server).await;
    for reset in [json!({"url": patched["url"]}), json!({"url": patched["url"], "caBundle": "Cg=="})] {
        server.set_webhook_client_config(reset).await;
        wait::until("the caBundle", async || {
            ensure!(client_config(&server).await == patched);
            Ok(())
        })
        .await;
    }
    server.until_webhook_is_heeded().await;
}

#[tokio::test]
async fn the_probes_answer_and_what_is_no_review_is_refused() {
    let server = ApiServer::shared().await;
    let _webhook = server.start_webhook().await;
    let webhook = client_config(&server).await;
    let mut kubeconfig = server.kubeconfig_for("none");
    let url = webhook["url"].as_str().unwrap().trim_end_matches("/validate");
    kubeconfig["clusters"][0]["cluster"] = json!({"server": url, "certificate-authority-data": webhook["caBundle"]});
    let kubeconfig: kube::config::Kubeconfig = serde_json::from_value(kubeconfig).unwrap();
    let client = kube::Client::try_from(kube::Config::try_from(kubeconfig).unwrap()).unwrap();
    for (method, path, body, code) in [
        (Method::GET, "/livez", String::new(), 200),
        (Method::GET, "/readyz", String::new(), 200),
        (Method::GET, "/validate", String::new(), 404),
        (Method::POST, "/validate", "{}".into(), 400),
        (Method::POST, "/validate", format!(r#"{{"request": {{"object": {}"#, "[".repeat(100_000)), 400),
        (Method::POST, "/validate", " ".repeat(admission::MAX_REVIEW_BYTES + 1), 413),
    ] {
        let request = http::Request::builder().method(method).uri(path).body(body.into_bytes().into()).unwrap();
        assert_eq!(client.send(request).await.unwrap().status(), code, "{path}");
    }
}

#[tokio::test]
async fn the_webhook_and_apply_go_by_the_servers_version() {
    let server = ApiServer::shared().await;
    let _webhook = server.start_webhook().await;
    for (text, refusal) in [
        ("kubeProxy: {config: {nodePortAddresses: [primary, localhost]}}", Some("needs kube-proxy v1.37")),
        ("kubeProxy: {config: {drainDelay: 5s}}", Some("unknown field `drainDelay`")),
        ("{kind: KubeProxyConfiguration, conntrack: {min: 9}}", None),
    ] {
        let by_ctl = run(server.command(built("kproxyctl")).args(["apply", "--dry-run", "-"]), text).await;
        for ended in [by_ctl, apply(&server, json!({"a": text})).await] {
            assert_eq!(ended.code == Some(0), refusal.is_none(), "{ended:?}");
            assert!(ended.stderr.contains(refusal.unwrap_or_default()), "{ended:?}");
        }
    }
}
