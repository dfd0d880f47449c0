//! The simulation: the real reconciler, gates and coordinator, on models of nodes and of the API server.
//!
//! [`SimNode`] is one node, with its disk, kubelet and processes. [`schedule`] runs a few of them through seeded faults.

mod disk;
mod gate;
mod invariants;
mod kernel;
mod model;
mod moves;
mod node;
pub mod schedule;
mod slots;

pub use model::{Behaviour, Sabotage};
pub use node::SimNode;
