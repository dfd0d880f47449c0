//! The agent: it keeps the right kube-proxy running on one node.
//!
//! One task, in `owner`, holds the node's state and makes every decision. The others only tell it things or read what
//! it publishes:
//! - `cluster` watches the API server, renews kube-proxy's token and posts Events;
//! - [`host`] pulls images, reads kube-proxy's metrics and watches files and processes;
//! - `kproxy_fleet` publishes the node's report and brings its turn;
//! - [`server`] and [`monitor`] serve snapshots through a [`handle::Handle`].
//!
//! [`admission`] is the same program in another role.

pub mod admission;
mod cluster;
mod doctor;
pub mod handle;
pub mod host;
pub mod monitor;
mod owner;
pub mod server;

use std::{path::PathBuf, time::Duration};

use kproxy_gate::Layout;
use kproxy_policy::AgentFlags;

pub use self::{cluster::address::api_server_in, owner::start};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone)]
pub struct Settings {
    pub node: String,
    pub layout: Layout,
    pub static_pod_dir: PathBuf,
    pub flags: AgentFlags,
    pub token_lifetime: Duration,
    /// kube-proxy is given the same address.
    pub api: kube::Config,
    /// What kube-proxy is to trust, read again from time to time.
    pub ca_file: PathBuf,
}
