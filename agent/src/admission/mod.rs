//! The webhook that refuses a bad overrides ConfigMap at `kubectl apply`. Nodes never depend on it, and check again.

mod identity;
mod registration;
mod verdict;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use http::{Method, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use kproxy_policy::names::NAMESPACE;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::{Semaphore, watch},
    time::timeout,
};
use tokio_stream::wrappers::TcpListenerStream;

use self::identity::Identity;
use crate::server::{
    accept::{self, Busy},
    http1::{self, Request, Response},
};

/// The name of the Service and of the ValidatingWebhookConfiguration.
pub const NAME: &str = "kproxy-admission";

/// A review holds the old object and the new, each of up to 1.5 MiB, and JSON can spell one byte in six.
pub const MAX_REVIEW_BYTES: usize = 20 << 20;
const CONCURRENT_REVIEWS: usize = 2;
const REVIEW_TIMEOUT: Duration = Duration::from_secs(10);

/// Runs the webhook in its pod until it is told to stop.
pub async fn run(listen: SocketAddr) -> anyhow::Result<()> {
    // As PID 1 it would otherwise ignore the signal, and its successor would wait for the grace period.
    let mut terminate = signal(SignalKind::terminate())?;
    let config = kube::Config::incluster().context("the webhook must run in a pod with a ServiceAccount token")?;
    let listener = TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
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
    let webhook = Arc::new(Webhook { trusted, reviews: Semaphore::new(CONCURRENT_REVIEWS) });
    let connections = accept::each(TcpListenerStream::new(listener), http1::MAX_CONNECTIONS, |connection, seat| {
        let (handshake, webhook) = (acceptor.accept(connection), webhook.clone());
        async move {
            match handshake.await {
                Ok(tls) => http1::serve_connection(tls, |request| webhook.answer(request, seat.busy())).await,
                Err(error) => tracing::debug!(%error, "a TLS handshake failed"),
            }
        }
    });
    tokio::join!(connections, registration::keep_trusted(client, &ca_bundle, announce));
    Ok(())
}

struct Webhook {
    trusted: watch::Receiver<bool>,
    reviews: Semaphore,
}

impl Webhook {
    async fn answer(&self, request: Request, _connection: Busy) -> Response {
        match (request.method(), request.uri().path()) {
            (&Method::GET, "/livez") => http1::probe(None),
            (&Method::GET, "/readyz") => {
                http1::probe((!*self.trusted.borrow()).then_some("the caBundle is not patched yet: see the log"))
            }
            (&Method::POST, "/validate") => timeout(REVIEW_TIMEOUT, self.review(request))
                .await
                .unwrap_or_else(|_| http1::text(StatusCode::REQUEST_TIMEOUT, "the review did not arrive in time")),
            _ => http1::text(StatusCode::NOT_FOUND, "not found: POST /validate, or GET /livez or /readyz"),
        }
    }

    async fn review(&self, request: Request) -> Response {
        let _turn = self.reviews.acquire().await;
        let body = match Limited::new(request.into_body(), MAX_REVIEW_BYTES).collect().await {
            Ok(body) => body.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => {
                return http1::text(StatusCode::PAYLOAD_TOO_LARGE, &format!("over {MAX_REVIEW_BYTES} bytes"));
            }
            Err(error) => return http1::text(StatusCode::BAD_REQUEST, &error.to_string()),
        };
        match serde_json::from_slice(&body) {
            Ok(review) => http1::content("application/json", verdict::answer(&review).to_string()),
            Err(error) => http1::text(StatusCode::BAD_REQUEST, &format!("not an AdmissionReview: {error}")),
        }
    }
}
