//! Where kube-proxy's metrics are read.

use std::net::SocketAddr;

use kproxy_gate::{BootTime, PodId};
pub use kproxy_gate::{Family, Sample};

/// One of our kube-proxy processes, and where it answers.
#[derive(Clone, Debug, PartialEq)]
pub struct ProxyProcess {
    pub pod: PodId,
    pub started: BootTime,
    pub metrics: SocketAddr,
    pub healthz: Option<SocketAddr>,
    pub families: Vec<Family>,
}
