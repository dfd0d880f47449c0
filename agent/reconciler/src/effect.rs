//! Everything that the reconciler can ask for.

use kproxy_fleet::Report;
use kproxy_gate::{PodId, Record};
use kproxy_policy::Rollout;
use kproxy_proto::{GetConfigResponse, HistoryEntry, Status};
use serde_json::Value;

use crate::{
    cluster::{Condition, ReplacementSigns},
    journal::{Entry, Journal},
    local_flag::LocalFlag,
    metrics::ProxyProcess,
    scan::Scan,
    slots::SlotImages,
    target::Target,
    token::Token,
};

/// Effects are carried out in order, and each has ended before the next begins. Only a [`Task`] runs on.
#[derive(Debug)]
pub enum Effect {
    Disk(DiskEffect),
    /// Puts right kube-proxy's token, CA and kubeconfig, or removes them.
    WriteCredentials(Option<Token>),
    Start(Task),
    /// Keeps the Lease of the Node with this UID, under these settings.
    JoinFleet {
        node_uid: String,
        rollout: Rollout,
    },
    Report(Box<Report>),
    Status(Box<Status>),
    Config(Option<Box<GetConfigResponse>>),
    History(Vec<HistoryEntry>),
    /// For the log, and as an Event on the Node with this UID.
    Announce(Entry, Option<String>),
    Reply(u64, Result<(), Failure>),
    /// kproxy has been removed from the node: end every task and watch.
    Leave,
}

/// Each is answered by an event.
#[derive(Debug)]
pub enum DiskEffect {
    ReadJournal,
    ReadFiles,
    SaveJournal(Box<Journal>),
    /// In order, up to the first that fails.
    Write(Vec<Write>),
}

/// Each is whole and durable when it ends, and may be repeated.
#[derive(Clone, Debug)]
pub enum Write {
    Journal(Box<Journal>),
    Record(Record),
    LocalFlag(Option<LocalFlag>),
    /// Writes a pod's folder. The kubelet does not know of it yet.
    Stage(PodId, Target),
    /// Writes again what has gone from a pod's folder.
    Restore(PodId),
    Launch(PodId, LauncherKind),
    Withdraw(PodId),
    MarkConfirmed(PodId),
    /// Removes a withdrawn pod's folder, and whatever only it needed.
    Discard(PodId),
    /// Removes everything that outlasts a boot.
    Purge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LauncherKind {
    StaticPods,
    Slots,
}

/// Slow work, whose outcome comes back as an event.
#[derive(Clone, Debug, PartialEq)]
pub enum Task {
    /// Ends the pull before it. With `spread` it first waits its share of the fleet's, to spare the registry.
    Pull {
        pull: Pull,
        spread: bool,
    },
    /// Whether the pod `new` fits beside the node's pods. `ours` are those of ours that the kubelet has, as manifests.
    Count {
        pod: PodId,
        allocatable: Value,
        ours: Vec<Value>,
        new: Value,
    },
    Probe(Option<Token>),
    /// Only the `kubernetes` Service, whoever serves it.
    ProbeService,
    EditNode(NodeEdit),
    /// The halts, and what the fleet last ran well.
    ReadFleet,
    Scrape(ProxyProcess),
    /// Ends at once if kube-proxy is at rest, else after its next sync.
    AwaitSync(ProxyProcess),
    /// Is given the last scan, which may save it work.
    Scan(Scan),
    /// Searches the whole cluster, or reads again only what is `known`.
    FindReplacements {
        known: Option<ReplacementSigns>,
    },
    SetSlotImages(SlotImages),
    RequestToken {
        node_uid: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NodeEdit {
    /// Sets or removes the label that keeps the provider's pod away.
    Adopted(bool),
    /// Sets or removes the label that brings the slots' pod.
    Slots(bool),
    /// Removes the start-up taint, if it is still at this place in the Node's list.
    LiftTaint(usize),
    Condition {
        condition: Condition,
        is_transition: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pull {
    pub image: String,
    pub secrets: Vec<String>,
    /// It is the provider's image, for `release`, and runs beside any pull of ours.
    pub for_release: bool,
}

/// Each message gives the cause, then the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The node's state rules the action out, and nothing was done.
    Refused(String),
    /// The action was begun and did not succeed.
    Failed(String),
}
