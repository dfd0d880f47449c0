//! One node's kube-proxy pods: what is there, and the next safe step.
//!
//! [`next_step`] is a pure function of what is wanted ([`Want`]), remembered ([`Journal`]) and seen ([`Observed`]).
//! The [`Keeper`] looks, asks it, and carries each step out on a [`Disk`], until the answer is to wait. What takes
//! long, such as a pull, it hands to its caller as an [`Errand`]. [`Store`] is the real disk.

mod decide;
mod disk;
mod journal;
mod keeper;
pub mod local_flag;
pub mod lull;
mod metrics;
mod observed;
mod offline;
pub mod processes;
mod proof;
mod reason;
pub mod scrape;
mod status;
mod store;
mod want;

pub use decide::{Errand, Step, next_step};
pub use disk::{Disk, Files, Pod, Survey};
pub use journal::{Entry, Hold, Journal, Kind, Resolved, Standing};
pub use keeper::Keeper;
pub use metrics::{Family, Sample};
pub use observed::{Observed, Outside, PullFailure, Room};
pub use offline::status_from_disk;
pub use proof::Health;
pub use reason::Reason;
pub use scrape::ScrapeOrder;
pub use status::{image_source, problem};
pub use store::Store;
pub use want::{DISABLED, Goal, Target, Want};
