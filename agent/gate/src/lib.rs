//! What the agent and the gates agree on.
//!
//! The agent writes the [`Record`]. Each gate works out its [`Duty`] from it, carries that out as the pure
//! [`Supervisor`] directs, and says what came of it in its [`Report`].

mod clock;
pub mod files;
pub mod layout;
mod record;
mod report;
mod supervisor;

pub use clock::{BootTime, Moment};
pub use layout::{Layout, PodId};
pub use record::{Duty, Record, Trial};
pub use report::{Check, Exit, Report};
pub use supervisor::{Job, Move, Supervisor};
