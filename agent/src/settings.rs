//! What one agent is started with.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use kproxy_gate::Layout;
use kproxy_policy::AgentFlags;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone)]
pub struct Settings {
    pub node: String,
    pub layout: Layout,
    pub flags: AgentFlags,
    pub token_lifetime: Duration,
    /// The agent's credentials and the CA. The address comes from the host.
    pub api: kube::Config,
    /// The `kubernetes` Service, which is probed and never depended on.
    pub service: Option<SocketAddr>,
    /// What kube-proxy is to trust, read again from time to time.
    pub ca_file: PathBuf,
}
