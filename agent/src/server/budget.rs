//! Bounds the calls in progress on one socket, over all of its connections.

use std::sync::Arc;

use axum::{
    Extension,
    body::Body,
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;

use super::accept::Busy;

/// Calls in progress on one socket, streams included.
pub const MAX_CALLS: usize = 1024;
/// Open streams on one socket. The rest of [`MAX_CALLS`] is kept for calls that end by themselves.
pub const MAX_STREAMS: usize = 544;

const STREAMING_METHODS: [&str; 4] = ["/WatchStatus", "/GetLogs", "/Watch", "/ServerReflectionInfo"];

#[derive(Clone)]
pub struct Budget {
    calls: Arc<Semaphore>,
    streams: Arc<Semaphore>,
}

/// What one call holds: its own permit, a stream's, and its connection.
type Share = (OwnedSemaphorePermit, Option<OwnedSemaphorePermit>, Busy);

/// A call counts until its last byte has left, or a client that never reads could pile up finished answers.
struct Unsent {
    bytes: Bytes,
    _share: Arc<Share>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self { calls: Arc::new(Semaphore::new(MAX_CALLS)), streams: Arc::new(Semaphore::new(MAX_STREAMS)) }
    }
}

/// Refuses a call past the limits before anything is kept of it.
pub async fn charge(
    State(budget): State<Budget>,
    Extension(busy): Extension<Busy>,
    request: Request,
    next: Next,
) -> Result<Response, Response> {
    let take = |permits: Arc<Semaphore>, limit: usize, what: &str| {
        let refusal = || format!("this socket has {limit} {what} open: close some, or try later");
        permits.try_acquire_owned().map_err(|_| Status::resource_exhausted(refusal()))
    };
    let is_stream = STREAMING_METHODS.iter().any(|method| request.uri().path().ends_with(method));
    let stream =
        is_stream.then(|| take(budget.streams, MAX_STREAMS, "streams")).transpose().map_err(Status::into_http)?;
    let share = Arc::new((take(budget.calls, MAX_CALLS, "calls").map_err(Status::into_http)?, stream, busy));
    let hold = move |bytes| Bytes::from_owner(Unsent { bytes, _share: share.clone() });
    Ok(next.run(request).await.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&hold)))))
}
