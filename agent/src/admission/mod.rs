//! The webhook that refuses a bad overrides ConfigMap at `kubectl apply`, keeps its history, and hides parked pods from
//! Prometheus. Rollouts never depend on it, and nodes check again.

mod authors;
mod identity;
mod recorder;
mod registration;
mod twins;
mod verdict;

use std::{net::SocketAddr, time::Duration};

use anyhow::Context;
use axum::{
    Router,
    body::Bytes,
    extract::{DefaultBodyLimit, Request, State},
    middleware::{self, Next},
    response::IntoResponse,
    routing::{get, post},
};
use http::{StatusCode, header::CONTENT_TYPE};
use kproxy_policy::names::NAMESPACE;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::watch,
    time::timeout,
};
use tower::limit::GlobalConcurrencyLimitLayer;

use self::{authors::Authors, identity::Identity};
use crate::server;

/// The name of the Service and of the ValidatingWebhookConfiguration.
pub const NAME: &str = "kproxy-admission";

/// A review holds the old object and the new, each of up to 1.5 MiB, and JSON can spell one byte in six.
pub const MAX_REVIEW_BYTES: usize = 20 << 20;
const CONCURRENT_REVIEWS: usize = 2;
const REVIEW_TIMEOUT: Duration = Duration::from_secs(10);
const VERSION_TIMEOUT: Duration = Duration::from_secs(1);

/// Runs the webhook in its pod until it is told to stop.
pub async fn run(listen: &[SocketAddr]) -> anyhow::Result<()> {
    // As PID 1 it would otherwise ignore the signal, and its successor would wait for the grace period.
    let mut terminate = signal(SignalKind::terminate())?;
    let config = kube::Config::incluster().context("the webhook must run in a pod with a ServiceAccount token")?;
    let listener = TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen:?}"))?;
    let host = format!("{NAME}.{NAMESPACE}.svc");
    tokio::select! {
        result = serve(listener, config.try_into()?, &host) => result,
        _ = terminate.recv() => Ok(()),
    }
}

/// Serves with a new certificate for `host`, and keeps the API server trusting it.
pub async fn serve(listener: TcpListener, client: kube::Client, host: &str) -> anyhow::Result<()> {
    let Identity { acceptor, ca_bundle } = Identity::generate(host).context("cannot make a certificate")?;
    let (announce, trusted) = watch::channel(false);
    let authors = Authors::default();
    let not_found = (StatusCode::NOT_FOUND, "not found: POST /validate, or GET /livez or /readyz\n");
    let limits = (
        middleware::from_fn(in_time),
        GlobalConcurrencyLimitLayer::new(CONCURRENT_REVIEWS),
        DefaultBodyLimit::max(MAX_REVIEW_BYTES),
    );
    let router = Router::new()
        .route("/livez", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/validate", post(review).layer(limits).with_state((client.clone(), authors.clone())))
        .method_not_allowed_fallback(not_found)
        .fallback(not_found);
    let connections = server::http::serve(listener, router.with_state(trusted), |stream| acceptor.accept(stream));
    let history = recorder::keep_history(client.clone(), authors);
    let twins = twins::keep_hidden(client.clone());
    tokio::join!(connections, history, twins, registration::keep_trusted(client, &ca_bundle, announce));
    Ok(())
}

async fn ready(State(trusted): State<watch::Receiver<bool>>) -> impl IntoResponse {
    let unpatched = (StatusCode::SERVICE_UNAVAILABLE, "the caBundle is not patched yet: see the log\n");
    if *trusted.borrow() { Ok("ok\n") } else { Err(unpatched) }
}

async fn in_time(request: Request, next: Next) -> impl IntoResponse {
    let late = (StatusCode::REQUEST_TIMEOUT, "the review did not arrive in time\n");
    timeout(REVIEW_TIMEOUT, next.run(request)).await.map_err(|_| late)
}

async fn review(State((client, authors)): State<(kube::Client, Authors)>, body: Bytes) -> impl IntoResponse {
    let review = match serde_json::from_slice(&body) {
        Ok(review) => review,
        Err(error) => return Err((StatusCode::BAD_REQUEST, format!("not an AdmissionReview: {error}\n"))),
    };
    // It says which fields a kube-proxy here may know.
    let version = timeout(VERSION_TIMEOUT, client.apiserver_version()).await.ok().and_then(Result::ok);
    let answer = verdict::answer(&review, &authors, version.as_ref().map(|version| version.git_version.as_str()));
    Ok(([(CONTENT_TYPE, "application/json")], answer.to_string()))
}
