//! What a gate says about itself.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{BootTime, Family};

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
    /// Whether it heeds the record's `rehearsal`, `sweep` and `modeChange`. The first gates did not.
    pub handles_rules: bool,
    /// Whether it keeps a log of each run, and lists the rules when asked. Earlier gates did neither.
    pub keeps_logs: bool,
    pub rehearsed: Option<Rehearsed>,
    /// It has run on trial, and keeps the lock until it is confirmed or has put back the rules that it must.
    pub on_trial: bool,
    /// Its sweep waits for connections to end.
    pub draining: bool,
    pub swept: Option<Swept>,
    /// Of the kube-proxy that runs now.
    pub failed_writes: FailedWrites,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rehearsed {
    pub asked: BootTime,
    pub ended: BootTime,
    pub verdict: Verdict,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    /// `took` is the time from kube-proxy's start to its first sync.
    Passed { took: Duration },
    /// The revision's own fault. `cause` reads on from "kube-proxy".
    Failed { cause: String },
    /// It was not run, or shows nothing either way.
    Skipped { cause: String },
    /// In the new mode, kube-proxy would delete these ipvs services, which are another program's.
    Refused { services: Vec<String> },
    /// This kube-proxy would reset these connections through ipvs as it starts.
    CannotDrain { connections: usize },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Swept {
    pub asked: BootTime,
    /// What was done, if anything, or why it could not be.
    pub outcome: Result<String, String>,
}

/// Writes to ipvs and to ipsets that failed. kube-proxy logs them, counts none, and calls the sync a success.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailedWrites {
    ipv4: u32,
    ipv6: u32,
}

impl FailedWrites {
    const MESSAGES: [&str; 7] = [
        "Failed to sync service",
        "Failed to sync endpoint for service",
        "Failed to add destination",
        "Failed to add ip set entry",
        "Failed to make sure existence of ip set",
        "Failed to create dummy interface",
        "Failed to ensure chain jumps",
    ];

    pub fn in_log(lines: &str) -> Self {
        let mut found = Self::default();
        let is_failure =
            |line: &&str| line.contains("\"Failed to ") && Self::MESSAGES.iter().any(|it| line.contains(it));
        // An endpoint that comes back while it is being deleted is there already.
        for line in lines.lines().filter(is_failure).filter(|line| !line.contains("file exists")) {
            let is_ipv6 = line.contains("\"IPv6\"") || line.contains("KUBE-6-");
            *(if is_ipv6 { &mut found.ipv6 } else { &mut found.ipv4 }) += 1;
        }
        found
    }

    pub fn add(&mut self, more: Self) {
        (self.ipv4, self.ipv6) = (self.ipv4.saturating_add(more.ipv4), self.ipv6.saturating_add(more.ipv6));
    }

    /// Only the node's own families count, as in [`crate::Sample::parse`].
    pub fn of(self, families: &[Family]) -> f64 {
        let count = |family: &Family| f64::from(if *family == Family::IPv4 { self.ipv4 } else { self.ipv6 });
        Family::or_ipv4(families).iter().map(count).sum()
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failed_writes_are_told_from_other_errors_in_text_and_json() {
        let found = FailedWrites::in_log(
            r#"E0102 ipset.go:150] "Failed to add ip set entry to ip set" err="exit status 1" ipSet="KUBE-CLUSTER-IP"
E0102 ipset.go:150] "Failed to add ip set entry to ip set" err="exit status 1" ipSet="KUBE-6-CLUSTER-IP"
{"msg":"Failed to sync service","ipFamily":"IPv4","err":"no such file or directory"}
E0102 proxier.go:1] "Failed to add destination" err="file exists" ipFamily="IPv4"
E0102 reflector.go:1] "Failed to watch" err="connection refused"
"#,
        );
        assert_eq!((found.of(&[Family::IPv4]), found.of(&[Family::IPv6])), (2.0, 1.0));
    }
}
