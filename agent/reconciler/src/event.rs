//! Everything that the reconciler is told.

use std::time::Duration;

use jiff::Timestamp;
use kproxy_fleet::Grant;
use kproxy_gate::{BootTime, PodId};

use crate::{
    cluster::{ReplacementSigns, Watches},
    effect::{NodeEdit, Pull},
    files::NodeFiles,
    journal::Journal,
    metrics::{ProxyProcess, Sample},
    observed::{Capacity, FleetRecord, PullFailure, Pulled},
    probe::Probe,
    scan::Scan,
    slots::SlotImages,
    token::Token,
};

/// Decisions go by `boot`, which nobody can set. `wall` is for people, and for what outlasts a boot.
#[derive(Clone, Copy, Debug, Default)]
pub struct Time {
    pub boot: BootTime,
    pub wall: Timestamp,
}

/// Each of the later ones answers the effect or task of a like name.
#[derive(Debug)]
pub enum Event {
    /// The agent has started, or the time of `wake_at` has come.
    Tick,
    FilesChanged,
    Watches(Watches),
    /// The agent takes this way to the API server from now on, and so should kube-proxy.
    RouteChosen(Option<String>),
    Grant(Grant),
    Request(Request),
    /// An earlier agent left this token on the disk.
    TokenFound(Token),

    JournalRead(Result<Box<Journal>, JournalError>),
    FilesRead(Result<NodeFiles, String>),
    JournalSaved(Result<(), String>),
    Written(Result<(), String>),
    CredentialsWritten(Result<(), String>),

    Pulled(Pull, Result<Pulled, PullFailure>),
    Counted(PodId, Result<Capacity, String>),
    Probed(Probe),
    ServiceProbed(bool),
    NodeEdited(NodeEdit, Result<(), String>),
    FleetRead(Result<FleetRecord, String>),
    Scraped(ProxyProcess, Option<Sample>),
    Synced(ProxyProcess),
    Scanned(Scan),
    ReplacementsFound(Result<ReplacementSigns, String>),
    SlotImagesSet(SlotImages, Result<(), String>),
    TokenIssued(Result<Token, String>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JournalError {
    /// It has been set aside.
    Damaged(String),
    /// It may be whole, and is read again.
    Unreadable(String),
}

#[derive(Clone, Debug)]
pub struct Request {
    /// Names it in the reply.
    pub id: u64,
    pub action: Action,
    /// The caller's credentials, for the history.
    pub caller: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Restart { force: bool },
    Rollback,
    Retry,
    Unmanage { reason: String, duration: Option<Duration> },
    Manage,
    Debug { documents: String, duration: Duration },
    EndDebug,
    Purge,
}
