//! A real node, as the reconciler's effects need it: its files, the way that pods are launched on it, its processes
//! and kube-proxy's ports.

pub mod credentials;
mod launcher;
pub mod local_flag;
pub mod logs;
mod offline;
pub mod processes;
pub mod scrape;
pub mod slots;
mod store;

pub use launcher::StaticPods;
pub use offline::status_from_disk;
pub use store::{Disk, Store};
