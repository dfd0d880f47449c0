//! What this node's kubelet reads, and whom it talks to. Only `follow` and `mounted` touch the node.

mod api_servers;
mod environment;
mod files;
mod follow;
mod mounted;
mod options;
mod survey;
#[cfg(test)]
mod tests;
mod verification;

pub use self::{
    api_servers::ApiServers,
    follow::follow,
    mounted::in_pod,
    survey::{Folder, Given, Kubelet, Socket},
    verification::ImageVerification,
};
