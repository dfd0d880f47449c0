//! What a gate says about itself.

use serde::{Deserialize, Serialize};

use crate::BootTime;

/// New agents read the reports of old gates, so every field has a default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    /// When the gate itself started.
    pub since: BootTime,
    pub check: Check,
    /// When the kube-proxy that runs now was started.
    pub running_since: Option<BootTime>,
    pub starts: u64,
    /// Exits that nobody asked for.
    pub crashes: u64,
    pub last_crash: Option<Exit>,
    /// How the last clearing of the rules ended.
    pub cleanup: Option<Exit>,
}

/// The dry run of a parked pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Check {
    #[default]
    Pending,
    /// `ignored` holds kube-proxy's complaints about fields that it skipped. Only the agent knows whose they are.
    Passed {
        ignored: Vec<String>,
    },
    Failed {
        cause: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    pub at: BootTime,
    pub success: bool,
    /// Reads on from "kube-proxy", as in "exited with status 1".
    pub how: String,
}
