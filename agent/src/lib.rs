//! The agent.

pub mod handle;
