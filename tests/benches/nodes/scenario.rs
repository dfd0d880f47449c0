//! Each change, as an operator makes it with kproxy and with a DaemonSet.

use clap::ValueEnum;
use kproxy_tests::lab::{
    N1, N2, Node, REGISTRY, fault, other_image, other_version, overrides, provider_image, provider_version, quote, sh,
    traffic, unique,
};
use serde_json::json;

const KUBECTL: &str = "kubectl -n kube-system";
/// What a rolling update does to one node. `adopt` has set the DaemonSet to `OnDelete`.
pub const REPLACE_POD: &str =
    "kubectl -n kube-system delete pod -l k8s-app=kube-proxy --field-selector spec.nodeName=n2";
const STAND_DOWN: &str = "kubectl annotate node n1 --overwrite kproxy/unmanaged=true";
const RESUME: &str = "kubectl annotate node n1 kproxy/unmanaged-";
const MISSING_IMAGE: &str = "registry.k8s.io/kube-proxy:v1.34.99";

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Scenario {
    /// Nothing happens
    Idle,
    /// kube-proxy is stopped and started by hand in a running container, on the DaemonSet's node
    Floor,
    Restart,
    Config,
    PulledImage,
    UnpulledImage,
    ThirdCrash,
    BadImage,
    Crashes,
    NeverSyncs,
    CannotWrite,
    #[value(name = "restart-2000-services")]
    ManyServices,
    /// Each change of proxy mode, measured by what it does to traffic
    Modes,
    #[value(name = "modes-2000-services")]
    ModesWithManyServices,
    /// From a node's registration until a Service works there
    NewNode,
    /// How long kproxyctl takes from a workstation
    Commands,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Kproxy,
    DaemonSet,
}

impl Side {
    pub fn node(self) -> Node {
        match self {
            Self::Kproxy => N1,
            Self::DaemonSet => N2,
        }
    }
}

pub async fn set_up_sides() {
    fault::undo_with(RESUME).await;
    fault::undo_with(&set_image(&provider_image())).await;
    sh("kproxyctl release n2").await;
    N2.works().await;
}

impl Scenario {
    /// Whether kproxy's command lasts from an edit until its revision is proven.
    pub fn is_an_edit(self) -> bool {
        matches!(self, Self::Config | Self::PulledImage | Self::UnpulledImage)
    }

    /// How many seconds the rules get to catch up after the command.
    pub fn patience(self) -> u32 {
        if self == Self::BadImage { 20 } else { 240 }
    }

    fn is_a_bad_revision(self) -> bool {
        matches!(self, Self::BadImage | Self::Crashes | Self::NeverSyncs | Self::CannotWrite)
    }

    fn changes_the_daemon_set(self, side: Side) -> bool {
        side == Side::DaemonSet
            && matches!(self, Self::Floor | Self::PulledImage | Self::UnpulledImage | Self::BadImage)
    }

    pub async fn set_up(self) {
        match self {
            // They leave the overrides empty, which should be what runs.
            _ if self.is_a_bad_revision() => self.recover(Side::Kproxy).await,
            Self::PulledImage => {
                for node in [N1, N2] {
                    node.sh(&format!(
                        "ctr -a $CRI_SOCKET -n k8s.io images pull --hosts-dir /etc/containerd/certs.d {}",
                        other_image()
                    ))
                    .await;
                }
            }
            Self::ManyServices | Self::ModesWithManyServices => {
                fault::inject("kubectl create namespace many", "kubectl delete namespace many --ignore-not-found")
                    .await;
                let spec = json!({"ports": [{"port": 80}]});
                let objects: Vec<_> =
                    (0..2000).flat_map(|n| traffic::service("many", &format!("s{n}"), &spec)).collect();
                traffic::apply(&objects).await;
                traffic::is_followed_by(N1).await;
                traffic::is_followed_by(N2).await;
            }
            _ => {}
        }
    }

    pub async fn tear_down(self) {
        if matches!(self, Self::ManyServices | Self::ModesWithManyServices) {
            sh("kubectl delete namespace many").await;
        }
    }

