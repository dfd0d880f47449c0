//! One look at a node: what kproxy says, beside what really runs.

use anyhow::{Context, Result};
use kproxy_gate::layout::STATE_DIR;
use serde::Deserialize;

/// Prints the three parts of a [`Sight`].
pub(super) const LOOK: &str = "kproxyctl status -o json; echo @@@; \
    ps -ww -C kube-proxy -o pid=,ppid=,args=; echo @@@; shopt -s nullglob; echo ${MANIFESTS:+$MANIFESTS/*}; \
    for slot in /var/lib/kproxy/slot-?.json; do \
    read -rd '' <$slot; [[ ! $REPLY =~ [0-9a-f]{8,}-[0-9]+ ]] || echo $slot#$BASH_REMATCH; done";

/// The documented fields of `kproxyctl status -o json`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    pub mode: String,
    pub reason: String,
    pub healthy: bool,
    pub image: String,
    pub desired_image: String,
    pub image_source: String,
    pub revision: String,
    pub proxy_mode: String,
}

#[derive(Clone, Debug)]
pub struct Sight {
    /// Empty where kproxy is not installed.
    pub status: Status,
    /// Every kube-proxy that serves, ours or not.
    pub proxies: Vec<Process>,
    /// What is launched: each file in the static pod folder, and as `FILE#ID` each slot that has been assigned a pod.
    pub manifests: Vec<String>,
    status_json: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: u32,
    parent: u32,
    command: String,
}

impl Sight {
    pub(super) fn parse(output: &str) -> Result<Self> {
        let [status, processes, manifests] = output.split("@@@").map(str::trim).collect::<Vec<_>>()[..] else {
            anyhow::bail!("the node answered {output:?}");
        };
        let all = processes.lines().map(Process::parse).collect::<Option<Vec<_>>>().context("unreadable ps output")?;
        // Neither a dry run, a rehearsal nor a fork that has yet to become iptables is a second kube-proxy.
        let serves = |process: &&Process| {
            process.command.contains("--config")
                && !process.command.contains("--write-config-to")
                && !process.command.contains(".scratch/")
                && all.iter().all(|other| other.pid != process.parent)
        };
        let mut fields: serde_json::Map<_, _> =
            if status.is_empty() { Default::default() } else { serde_json::from_str(status)? };
        fields.retain(|_, value| !value.is_null());
        Ok(Self {
            status_json: serde_json::to_string(&fields)?,
            status: serde_json::from_value(fields.into())?,
            proxies: all.iter().filter(serves).cloned().collect(),
            manifests: manifests.split_whitespace().map(str::to_owned).collect(),
        })
    }

    /// Whether any field of the status holds `text`, in any case.
    pub fn says(&self, text: &str) -> bool {
        self.status_json.to_lowercase().contains(&text.to_lowercase())
    }

    pub fn is_rejected(&self) -> bool {
        self.status.reason.contains("rejected")
    }

    /// The process id of the kube-proxy, if there is exactly one.
    pub fn pid(&self) -> Option<u32> {
        self.only().map(|process| process.pid)
    }

    /// The id of the pod, if there is exactly one kube-proxy and it is ours.
    pub fn pod(&self) -> Option<&str> {
        let (_, rest) = self.only()?.command.split_once(&format!("--config={STATE_DIR}/pods/"))?;
        rest.split('/').next()
    }

    /// Whether the one kube-proxy is ours and of this revision, whatever the status says.
    pub fn runs(&self, revision: &str) -> bool {
        !revision.is_empty() && self.pod().is_some_and(|pod| pod.starts_with(revision))
    }

    /// The path of our running pod's manifest, or of its slot's assignment.
    pub fn manifest(&self) -> String {
        let pod = self.pod().expect("our kube-proxy runs");
        let launched = self.manifests.iter().find(|it| it.trim_end_matches(".yaml").ends_with(pod));
        launched.and_then(|it| it.split('#').next()).expect("it was launched").to_owned()
    }

    /// The slot that our kube-proxy runs in, as its pod's name and its container's.
    pub fn slot(&self) -> Option<(String, String)> {
        let status: serde_json::Value = serde_json::from_str(&self.status_json).ok()?;
        let field = |name| Some(status["kubeProxy"].get(name)?.as_str().filter(|it| !it.is_empty())?.to_owned());
        field("pod").zip(field("slot"))
    }

    /// The path of our running pod's configuration.
    pub fn config(&self) -> String {
        format!("{STATE_DIR}/pods/{}/config.yaml", self.pod().expect("our kube-proxy runs"))
    }

    fn only(&self) -> Option<&Process> {
        if let [only] = &self.proxies[..] { Some(only) } else { None }
    }
}

impl Process {
    fn parse(line: &str) -> Option<Self> {
        let mut words = line.split_whitespace();
        let (pid, parent) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        Some(Self { pid, parent, command: words.collect::<Vec<_>>().join(" ") })
    }
}
