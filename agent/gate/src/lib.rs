//! What the agent and the gates agree on.
//!
//! The agent writes the [`Record`]. Each gate works out its [`Orders`] from it, carries them out as the pure
//! [`Supervisor`] directs, and says what came of it in its [`Report`].

mod clock;
pub mod files;
pub mod layout;
pub mod logs;
mod metrics;
mod mode;
mod orders;
mod record;
mod report;
mod route;
pub mod slot;
mod supervisor;

pub use clock::{BootTime, Moment};
pub use layout::{Layout, PodId};
pub use metrics::{DEFAULT_METRICS, Family, Sample, reachable_at};
pub use mode::{ModeChange, ProxyMode};
pub use orders::{Orders, Role};
pub use record::{Duty, Record, Rehearsal, Sweep, Trial};
pub use report::{Check, Exit, FailedWrites, Rehearsed, Report, Swept, Verdict};
pub use route::{Kubeconfig, Proxy, Route};
pub use supervisor::{Job, Move, Supervisor};
