//! Changes to the lab that must be undone. Each remedy is noted in the lab's own folder before its fault is injected,
//! so that the next run finds it even if this one is killed.

use super::{Node, quote, sh, unique, until_sh};

/// The name of its process, in a script on a node.
pub const KUBELET: &str = "${KUBELET##*/}";
const REMEDIES: &str = "\"${KUBECONFIG%/*}/remedies\"";

/// Notes a one-line script for [`mend`]. It must do no harm if the fault is already gone.
pub async fn undo_with(remedy: &str) {
    sh(&format!("echo {} >>{REMEDIES}", quote(remedy))).await;
}

pub async fn inject(fault: &str, remedy: &str) {
    undo_with(remedy).await;
    sh(fault).await;
}

/// Runs the remedies, newest first.
pub async fn mend() {
    sh(&format!("touch {REMEDIES}; bash <(tac {REMEDIES}) || true; rm {REMEDIES}")).await;
}

/// Stands for a webhook that is down: bad documents reach the nodes.
pub async fn suspend_admission() {
    let select = |selector: &str| {
        let patch = format!(r#"[{{"op": "replace", "path": "/webhooks/0/objectSelector", "value": {selector}}}]"#);
        format!("kubectl patch validatingwebhookconfiguration kproxy-admission --type json -p {}", quote(&patch))
    };
    inject(&select(r#"{"matchLabels": {"lab/selects": "nothing"}}"#), &select("{}")).await;
    let typo =
        "kubectl -n kproxy-system patch configmap kproxy-overrides --dry-run=server -p '{\"data\": {\"a\": \"b: c\"}}'";
    until_sh("the API server to skip the webhook", typo).await;
}

/// Kills the API server. The baseline starts it again.
pub async fn stop_api_server() {
    sh("lab stop api").await;
}

pub async fn start_api_server() {
    sh("lab start api").await;
}

impl Node {
    /// [`inject`], with both scripts run on this node.
    pub async fn inject(self, fault: &str, remedy: &str) {
        inject(&self.command(fault), &self.command(remedy)).await;
    }

    /// Leaves `command` running on this node until [`mend`], and returns a script for this node that ends it sooner.
    pub async fn spawn(self, command: &str) -> String {
        // A reboot empties this folder, so the id is never that of another boot's process.
        let file = format!("/dev/shm/spawned-{}", unique());
        let end = format!("[ ! -e {file} ] || kill -KILL -- -$(cat {file}); rm -f {file}");
        self.inject(&format!("setsid {command} </dev/null >/dev/null 2>&1 & echo $! >{file}"), &end).await;
        end
    }

    /// Kills the agent with no chance to tidy up, and keeps its DaemonSet off this node.
    pub async fn banish_agent(self) {
        let agent = self.agent_pid().await;
        undo_with(&format!("kubectl label node {self} lab/no-agent-")).await;
        self.sh(&format!("kill -STOP {agent}")).await;
        sh(&format!("kubectl label node {self} lab/no-agent=true")).await;
        self.sh(&format!("kill -KILL {agent}")).await;
        let pods = format!("kubectl -n kproxy-system get pods --field-selector spec.nodeName={self} -o name");
        until_sh("the agent's pod to go", &format!("pods=$({pods}); [[ $pods != *kproxy-agent* ]]")).await;
    }

    pub async fn agent_pid(self) -> String {
        self.until_sh("an agent", "pgrep --newest --full '^/usr/local/bin/kproxy-agent --'").await
    }

    /// Restarts the kubelet with these further flags, which it has until [`mend`].
    pub async fn add_kubelet_flags(self, flags: &str) {
        let file = "/var/lib/lab/kubelet-flags";
        self.inject(&format!("echo {} >{file}", quote(flags)), &format!("rm {file} && kill $(pidof {KUBELET})")).await;
        self.restart_daemon("kubelet").await;
    }

    /// Kills `kubelet` or `containerd`, and waits for the node's init to start it again.
    pub async fn restart_daemon(self, daemon: &str) {
        let name = if daemon == "kubelet" { KUBELET } else { daemon };
        let old = self.sh(&format!("pid=$(pidof {name}); kill -KILL $pid; echo $pid")).await;
        self.until_sh(&format!("a new {daemon}"), &format!("pid=$(pidof {name}) && [ \"$pid\" != {old} ]")).await;
    }
}
