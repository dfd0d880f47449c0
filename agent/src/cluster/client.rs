//! One HTTP/2 connection for all of an agent's watches, and calls that have a deadline.

use std::{error::Error, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use http::Request;
use kproxy_gate::Route;
use kube::{client::ConfigExt, config::AuthInfo};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::transport::{Chosen, Transport};

const CALL_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    config: Arc<kube::Config>,
    chosen: watch::Receiver<Chosen>,
}

impl Api {
    /// `config` has the credentials and the CA. Its address is not used.
    pub fn new(config: &kube::Config, chosen: watch::Receiver<Chosen>) -> anyhow::Result<Self> {
        let transport = Transport::new(config.rustls_client_config()?, chosen.clone());
        let service = tower::ServiceBuilder::new()
            .option_layer(config.auth_layer()?)
            .service_fn(move |request| transport.clone().send(request));
        Ok(Self {
            client: kube::Client::new(service, &config.default_namespace),
            config: config.clone().into(),
            chosen,
        })
    }

    /// The same, on a connection of its own.
    pub fn afresh(&self) -> anyhow::Result<Self> {
        Self::new(&self.config, self.chosen.clone())
    }

    /// Likewise, over this route.
    pub fn by(&self, route: Route) -> anyhow::Result<Self> {
        Self::new(&self.config, watch::channel(Ok(route)).1)
    }

    /// Likewise, as someone else.
    pub fn with_token(&self, token: Option<String>) -> anyhow::Result<Self> {
        let mut config = (*self.config).clone();
        config.auth_info = AuthInfo::default();
        config.auth_info.token = token.map(Into::into);
        Self::new(&config, self.chosen.clone())
    }

    pub fn route(&self) -> Chosen {
        self.chosen.borrow().clone()
    }

    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// For a body that must not reach a log, as `kube::Api` logs one that it cannot parse.
    pub async fn fetch<T: DeserializeOwned>(&self, request: Request<Vec<u8>>) -> anyhow::Result<T> {
        call(async { serde_json::from_str(&self.client.request_text(request).await?).map_err(kube::Error::SerdeError) })
            .await
    }
}

/// Gives a call of `kube::Api` its deadline, and its failure a readable cause.
pub async fn call<T>(call: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
    let answer =
        tokio::time::timeout(CALL_TIMEOUT, call).await.ok().context("the API server did not answer in time")?;
    answer.map_err(|error| match error {
        // The parser's own message quotes the body.
        kube::Error::SerdeError(_) => anyhow!("the API server's answer has an unexpected shape"),
        error => anyhow!(cause(&error)),
    })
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
