//! Trying what a kube-proxy that starts now would do first.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kproxy_reconciler::{Answer, Token};

use super::client::{Api, cause};

const TIMEOUT: Duration = Duration::from_secs(5);

/// On a new connection, and over the route that kube-proxy is given.
pub async fn api(api: &Api, node: &str, token: Option<Token>) -> Answer {
    read_node(api.with_token(token.map(|token| token.secret)), node).await
}

/// `/version` would answer even when etcd does not.
pub(super) async fn read_node(api: anyhow::Result<Api>, node: &str) -> Answer {
    let nodes = match api {
        Ok(api) => kube::Api::<Node>::all(api.client()),
        Err(error) => return Answer::Unreachable(error.to_string()),
    };
    match tokio::time::timeout(TIMEOUT, nodes.get_metadata(node)).await {
        Ok(Ok(_)) => Answer::Accepted,
        Ok(Err(error)) => match &error {
            kube::Error::Api(status) if status.code == 401 => Answer::Unauthorized("the API server refuses it".into()),
            kube::Error::Api(status) if status.code == 403 => Answer::Forbidden(cause(&error)),
            // Such as "too many requests", which comes only after the token has passed.
            kube::Error::Api(status) if status.code < 500 => Answer::Accepted,
            _ => Answer::Unreachable(cause(&error)),
        },
        Err(_) => Answer::Unreachable("the API server did not answer in time".into()),
    }
}
