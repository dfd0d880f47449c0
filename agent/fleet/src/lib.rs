//! Reports, turns and waves, kept in Leases, with no central service.
//!
//! Each node watches only its own Lease, which holds its [`Report`] and its [`Grant`]. A node that needs a turn tries
//! for the `rollout` Lease, which holds the [`Ledger`]; its holder alone watches the whole [`Fleet`].
//!
//! The budget rests on the order of three writes, each a compare-and-swap, and not on who holds the ledger:
//! 1. the coordinator records a wave in the ledger;
//! 2. it offers each turn in that node's Lease;
//! 3. the node accepts there, and only then may switch.
//!
//! `member` and `coordinator` decide, as pure functions. `participate` and `election` carry that out through `leases`.

pub mod coordinator;
mod election;
pub mod history;
mod leases;
mod ledger;
pub mod member;
mod participate;
mod report;
mod retry;
mod roll_call;
mod state;
mod waits;

pub use kproxy_policy::Halt;
pub use leases::{Error, FleetWatch, halts, list};
pub use ledger::{Ledger, Loss, Soak, Waves};
pub use participate::participate;
pub use report::{
    DebugOverride, Grant, Held, PROBATION, Prepared, Progress, Report, revision_of, rules_out, target_key,
};
pub use retry::retry;
pub use state::{Fleet, LEDGER_LEASE, NodeLease, NodeRef, Post, lease_name};
pub use waits::{backoff, update};
