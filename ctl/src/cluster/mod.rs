//! The API server. Objects are plain JSON only where no field may be lost, or where the policy library reads them.

mod agent_troubles;
pub mod agents;
mod calls;
mod connection;

pub use calls::*;
pub use connection::Connection;
