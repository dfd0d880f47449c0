//! A node of the lab: commands on it, and waiting for what it runs.

use std::fmt;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::shell::{self, quote, sh, try_sh};
use super::sight::{LOOK, Sight};
use super::{PAUSE, families, until, until_sh};
use crate::program::Ended;

const AGENT_LOG: &str = "/var/log/pods/kproxy-system_kproxy-agent-*/agent/*.log";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node(u8);

/// Where changes and faults go when one node is enough.
pub const N1: Node = Node(1);
/// The bystander, which also hosts the webhook.
pub const N2: Node = Node(2);
/// Not there until a scenario joins it.
pub const N3: Node = Node(3);

impl fmt::Display for Node {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "n{}", self.0)
    }
}

impl Node {
    /// One for each of the lab's IP families.
    pub fn addresses(self) -> Vec<IpAddr> {
        families().iter().map(|family| format!("{}{}", family.lab, self.0).parse().expect("an address")).collect()
    }

    pub async fn has_static_pod_folder(self) -> bool {
        !self.sh("echo $MANIFESTS").await.is_empty()
    }

    /// A command for the lab's network that runs `script` on this node. The script finds `kproxyctl` on PATH, and the
    /// node's paths in `$MANIFESTS`, `$KUBELET`, `$KUBELET_CONFIG`, `$KUBELET_KUBECONFIG` and `$CRI_SOCKET`.
    pub fn command(self, script: &str) -> String {
        format!("lab on {self} {}", quote(script))
    }

    /// The output of a script that must succeed on this node.
    pub async fn sh(self, script: &str) -> String {
        sh(&self.command(script)).await
    }

    /// Runs `script` on this node until it succeeds.
    pub async fn until_sh(self, what: &str, script: &str) -> String {
        until_sh(&format!("{what} on {self}"), &self.command(script)).await
    }

    /// Runs the host's copy of kproxyctl.
    pub async fn ctl(self, arguments: &str) -> Ended {
        try_sh(&self.command(&format!("kproxyctl {arguments}"))).await
    }

    pub async fn history(self) -> String {
        self.ctl("history -o json").await.success()
    }

    pub async fn agent_log(self) -> String {
        self.sh(&format!("cat {AGENT_LOG}")).await
    }

    /// The agent's pod, as `pod/NAME`.
    pub async fn agent_pod(self) -> String {
        let selectors = format!("-l app.kubernetes.io/name=kproxy-agent --field-selector spec.nodeName={self}");
        sh(&format!("kubectl -n kproxy-system get pods {selectors} -o name")).await
    }

    /// How many of the iptables rules for the primary IP family lead to a Service.
    pub async fn iptables_service_rules(self) -> usize {
        self.sh(&format!("{}-save -t nat", families()[0].iptables)).await.matches("-j KUBE-SVC-").count()
    }

    /// The release that the running kube-proxy says it is, such as `v1.34.0`.
    pub async fn proxy_version(self) -> String {
        let metrics = self.sh("curl -sf localhost:10249/metrics").await;
        let build = metrics.lines().find(|line| line.starts_with("kubernetes_build_info")).expect("build information");
        let (_, version) = build.split_once("git_version=\"").expect("a version");
        version.split(['"', '-', '+']).next().unwrap_or_default().to_owned()
    }

    pub async fn signal(self, signal: &str, sight: &Sight) {
        self.sh(&format!("kill -{signal} {}", sight.pid().expect("one kube-proxy"))).await;
    }

    pub async fn cut_power(self) {
        sh(&format!("lab stop {self}")).await;
    }

    pub async fn power_on(self) {
        let start = format!("lab start {self}; lab on {self} true");
        if try_sh(&start).await.code != Some(0) {
            until_sh(&format!("{self} to boot"), &start).await;
        }
    }

    pub async fn reboot(self) {
        self.sh("sync").await;
        self.cut_power().await;
        self.power_on().await;
    }

    pub async fn see(self) -> Result<Sight> {
        Sight::parse(&shell::output(try_sh(&self.command(LOOK)).await)?)
    }

    pub async fn now(self) -> Sight {
        self.see().await.expect("the node answers")
    }

    /// The first sight that `holds`.
    pub async fn until(self, what: &str, holds: impl Fn(&Sight) -> bool) -> Sight {
        until(&format!("{what} on {self}"), async || {
            let sight = self.see().await?;
            ensure!(holds(&sight), "{sight:#?}");
            Ok(sight)
        })
        .await
    }

    pub async fn until_mode(self, mode: &str) -> Sight {
        self.until(&format!("mode {mode}"), |sight| sight.status.mode == mode).await
    }

    /// Watches for something that must not happen, for longer than the agent would need to do it.
    pub async fn keeps(self, what: &str, seconds: u64, holds: impl Fn(&Sight) -> bool) {
        let end = Instant::now() + Duration::from_secs(seconds);
        while Instant::now() < end {
            tokio::time::sleep(PAUSE).await;
            let sight = self.now().await;
            assert!(holds(&sight), "{self} did not keep {what}: {sight:#?}");
        }
    }

    /// The revision that `kproxyctl plan` gives for this node.
    pub async fn planned_revision(self) -> String {
        until(&format!("the plan for {self}"), async || {
            let ended = try_sh("kproxyctl plan -o json").await;
            let plan: Value = serde_json::from_str(&ended.stdout).context(ended.stderr)?;
            let mine = plan["nodes"].as_array().into_iter().flatten().find(|node| node["node"] == self.to_string());
            Ok(mine.and_then(|node| node["revision"].as_str()).context("it has no revision")?.to_owned())
        })
        .await
    }

    /// Waits until the planned revision runs, confirmed and with no other pod left.
    pub async fn reaches_plan(self) -> Sight {
        let revision = self.planned_revision().await;
        self.until(&format!("revision {revision}"), |sight| {
            let status = &sight.status;
            status.mode == "Managed"
                && status.healthy
                && status.revision == revision
                && sight.runs(&revision)
                && sight.manifests.len() == 1
        })
        .await
    }

    /// Waits until the planned revision is rejected and its pod is gone.
    pub async fn rejects_plan(self) -> Sight {
        let revision = self.planned_revision().await;
        self.until(&format!("the rejection of {revision}"), |sight| {
            sight.is_rejected() && sight.says(&revision) && sight.manifests.iter().all(|name| !name.contains(&revision))
        })
        .await
    }

    pub(super) fn show(self) {
        eprintln!("===== {self}");
        let logs = format!("tail -n 30 {AGENT_LOG}; tail -n 8 /run/kproxy/gates/*.{{json,log}} /var/log/kubelet.log");
        shell::show(&self.command(&format!("{LOOK}; {logs}")));
    }
}
