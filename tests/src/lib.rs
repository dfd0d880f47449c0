//! What the tests and benchmarks share.

pub mod api_server;
pub mod lab;
pub mod program;
pub mod wait;