    /// Does what is not to be measured, and returns the command that is.
    pub async fn prepare(self, side: Side) -> Option<String> {
        if self.changes_the_daemon_set(side) {
            // Or n1 would follow the DaemonSet's changes, and compete for the processor.
            sh(STAND_DOWN).await;
        }
        let node = side.node();
        let kill = |signal| node.command(&format!("kill -{signal} $(pgrep --oldest --exact kube-proxy)"));
        let edit = |document: &str| format!("{}\nkproxyctl rollout status", N1.change_script(&[document]));
        let bad_edit = |document: &str| {
            let documents = [&N1.only(document), &N1.only(&overrides::novelty()), overrides::SHORT_TRIAL];
            format!("{}\nif kproxyctl rollout status; then exit 1; fi", overrides::script(&documents))
        };
        let image = |reference: &str| match side {
            Side::Kproxy => edit(&overrides::image(reference)),
            Side::DaemonSet => format!("{}; {REPLACE_POD}", set_image(reference)),
        };
        Some(match (self, side) {
            (Self::Idle, _) => "sleep 10".into(),
            (Self::Floor, Side::Kproxy)
            | (Self::Modes | Self::ModesWithManyServices | Self::NewNode | Self::Commands, _) => {
                return None;
            }
            // As with a missing image, its node would stay down.
            (Self::Crashes | Self::NeverSyncs | Self::CannotWrite, Side::DaemonSet) => return None,
            (Self::Floor, Side::DaemonSet) => {
                sh(&format!("{}; {REPLACE_POD}", run_in_a_loop())).await;
                traffic::is_followed_by(node).await;
                kill("TERM")
            }
            (Self::Restart | Self::ManyServices, Side::Kproxy) => "kproxyctl restart --node n1".into(),
            // A DaemonSet takes a new configuration by a restart.
            (Self::Restart | Self::ManyServices | Self::Config, Side::DaemonSet) => REPLACE_POD.into(),
            (Self::Config, Side::Kproxy) => {
                edit(&format!("kubeProxy: {{config: {{configSyncPeriod: {}s}}}}", 901 + unique() % 997))
            }
            (Self::PulledImage, _) => {
                image(&if node.proxy_version().await == other_version() { provider_image() } else { other_image() })
            }
            (Self::UnpulledImage, _) => image(&push_unseen_image().await),
            (Self::ThirdCrash, _) => {
                // A new pod has no record of crashes.
                sh(&if side == Side::Kproxy { edit("") } else { REPLACE_POD.into() }).await;
                for _ in 0..2 {
                    traffic::is_followed_by(node).await;
                    sh(&kill("KILL")).await;
                }
                traffic::is_followed_by(node).await;
                kill("KILL")
            }
            (Self::BadImage, Side::Kproxy) => bad_edit(&overrides::image(MISSING_IMAGE)),
            (Self::BadImage, Side::DaemonSet) => image(MISSING_IMAGE),
            (Self::Crashes, Side::Kproxy) => bad_edit(overrides::CRASHES),
            (Self::NeverSyncs, Side::Kproxy) => bad_edit(overrides::NEVER_SYNCS),
            (Self::CannotWrite, Side::Kproxy) => {
                bad_edit(&overrides::image(&format!("{REGISTRY}/kube-proxy:{}-no-ipv4", provider_version())))
            }
        })
    }

    /// Leaves both nodes at rest for the next measurement.
    pub async fn recover(self, side: Side) {
        match (self, side) {
            (Self::Floor | Self::BadImage, Side::DaemonSet) => {
                sh(&format!("{KUBECTL} rollout undo daemonset/kube-proxy; {REPLACE_POD}")).await;
            }
            // With `OnDelete` the pod stays, and n1 finds the provider as it knew it.
            (Self::PulledImage | Self::UnpulledImage, Side::DaemonSet) => drop(sh(&set_image(&provider_image())).await),
            (_, Side::Kproxy) if self.is_a_bad_revision() => overrides::clear().await,
            _ => {}
        }
        if self.changes_the_daemon_set(side) {
            sh(RESUME).await;
        }
        N1.reaches_plan().await;
    }
}

fn set_image(image: &str) -> String {
    format!("{KUBECTL} set image daemonset/kube-proxy kube-proxy={image}")
}

fn patch(container: &serde_json::Value, volumes: &[serde_json::Value]) -> String {
    let mut container = container.clone();
    container["name"] = "kube-proxy".into();
    let patch = json!({"spec": {"template": {"spec": {"containers": [container], "volumes": volumes}}}});
    format!("{KUBECTL} patch daemonset kube-proxy -p {}", quote(&patch.to_string()))
}

/// Has the node's busybox start kube-proxy again as soon as it exits, in the same container.
fn run_in_a_loop() -> String {
    let script =
        "while :; do /usr/local/bin/kube-proxy --config=/var/lib/kube-proxy/config.conf --hostname-override=n2; done";
    let container = json!({
        "command": ["/busybox", "sh", "-c", script],
        "volumeMounts": [{"name": "busybox", "mountPath": "/busybox"}],
    });
    patch(&container, &[json!({"name": "busybox", "hostPath": {"path": "/bin/busybox"}})])
}

/// The provider's image with one more file in its only layer, so that no node has any of it.
async fn push_unseen_image() -> String {
    let image = format!("{REGISTRY}/kube-proxy:v1.34.3-{}", unique());
    sh(&format!(
        "root=$(mktemp -d); crane export {REGISTRY}/kube-proxy:v1.34.3 - | tar -C \"$root\" -x
        echo {image} >\"$root/name\"; lab push \"$root\" {image}; rm -rf \"$root\""
    ))
    .await;
    image
}
