//! The node beyond its disk: the kubelet, the container runtime, kube-proxy's port, and other processes.

mod addresses;
mod cgroups;
mod changes;
mod checks;
mod cri;
mod k3s;
mod kubelet;
pub mod linux;
mod pull_records;

pub use kproxy_policy::Login;
use kproxy_proto::Check;
use kproxy_reconciler::{ProxyProcess, Pull, PullFailure, Pulled, Sample, Scan};
use tokio::sync::watch;

pub use self::cgroups::Load;
pub use self::kubelet::{
    ApiServers, Folder, Given, ImageVerification, Kubelet, Socket, follow as follow_kubelet, in_pod,
};

pub trait Host: Send + Sync + 'static {
    /// Changes when the kubelet restarts, or its files say something new.
    fn kubelet(&self) -> watch::Receiver<Kubelet>;
    fn has_image(&self, image: &str) -> impl Future<Output = bool> + Send;
    fn pull(&self, image: &str, login: Option<&Login>) -> impl Future<Output = Result<(), PullFailure>> + Send;
    /// Which pods the kubelet lets use an image that is on the node.
    fn access_to(&self, pull: &Pull) -> impl Future<Output = Pulled> + Send;
    fn scrape(&self, process: &ProxyProcess) -> impl Future<Output = Option<Sample>> + Send;
    /// Returns at a good moment to stop that kube-proxy.
    fn next_sync(&self, process: &ProxyProcess) -> impl Future<Output = ()> + Send;

    /// Whether a new connection to this Service gets through the node's rules.
    fn connects(&self, service: Option<std::net::SocketAddr>) -> impl Future<Output = bool> + Send;
    /// What the pods that the kubelet has admitted request, ours included.
    fn load(&self) -> impl Future<Output = std::io::Result<Load>> + Send;
    /// `last` is the previous answer.
    fn scan(&self, last: Scan) -> impl Future<Output = Scan> + Send;
    /// Changes whenever a file of ours, or a static pod's, may have.
    fn changes(&self) -> watch::Receiver<()>;
    /// The host's part of `kproxyctl doctor`.
    fn checks(&self) -> impl Future<Output = Vec<Check>> + Send;
}
