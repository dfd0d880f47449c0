//! One HTTP/2 connection for all of an agent's watches, and calls that have a deadline.

use std::{error::Error, time::Duration};

use anyhow::{Context, anyhow};
use http::{Request, header};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::client::ConfigExt;
use serde::de::DeserializeOwned;
use serde_json::Value;

const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Only a ping shows that a quiet connection has died.
const PING_INTERVAL: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Api(kube::Client);

impl Api {
    /// kube's own client speaks HTTP/1.1, which costs the API server a connection for each watch of each node.
    pub fn new(config: &kube::Config) -> anyhow::Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let tls = HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config()?).https_or_http();
        let http = legacy::Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_idle_timeout(None)
            .http2_keep_alive_interval(PING_INTERVAL)
            .http2_keep_alive_timeout(PING_TIMEOUT)
            .build(tls.enable_all_versions().wrap_connector(tcp));
        let service = tower::ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer()?)
            .map_request(|mut request: Request<kube::client::Body>| {
                let agent = header::HeaderValue::from_static(concat!("kproxy-agent/", env!("CARGO_PKG_VERSION")));
                request.headers_mut().insert(header::USER_AGENT, agent);
                request
            })
            .map_err(tower::BoxError::from)
            .service(http);
        Ok(Self(kube::Client::new(service, &config.default_namespace)))
    }

    pub fn client(&self) -> kube::Client {
        self.0.clone()
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.call(Request::get(path).body(Vec::new())?).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> anyhow::Result<Value> {
        self.call(Request::post(path).header(header::CONTENT_TYPE, "application/json").body(body.to_string().into())?)
            .await
    }

    async fn call<T: DeserializeOwned>(&self, request: Request<Vec<u8>>) -> anyhow::Result<T> {
        let answer = tokio::time::timeout(CALL_TIMEOUT, self.0.request_text(request)).await;
        let text =
            answer.ok().context("the API server did not answer in time")?.map_err(|error| anyhow!(cause(&error)))?;
        // Not kube's `request`, which logs a body that it cannot parse. It may be a Secret.
        serde_json::from_str(&text).map_err(|_| anyhow!("the API server's answer has an unexpected shape"))
    }
}

/// The innermost error is the one that says what happened.
pub fn cause(mut error: &(dyn Error + 'static)) -> String {
    loop {
        if let Some(kube::Error::Api(status)) = error.downcast_ref() {
            return format!("{} ({})", status.message, status.code);
        }
        match error.source() {
            Some(inner) => error = inner,
            None => return error.to_string(),
        }
    }
}
