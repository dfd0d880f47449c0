//! The agent.

pub mod admission;
pub mod handle;
pub mod monitor;
pub mod server;
