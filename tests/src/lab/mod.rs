//! Drives the real nodes of `tests/lab`.
//!
//! A scenario starts with [`Lab::baseline`] and may leave any state behind: the next one puts it right. So after a
//! failure the lab is still as it was, to be looked at.

mod cluster;
pub mod fault;
mod node;
pub mod outage;
pub mod overrides;
mod shell;
mod sight;
pub mod traffic;
mod works;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{Mutex, MutexGuard};

pub use cluster::{families, other_image, other_version, pod_ranges, provider_image, provider_version};
pub use node::{N1, N2, N3, Node};
pub use shell::{quote, sh, try_sh};
pub use sight::{Sight, Status};

/// A name in images, which nodes resolve in any network.
pub const REGISTRY: &str = "10.77.0.1:5000";

/// Covers a reboot, or a failed trial and the way back, on an emulated node.
const PATIENCE: Duration = Duration::from_secs(240);
/// Each look at an emulated node takes processor time from what is awaited.
const PAUSE: Duration = Duration::from_secs(2);

/// Whether this run has installed its programs.
static IS_CURRENT: AtomicBool = AtomicBool::new(false);

/// One scenario's turn in the lab. If the scenario fails, this prints what the nodes have to say.
pub struct Lab {
    _turn: MutexGuard<'static, ()>,
}

impl Lab {
    /// Two nodes, adopted and `Managed`, run the provider's image under the programs in `KPROXY_PROGRAMS`. The only
    /// overrides are short rollout times.
    pub async fn baseline() -> Self {
        Self::running(&[]).await.adopted().await
    }

    /// [`Self::baseline`] on this minor version of Kubernetes, which may take a new lab.
    pub async fn baseline_on(kubernetes: &str) -> Self {
        Self::running(&[("LAB_KUBERNETES", kubernetes)]).await.adopted().await
    }

    async fn adopted(self) -> Self {
        if !is_installed().await || !IS_CURRENT.load(Ordering::Relaxed) {
            install().await;
            traffic::create_service().await;
            IS_CURRENT.store(true, Ordering::Relaxed);
        }
        overrides::clear().await;
        if sh("kubectl -n kube-system get daemonset kube-proxy -o jsonpath={.status.desiredNumberScheduled}").await
            != "0"
        {
            // Until a node that has just booted reports, its pods look as they did before.
            N1.agent_pid().await;
            N2.agent_pid().await;
            until_sh("both agents to be known", "kproxyctl adopt ALL --dry-run").await;
            progress("adopting both nodes");
            sh("kproxyctl adopt ALL").await;
        }
        for node in [N1, N2] {
            // An earlier scenario's fault may have been blamed on the baseline's own revision.
            let revision = node.planned_revision().await;
            let sight = node.until("the baseline to be wanted", |sight| sight.says(&revision)).await;
            if sight.is_rejected() || sight.status.reason.contains("halted") {
                try_sh("kproxyctl rollout retry").await;
            }
            node.reaches_plan().await;
        }
        progress("at the baseline");
        self
    }

    /// Two nodes run the provider's DaemonSet, and nothing of kproxy is there.
    pub async fn without_kproxy() -> Self {
        let lab = Self::running(&[]).await;
        IS_CURRENT.store(false, Ordering::Relaxed);
        if is_installed().await {
            until_sh("kproxy to be uninstalled", "kproxyctl uninstall").await;
        }
        sh("kubectl wait --for delete namespace/kproxy-system --timeout 4m").await;
        traffic::create_service().await;
        lab
    }

    async fn running(settings: &[(&str, &str)]) -> Self {
        static TURN: Mutex<()> = Mutex::const_new(());
        let lab = Self { _turn: TURN.lock().await };
        if shell::lab("is-up", settings).await.code != Some(0) {
            progress("starting the lab");
            eprint!("{}", shell::lab("up", settings).await.success());
        }
        sh("lab start api").await;
        N1.power_on().await;
        N2.power_on().await;
        fault::mend().await;
        lab
    }
}

async fn is_installed() -> bool {
    try_sh("kubectl -n kproxy-system get daemonset kproxy-agent").await.code == Some(0)
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            shell::show("kubectl get pods --all-namespaces -o wide --request-timeout 10s");
            N1.show();
            N2.show();
        }
    }
}

/// Installs or upgrades the chart. No agent is replaced if the programs are unchanged.
pub async fn install() {
    let programs = std::env::var("KPROXY_PROGRAMS").expect("KPROXY_PROGRAMS names the static programs; use `make e2e`");
    progress("installing kproxy");
    sh(&format!("install-kproxy {}", quote(&programs))).await;
}

/// Asks `probe` until it succeeds, at a pace that an emulated node can bear.
pub async fn until<T>(what: &str, mut probe: impl AsyncFnMut() -> Result<T>) -> T {
    progress(&format!("waiting for {what}"));
    crate::wait::within(PATIENCE, what, async || {
        let outcome = probe().await;
        if outcome.is_err() {
            tokio::time::sleep(PAUSE).await;
        }
        outcome
    })
    .await
}

/// Runs `script` in the lab's network until it succeeds, and returns its output.
pub async fn until_sh(what: &str, script: &str) -> String {
    until(what, async || shell::output(try_sh(script).await)).await
}

/// A number that no earlier call, in this run or another, has given.
pub fn unique() -> i128 {
    jiff::Timestamp::now().as_nanosecond()
}

fn progress(message: &str) {
    eprintln!("  {} {message}", jiff::Timestamp::now().strftime("%T"));
}
