//! The webhook, in this process and under the chart's rights.

use anyhow::ensure;
use http::Method;
use kproxy_agent::admission;
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinSet};

use super::ApiServer;
use crate::{
    program::{on_path, run},
    wait,
};

pub const WEBHOOK_CONFIGURATION: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/kproxy-admission";
const TYPO: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: kproxy-overrides, namespace: kproxy-system}, \
    data: {probe: 'image: a'}}";

impl ApiServer {
    /// Starts it on loopback, and returns once the API server heeds it. It runs until the result is dropped.
    pub async fn start_webhook(&self) -> JoinSet<anyhow::Result<()>> {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a port");
        let url = format!("https://{}/validate", listener.local_addr().expect("its address"));
        self.set_webhook_client_config(json!({"url": url})).await;
        let token = self.kubectl(&["create", "token", admission::NAME, "--namespace=kproxy-system"]).await.success();
        let webhook = JoinSet::from_iter([admission::serve(listener, self.client_for(token.trim()), "127.0.0.1")]);
        self.until_webhook_is_heeded().await;
        webhook
    }

    /// Replaces the whole of it, and so drops the caBundle, as a GitOps tool does.
    pub async fn set_webhook_client_config(&self, client_config: Value) {
        let mut object = self.request(Method::GET, WEBHOOK_CONFIGURATION, &Value::Null).await.expect("the chart's");
        object["webhooks"][0]["clientConfig"] = client_config;
        self.request(Method::PUT, WEBHOOK_CONFIGURATION, &object).await.expect("an update");
    }

    pub async fn until_webhook_is_heeded(&self) {
        wait::until("a typo to be refused", async || {
            let apply = ["apply", "--dry-run=server", "-f-"];
            let ended = run(self.command(on_path("kubectl")).args(apply), &format!("---\n{TYPO}")).await;
            ensure!(ended.stderr.contains("denied the request"), "{ended:?}");
            Ok(())
        })
        .await;
    }
}
