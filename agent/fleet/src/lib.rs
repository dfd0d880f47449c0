//! Reports, turns and waves, kept in Leases.

mod report;

pub use report::{Grant, Halt, Prepared, Progress, Report};
