//! How everything else reaches the driver: it reads snapshots and sends requests.

use std::sync::Arc;

use kproxy_gate::BootTime;
use kproxy_proto::{Check, GetConfigResponse, HistoryEntry, Image, Status};
pub use kproxy_reconciler::{Action, Failure};
use tokio::sync::{mpsc, oneshot, watch};

#[derive(Clone)]
pub struct Handle {
    pub status: watch::Receiver<Arc<Status>>,
    /// When the driver last ended a pass.
    pub heartbeat: watch::Receiver<BootTime>,
    /// `None` until the node knows what it should run.
    pub config: watch::Receiver<Option<Arc<GetConfigResponse>>>,
    pub history: watch::Receiver<Arc<Vec<HistoryEntry>>>,
    /// An action runs to its end whether or not anyone still waits for the reply.
    pub requests: mpsc::Sender<Request>,
    pub diagnose: Diagnose,
    pub list_images: ListImages,
}

/// Runs the checks of `kproxyctl doctor`, off the driver.
pub type Diagnose = Arc<dyn Fn() -> futures::future::BoxFuture<'static, Vec<Check>> + Send + Sync>;

/// Lists the node's images, off the driver. With `true` it also pulls them.
pub type ListImages =
    Arc<dyn Fn(bool) -> futures::future::BoxFuture<'static, Result<Vec<Image>, String>> + Send + Sync>;

pub struct Request {
    pub action: Action,
    /// The caller's credentials, for the history.
    pub caller: String,
    /// Sent after the status that shows the outcome has been published.
    pub reply: oneshot::Sender<Result<(), Failure>>,
}
