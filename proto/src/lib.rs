//! The `kproxy.v1` API, generated from `kproxy/v1/agent.proto`.

mod names;
mod time;
pub mod withhold;

pub use time::{from_timestamp, to_timestamp};

tonic::include_proto!("kproxy.v1");

/// The API's file descriptors, for reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// The longest reason that `Unmanage` takes.
pub const MAX_REASON_BYTES: usize = 1024;

/// The most text that `StartDebug` takes.
pub const MAX_DEBUG_BYTES: usize = 32 << 10;
/// A node takes no part in rollouts while it debugs.
pub const LONGEST_DEBUG: std::time::Duration = std::time::Duration::from_hours(7 * 24);

/// Connects to an agent's socket.
pub async fn connect(
    socket: &std::path::Path,
) -> Result<agent_service_client::AgentServiceClient<tonic::transport::Channel>, tonic::transport::Error> {
    agent_service_client::AgentServiceClient::connect(format!("unix://{}", socket.display())).await
}
