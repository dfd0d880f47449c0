//! The gRPC API on the node's two sockets.
//!
//! `socket` binds them, `accept` and `budget` bound what their clients can cost, and `agent` and `health` answer.
//! Each socket has limits of its own, so nothing on the status socket can use up the control socket's.

mod accept;
mod agent;
mod arguments;
mod authority;
mod budget;
mod health;
pub(crate) mod http;
pub(crate) mod liveness;
mod rules;
mod socket;

use std::io;

use axum::{Router, middleware};
use hyper::{server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use kproxy_gate::layout::Layout;
use kproxy_proto::agent_service_server::AgentServiceServer;
use tokio::net::{UnixListener, UnixStream};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::service::Routes;
use tonic_health::pb::health_server::HealthServer;
use tower::{BoxError, ServiceExt};

use self::{accept::Connection, agent::Access, budget::Budget};
pub use self::{
    budget::{MAX_CALLS, MAX_STREAMS},
    health::KUBE_PROXY_SERVICE,
    liveness::MAX_HEARTBEAT_AGE,
};
use crate::handle::Handle;

/// For each socket. More than [`MAX_STREAMS`], so that watchers cannot take them all, and few enough that a flood
/// leaves room under the usual limit of 1,024 open files.
pub const MAX_CONNECTIONS: usize = 576;
/// For a request's message, and for its headers.
pub const MAX_REQUEST_BYTES: usize = 4096;

/// HTTP/2's own, in place of hyper's megabyte.
const DEFAULT_WINDOW: u32 = 65_535;
/// h2 charges each small unread frame up to 256 bytes, and closes the connection when that reaches half the window.
const WINDOW_PER_CALL: u32 = 512;

/// Binds both sockets at once, which needs a tokio runtime, and serves them while the future is polled.
///
/// The caller must hold the agent's lock: sockets that are already there are taken to be stale.
pub fn serve(layout: &Layout, handle: Handle) -> io::Result<impl Future<Output = ()> + Send + use<>> {
    let common = common_routes(&handle).map_err(io::Error::other)?;
    let routes = |access| {
        let service = AgentServiceServer::new(agent::Agent::new(handle.clone(), layout.clone(), access));
        let documents = if access == Access::Control { kproxy_proto::MAX_DEBUG_BYTES } else { 0 };
        let routes = common.clone().add_service(service.max_decoding_message_size(MAX_REQUEST_BYTES + documents));
        routes
            .into_axum_router()
            .layer(middleware::from_fn_with_state(Budget::default(), budget::charge))
            .with_state(())
    };
    let control = serve_socket(socket::bind(&layout.control_socket(), 0o600)?, routes(Access::Control));
    let status = serve_socket(socket::bind(&layout.status_socket(), 0o666)?, routes(Access::ReadOnly));
    Ok(async {
        tokio::join!(control, status);
    })
}

fn common_routes(handle: &Handle) -> Result<Routes, tonic_reflection::server::Error> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(kproxy_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Ok(Routes::new(HealthServer::new(health::Health(handle.clone())).max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(reflection().build_v1()?.max_decoding_message_size(MAX_REQUEST_BYTES))
        // Python's reflection client knows only this one.
        .add_service(reflection().build_v1alpha()?.max_decoding_message_size(MAX_REQUEST_BYTES)))
}

async fn serve_socket(listener: UnixListener, router: Router) {
    let serve = |stream, connection| serve_connection(stream, connection, router.clone());
    accept::each(UnixListenerStream::new(listener), MAX_CONNECTIONS, serve).await;
}

async fn serve_connection(stream: UnixStream, connection: Connection, router: Router) -> Result<(), BoxError> {
    let credentials = stream.peer_cred()?;
    // Even a refusal stays in memory until the client reads it, so only a few connections may ask for many at once.
    let concurrent_calls = if connection.others < 16 { MAX_CALLS as u32 } else { 32 };
    let service = service_fn(move |mut request: hyper::Request<_>| {
        request.extensions_mut().insert(credentials);
        request.extensions_mut().insert(connection.busy());
        router.clone().oneshot(request)
    });
    let served = http2::Builder::new(TokioExecutor::new())
        .max_concurrent_streams(concurrent_calls)
        .max_header_list_size(MAX_REQUEST_BYTES as u32)
        .initial_connection_window_size(DEFAULT_WINDOW.max(concurrent_calls * WINDOW_PER_CALL))
        .initial_stream_window_size(DEFAULT_WINDOW)
        // A slow watcher should skip snapshots, not have them queued.
        .max_send_buf_size(1024)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(authority::mended(stream)), service);
    Ok(served.await?)
}
