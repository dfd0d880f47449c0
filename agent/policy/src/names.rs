//! The names of kproxy's objects, labels and annotations in a cluster.

pub const NAMESPACE: &str = "kproxy-system";
pub const AGENT_DAEMON_SET: &str = "kproxy-agent";
/// The ConfigMap of override documents, in [`NAMESPACE`].
pub const OVERRIDES: &str = "kproxy-overrides";
/// The key of [`OVERRIDES`] in which `kproxyctl` keeps its own edits.
pub const CTL_KEY: &str = "kproxyctl";
/// The ConfigMap in [`NAMESPACE`] that holds a deleted provider's objects.
pub const RETIRED_PROVIDER: &str = "kproxy-provider";
/// The key of [`RETIRED_PROVIDER`]: a v1 List of DaemonSets and their ConfigMaps.
pub const RETIRED_PROVIDER_KEY: &str = "objects.json";
/// The label on the ConfigMaps that hold earlier states of [`OVERRIDES`].
pub const HISTORY_LABEL: &str = "kproxy/history";
pub const MANAGED_LABEL: &str = "kproxy/managed";
pub const UNMANAGED_ANNOTATION: &str = "kproxy/unmanaged";
pub const PREPARE_ANNOTATION: &str = "kproxy/prepare";
/// On a Node that `release` gave back, which its agent must not adopt again.
pub const RELEASED_ANNOTATION: &str = "kproxy/released";
/// On a provider's DaemonSet after `adopt ALL`: a node that joins is adopted by its agent.
pub const ADOPT_NEW_NODES_ANNOTATION: &str = "kproxy/adopt-new-nodes";
/// The Node's condition that shows the status's `healthy`.
pub const READY_CONDITION: &str = "KubeProxyReady";
/// A kubelet may register its Node with this taint, which is lifted once Services work there.
pub const NOT_READY_TAINT: &str = "kproxy/not-ready";
/// With the value [`SLOTS`], it brings the Node a pod of [`SLOTS_DAEMON_SET`].
pub const LAUNCHER_LABEL: &str = "kproxy/launcher";
pub const SLOTS: &str = "slots";
pub const SLOTS_DAEMON_SET: &str = "kproxy-slots";
/// With a slot's name after it, the annotation on that pod which tells the slot its image.
pub const SLOT_ANNOTATION: &str = "kproxy/slot-";
/// kube-proxy's ServiceAccount, in [`NAMESPACE`].
pub const PROXY_SERVICE_ACCOUNT: &str = "kube-proxy";
/// The `apiVersion` of an override document.
pub const API_VERSION: &str = "kproxy/v1";
/// The container in our pod.
pub const CONTAINER: &str = "kube-proxy";
/// Where providers keep kube-proxy, and where our pod goes.
pub const KUBE_SYSTEM: &str = "kube-system";
/// Every namespace whose DaemonSets can matter.
pub const PROVIDER_NAMESPACES: [&str; 2] = [KUBE_SYSTEM, "openshift-kube-proxy"];
/// The label on our pods that holds the revision.
pub const REVISION_LABEL: &str = "kproxy/revision";
/// Every object of ours has this label, with the value `kproxy`.
pub const PART_OF_LABEL: &str = "app.kubernetes.io/part-of";
