//! The policy library through its public interface, one module for each behaviour.

mod rendering;
mod scene;
