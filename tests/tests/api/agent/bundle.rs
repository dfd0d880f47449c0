//! A bundle holds what a bug report needs, and none of the secrets that are planted here.

use base64::{Engine, prelude::BASE64_STANDARD};
use kproxy_gate::{
    PodId,
    logs::{Purpose, Run, Writer},
};
use kproxy_tests::program::run;
use serde_json::json;
use tokio::process::Command;

use super::*;

fn variable(value: &str) -> String {
    format!(
        "kubeProxy: {{podPatch: {{spec: {{containers: [{{name: kube-proxy, env: [{{name: A, value: {value}}}]}}]}}}}}}"
    )
}

#[tokio::test]
async fn a_bundle_holds_no_planted_secret() {
    let (server, agent) = managed_node().await;
    let login = BASE64_STANDARD.encode("bob:planted-login");
    let docker = json!({"auths": {"r.example": {"auth": login, "password": "planted-login"}}}).to_string();
    let (kind, metadata) = ("kubernetes.io/dockerconfigjson", json!({"name": "pull", "namespace": "kproxy-system"}));
    let data = json!({".dockerconfigjson": docker});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "type": kind, "metadata": metadata, "stringData": data});
    server.apply(&secret.to_string()).await;
    let annotations = "{proxy: 'http://bob:planted-url@proxy:3128', example.com/api-token: planted-annotation}";
    let documents = [
        variable("planted-beaten"),
        format!("priority: 1\n{}", variable("planted-variable")),
        format!("kubeProxy: {{podPatch: {{metadata: {{annotations: {annotations}}}}}}}"),
        "images: {kubeProxy: r.example/second, pullSecrets: [pull]}".into(),
    ];
    server.set_override("test", &documents.join("\n---\n")).await;
    agent.until_running("second:v1.34.3").await;
    agent.kproxyctl(&["unmanage", "--reason", "see https://bob:planted-reason@wiki/a"]).await.success();

    let layout = &agent.settings.layout;
    let token = std::fs::read_to_string(layout.token()).unwrap();
    let lines =
        format!("sent {token}\nread {docker}\nsaw planted-variable, planted-beaten\ntoken=planted-line\nsynced\n");
    let mut log = Writer::begin(layout.clone(), Run::now(&PodId::new("abc", 1), Purpose::Serving)).unwrap();
    log.write(lines.as_bytes()).unwrap();

    let file = layout.run.join("out.tar.gz");
    agent.kproxyctl(&["bundle", "--file", file.to_str().unwrap()]).await.success();
    let unpacked = run(Command::new("tar").arg("-xzvOf").arg(&file), "").await;
    for name in ["status.yaml", "config.yaml", "history.yaml", "doctor.yaml", "logs/00-abc-serving.log"] {
        assert!(unpacked.stderr.contains(&format!("kproxy-bundle/n1/{name}")), "{}", unpacked.stderr);
    }
    let text = unpacked.success();
    for secret in token.trim().split('.').chain(["planted", &login]) {
        assert!(!text.contains(secret), "{secret} is in:\n{text}");
    }
    for kept in ["r.example/second:v1.34.3", "@proxy:3128", "Confirmed", "permissions", "synced", "may read the rules"]
    {
        assert!(text.contains(kept), "{kept} is not in:\n{text}");
    }
}
