//! What the monitoring port and the webhook share of HTTP.

use std::convert::Infallible;

use bytes::Bytes;
use futures::FutureExt;
use http::{HeaderValue, StatusCode, header::CONTENT_TYPE};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

pub type Request = http::Request<Incoming>;
pub type Response = http::Response<Full<Bytes>>;

pub const MAX_CONNECTIONS: usize = 64;
const MAX_BUFFER_BYTES: usize = 16 * 1024;

pub async fn serve_connection<Answer: Future<Output = Response>>(
    connection: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(Request) -> Answer,
) {
    let service = service_fn(|request| answer(request).map(Ok::<_, Infallible>));
    let served =
        http1::Builder::new().max_buf_size(MAX_BUFFER_BYTES).serve_connection(TokioIo::new(connection), service);
    if let Err(error) = served.await {
        tracing::debug!(%error, "an HTTP connection broke");
    }
}

pub fn content(content_type: &'static str, body: String) -> Response {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn text(status: StatusCode, line: &str) -> Response {
    let mut response = content("text/plain; charset=utf-8", format!("{line}\n"));
    *response.status_mut() = status;
    response
}

/// The answer to a probe, which names what is lacking.
pub fn probe(lacking: Option<&str>) -> Response {
    lacking.map_or_else(|| text(StatusCode::OK, "ok"), |why| text(StatusCode::SERVICE_UNAVAILABLE, why))
}
