//! The agent: it keeps the right kube-proxy running on one node.
//!
//! `kproxy_reconciler` makes every decision, and one task, in `driver`, carries them out. The others only tell it things
//! or read what it publishes:
//! - `cluster` watches the API server, requests kube-proxy's token, edits the Node and posts Events;
//! - [`host`] pulls images, reads kube-proxy's metrics and watches the kubelet, files and processes;
//! - `kproxy_fleet` publishes the node's report and brings its turn;
//! - [`server`] and [`monitor`] serve snapshots through a [`handle::Handle`].
//!
//! [`admission`] and [`restore_slots`] are the same program in other roles.

pub mod admission;
mod capacity;
mod cluster;
mod doctor;
mod driver;
mod gate_request;
pub mod handle;
pub mod host;
mod leftovers;
pub mod monitor;
pub mod restore_slots;
pub mod server;
mod settings;

pub use self::{
    cluster::node::SignOff,
    driver::start,
    settings::{Settings, VERSION},
};
