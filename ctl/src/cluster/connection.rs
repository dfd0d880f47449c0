//! Finds the API server the way kubectl does.

use std::{env, fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use http::{Request, Response, StatusCode};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kproxy_policy::names::NAMESPACE;
use kube::{
    Client, Config,
    client::{Body, ConfigExt, retry::RetryPolicy},
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use crate::failure::{Hinted, causes, hinted};

const POD_NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

#[derive(clap::Args)]
pub struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// How long to wait for each answer of the API server
    #[arg(long, global = true, value_name = "TIME", default_value = "30s", value_parser = crate::arguments::duration)]
    request_timeout: Duration,
}

impl Connection {
    pub async fn open(&self) -> Result<Client> {
        let config = self.config().await?;
        let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let client = client(config).with_context(|| format!("cannot set up a client for {server}"))?;
        let timeout = self.request_timeout;
        Ok(Client::new(
            tower::service_fn(move |request| send(client.clone(), server.clone(), timeout, request)),
            NAMESPACE,
        ))
    }

    /// Whether the command line names a cluster.
    pub fn is_named(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }

    async fn config(&self) -> Result<Config> {
        let file = self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        let named = self.is_named() || env::var_os("KUBECONFIG").is_some();
        match file {
            Ok(file) => {
                let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
                Config::from_custom_kubeconfig(file, &options).await.map_err(unusable)
            }
            Err(error) if named => Err(unusable(error)),
            Err(_) if in_agent_pod() => Err(hinted(
                "this command works on the whole cluster, and the agent's pod has no rights to do that",
                "run it from a workstation; the commands for this node, such as `status` and `doctor`, work here",
            )),
            Err(error) => Config::incluster().map_err(|_| unusable(error)),
        }
    }
}

/// kube's own client leaves Nagle's algorithm on, so the first request on each connection waits 40 ms for the server to
/// acknowledge the end of the handshake. It is still the one that knows every kind of proxy.
fn client(config: Config) -> kube::Result<Client> {
    if config.proxy_url.is_some() {
        return Client::try_from(config);
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let tls = config.rustls_https_connector_with_connector(tcp)?;
    let service = tower::ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .retry(RetryPolicy::server_retry())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(tower::BoxError::from)
        .service(legacy::Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build::<_, Body>(tls));
    Ok(Client::new(service, NAMESPACE))
}

/// Gives every call its deadline, and a failed connection its remedy.
async fn send(
    client: Client,
    server: String,
    timeout: Duration,
    request: Request<Body>,
) -> Result<Response<Body>, Hinted> {
    let is_watch = request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
    let exchange = async {
        let (head, body) = client.send(request).await?.into_parts();
        let is_stream = is_watch || head.status == StatusCode::SWITCHING_PROTOCOLS;
        kube::Result::<_>::Ok(Response::from_parts(
            head,
            if is_stream { body } else { body.collect_bytes().await?.into() },
        ))
    };
    let cause = match tokio::time::timeout(timeout, exchange).await {
        Ok(Ok(response)) if response.status() != StatusCode::UNAUTHORIZED => return Ok(response),
        Ok(Ok(_)) => format!("{server} does not accept your credentials"),
        Ok(Err(error)) => format!("no answer from {server}: {}", causes(&error)),
        Err(_) => format!("no answer from {server} within {timeout:?}"),
    };
    Err(Hinted { cause, hint: "check that `kubectl get nodes` works with the same kubeconfig and context".into() })
}

fn in_agent_pod() -> bool {
    fs::read_to_string(POD_NAMESPACE_FILE).is_ok_and(|namespace| namespace.trim() == NAMESPACE)
        && kproxy_gate::layout::Layout::default().run.exists()
}

fn unusable(error: KubeconfigError) -> anyhow::Error {
    let cause = match error {
        // A parser's message quotes the file, which holds credentials.
        KubeconfigError::Parse(_) => "it is not valid".to_owned(),
        other => causes(&other),
    };
    hinted(
        format!("cannot use the kubeconfig: {cause}"),
        "name the cluster with --kubeconfig, --context or $KUBECONFIG",
    )
}
