//! What the tests and benchmarks share.

pub mod agent;
pub mod agent_program;
pub mod api_server;
pub mod lab;
pub mod program;
pub mod sim;
pub mod spread;
pub mod usage;
pub mod wait;
