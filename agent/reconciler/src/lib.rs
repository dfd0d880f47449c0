//! Every decision of one node. Nothing here reads a clock, a file or a socket.
//!
//! [`Reconciler::handle`] takes an [`Event`] and the time, and returns [`Effect`]s. The agent's driver carries those
//! out on a real node, and the simulation on a model of one.
//!
//! At its heart, `decide` picks the next safe step from what is desired (`spec`), remembered ([`Journal`]) and seen
//! (`observed`).

mod attempt;
mod cluster;
mod crashes;
mod decide;
mod effect;
mod event;
mod files;
mod journal;
mod local_flag;
mod metrics;
mod observed;
mod probe;
mod proof;
mod reason;
mod reconciler;
mod scan;
mod slots;
mod spec;
mod target;
mod token;

pub use cluster::{Condition, Link, NodeInfo, ReplacementSigns, Snapshot, Watches};
pub use effect::{DiskEffect, Effect, Failure, LauncherKind, NodeEdit, Pull, Task, Write};
pub use event::{Action, Event, JournalError, Request, Time};
pub use files::{Integrity, NodeFiles, Pod};
pub use journal::{Entry, Journal, Kind};
pub use local_flag::LocalFlag;
pub use metrics::{Family, ProxyProcess, Sample};
pub use observed::{Capacity, FleetRecord, PullFailure, Pulled};
pub use probe::{Answer, Probe};
pub use reconciler::{Config, Reconciler};
pub use scan::{Foreign, Scan};
pub use slots::{SlotContainer, SlotImages, SlotsPod};
pub use target::Target;
pub use token::Token;
