//! Everything that the agent asks of the API server, its Lease aside.

pub mod address;
mod client;
pub mod events;
pub mod logins;
pub mod node;
pub mod probe;
pub mod replacements;
pub mod slots;
pub mod snapshots;
pub mod token;
mod transport;
mod version;
mod watch;

pub use self::{
    client::{Api, call},
    transport::Chosen,
};
