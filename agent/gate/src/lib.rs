//! What the agent and the gates agree on.

pub mod layout;

pub use layout::{Layout, PodId};
