//! Bounds the calls in progress on one socket, over all of its connections.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use futures::{FutureExt, TryFutureExt, future};
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::{Status, body::Body, service::Routes};
use tower::ServiceExt;

use super::accept::{Busy, Seat};

/// Calls in progress on one socket, streams included.
pub const MAX_CALLS: usize = 1024;
/// Open streams on one socket. The rest of [`MAX_CALLS`] is kept for calls that end by themselves.
pub const MAX_STREAMS: usize = 544;

const STREAMING_METHODS: [&str; 3] = ["/WatchStatus", "/Watch", "/ServerReflectionInfo"];

pub struct Budget {
    calls: Arc<Semaphore>,
    streams: Arc<Semaphore>,
}

/// What one call holds.
struct Share {
    _call: OwnedSemaphorePermit,
    _stream: Option<OwnedSemaphorePermit>,
    _connection: Busy,
}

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

impl Budget {
    /// Passes the request to `routes`, or refuses it before anything is kept of it.
    pub fn call(
        &self,
        routes: &Routes,
        seat: &Seat,
        request: Request<Incoming>,
    ) -> impl Future<Output = Result<Response<Body>, Infallible>> + Send + use<> {
        match self.take(request.uri().path(), seat) {
            Ok(share) => routes.clone().oneshot(request).map_ok(|response| charge(response, share)).left_future(),
            Err(refusal) => future::ok(refusal.into_http()).right_future(),
        }
    }

    fn take(&self, path: &str, seat: &Seat) -> Result<Share, Status> {
        let one_of = |permits: &Arc<Semaphore>, limit: usize, what: &str| {
            permits.clone().try_acquire_owned().map_err(|_| {
                Status::resource_exhausted(format!("this socket has {limit} {what} open: close some, or try later"))
            })
        };
        let streams = STREAMING_METHODS.iter().any(|method| path.ends_with(method));
        Ok(Share {
            _stream: streams.then(|| one_of(&self.streams, MAX_STREAMS, "streams")).transpose()?,
            _call: one_of(&self.calls, MAX_CALLS, "calls")?,
            _connection: seat.busy(),
        })
    }
}

fn charge(response: Response<Body>, share: Share) -> Response<Body> {
    let share = Arc::new(share);
    response.map(|body| {
        Body::new(
            body.map_frame(move |frame| {
                frame.map_data(|bytes| Bytes::from_owner(Unsent { bytes, _share: share.clone() }))
            }),
        )
    })
}
