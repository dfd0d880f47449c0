//! The agent's HTTP port: metrics, and the kubelet's probes.

mod metrics;

use http::{HeaderValue, Method, StatusCode, header::ALLOW};
use kproxy_proto::Mode;
use tokio::net::TcpListener;
use tokio_stream::wrappers::TcpListenerStream;

use crate::{
    handle::Handle,
    server::{
        accept,
        http1::{self, Request, Response},
    },
};

/// Serves /metrics, /livez and /readyz. No connection counts as busy, so a probe always gets in.
pub fn serve(listener: TcpListener, handle: Handle) -> impl Future<Output = ()> + Send {
    accept::each(TcpListenerStream::new(listener), http1::MAX_CONNECTIONS, move |connection, _| {
        let handle = handle.clone();
        http1::serve_connection(connection, move |request| std::future::ready(answer(&request, &handle)))
    })
}

fn answer(request: &Request, handle: &Handle) -> Response {
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let mut response = http1::text(StatusCode::METHOD_NOT_ALLOWED, "this port only reads: use GET");
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    if handle.status.has_changed().is_err() {
        return http1::probe(Some("the task that owns the node has ended"));
    }
    let status = handle.status.borrow().clone();
    // Neither probe looks at kube-proxy: restarting the agent would not mend it, and an unready agent would hold up
    // the upgrade that might.
    match request.uri().path() {
        "/livez" => http1::probe(None),
        "/readyz" if status.mode() == Mode::Unspecified => {
            http1::probe(Some(&format!("the node's mode is not known yet: {}", status.reason)))
        }
        "/readyz" => http1::probe(None),
        "/metrics" => match metrics::encode(status) {
            Ok(text) => http1::content(metrics::CONTENT_TYPE, text),
            Err(error) => http1::text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
        },
        _ => http1::text(StatusCode::NOT_FOUND, "not found: ask for /metrics, /livez or /readyz"),
    }
}
