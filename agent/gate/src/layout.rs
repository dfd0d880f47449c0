//! Where kproxy's files are. The paths are the same on the host, in the agent's pod and in kube-proxy's.

use std::{fmt, path::PathBuf};

use serde::{Deserialize, Serialize};

pub const STATE_DIR: &str = "/var/lib/kproxy";
pub const RUN_DIR: &str = "/run/kproxy";
/// The gate's file name, and so its process name.
pub const GATE_NAME: &str = "kproxy-gate";
/// What the names of our static pod files start with.
pub const MANIFEST_PREFIX: &str = "kproxy-";

/// One static pod, or its stand-in in a slot: its revision and a serial number, since a revision can have several pods.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct PodId(String);

impl PodId {
    pub fn new(revision: &str, serial: u64) -> Self {
        Self(format!("{revision}-{serial}"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn revision(&self) -> &str {
        self.0.rsplit_once('-').map_or(&self.0, |(revision, _)| revision)
    }

    pub fn serial(&self) -> u64 {
        self.0.rsplit_once('-').and_then(|(_, serial)| serial.parse().ok()).unwrap_or_default()
    }

    /// The name in the manifest. The kubelet appends the node's.
    pub fn pod_name(&self) -> String {
        format!("kube-proxy-{self}")
    }

    pub fn manifest_name(&self) -> String {
        format!("{MANIFEST_PREFIX}{self}.yaml")
    }

    pub fn from_manifest_name(name: &str) -> Option<Self> {
        name.strip_prefix(MANIFEST_PREFIX)?.strip_suffix(".yaml")?.to_owned().try_into().ok()
    }
}

impl TryFrom<String> for PodId {
    type Error = String;

    /// An id becomes part of paths, so it may hold nothing that leads out of a folder.
    fn try_from(id: String) -> Result<Self, String> {
        if !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
            Ok(Self(id))
        } else {
            Err(format!("{id:?} is not a pod id: use letters, digits and hyphens"))
        }
    }
}

impl fmt::Display for PodId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// `state` is durable and only the agent writes it. `run` lasts for one boot, and stays writable when the disk is full.
#[derive(Clone, Debug)]
pub struct Layout {
    pub state: PathBuf,
    pub run: PathBuf,
}

impl Default for Layout {
    fn default() -> Self {
        Self { state: STATE_DIR.into(), run: RUN_DIR.into() }
    }
}

impl Layout {
    pub fn record(&self) -> PathBuf {
        self.state.join("record.json")
    }

    pub fn journal(&self) -> PathBuf {
        self.state.join("journal.json")
    }

    pub fn unmanaged_flag(&self) -> PathBuf {
        self.state.join("unmanaged.json")
    }

    pub fn ctl(&self) -> PathBuf {
        self.state.join("bin/kproxyctl")
    }

    pub fn pods(&self) -> PathBuf {
        self.state.join("pods")
    }

    pub fn pod(&self, pod: &PodId) -> PathBuf {
        self.pods().join(pod.as_str())
    }

    pub fn config(&self, pod: &PodId) -> PathBuf {
        self.pod(pod).join("config.yaml")
    }

    pub fn confirmed_mark(&self, pod: &PodId) -> PathBuf {
        self.pod(pod).join("confirmed")
    }

    pub fn credentials(&self) -> PathBuf {
        self.state.join("credentials")
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.credentials().join("kubeconfig")
    }

    pub fn token(&self) -> PathBuf {
        self.credentials().join("token")
    }

    pub fn ca(&self) -> PathBuf {
        self.credentials().join("ca.crt")
    }

    pub fn gate_programs(&self) -> PathBuf {
        self.state.join("gates")
    }

    pub fn gate_program(&self, hash: &str) -> PathBuf {
        self.gate_programs().join(hash).join(GATE_NAME)
    }

    pub fn control_socket(&self) -> PathBuf {
        self.run.join("control.sock")
    }

    pub fn status_socket(&self) -> PathBuf {
        self.run.join("status/status.sock")
    }

    /// Held by the one agent that may act.
    pub fn agent_lock(&self) -> PathBuf {
        self.run.join("agent.lock")
    }

    /// The only folder that gates write.
    pub fn gates(&self) -> PathBuf {
        self.run.join("gates")
    }

    /// Held by the one kube-proxy that may run.
    pub fn proxy_lock(&self) -> PathBuf {
        self.gates().join("kube-proxy.lock")
    }

    /// Locked for as long as the pod's gate lives.
    pub fn presence(&self, pod: &PodId) -> PathBuf {
        self.gates().join(format!("{pod}.alive"))
    }

    pub fn report(&self, pod: &PodId) -> PathBuf {
        self.gates().join(format!("{pod}.json"))
    }

    /// The last lines that the pod's kube-proxy printed.
    pub fn output(&self, pod: &PodId) -> PathBuf {
        self.gates().join(format!("{pod}.log"))
    }

    /// What kube-proxy printed in its last runs, in any pod.
    pub fn logs(&self) -> PathBuf {
        self.gates().join("logs")
    }

    /// Asks the pod's gate to list the node's rules.
    pub fn listing_request(&self, pod: &PodId) -> PathBuf {
        self.gates().join(format!("{pod}.list"))
    }

    /// The answer, as text.
    pub fn listing(&self, pod: &PodId) -> PathBuf {
        self.gates().join(format!("{pod}.rules"))
    }

    /// The files of the pod's rehearsal, and the rules that its gate keeps for a switch.
    pub fn scratch(&self, pod: &PodId) -> PathBuf {
        self.gates().join(format!("{pod}.scratch"))
    }

    /// There while a sweep waits for connections to end.
    pub fn draining_mark(&self, pod: &PodId) -> PathBuf {
        self.gates().join(format!("{pod}.draining"))
    }

    /// Asks the pod's gate what is in the kernel besides the rules of the mode that the file names.
    pub fn leftovers_request(&self, pod: &PodId) -> PathBuf {
        self.gates().join(format!("{pod}.inspect"))
    }

    /// The answer: a JSON list of descriptions.
    pub fn leftovers(&self, pod: &PodId) -> PathBuf {
        self.gates().join(format!("{pod}.leftovers"))
    }

    /// Names the slot that runs the pod, if one does.
    pub fn slot_mark(&self, pod: &PodId) -> PathBuf {
        self.gates().join(format!("{pod}.slot"))
    }

    /// Where the dry run writes its configuration.
    pub fn dry_run(&self, pod: &PodId) -> PathBuf {
        self.gates().join(format!("{pod}.check"))
    }
}
