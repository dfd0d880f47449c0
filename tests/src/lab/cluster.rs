//! What differs from one lab to the next: the version of Kubernetes, and the IP families.

use std::sync::LazyLock;

use super::shell::setting;

/// The addresses of one IP family.
#[derive(Clone, Copy, Debug)]
pub struct Family {
    /// As Kubernetes writes it.
    pub name: &'static str,
    /// The lab's own. A node's is this followed by its number.
    pub lab: &'static str,
    pub pods: &'static str,
    /// Of the Service that is always there.
    pub cluster_ip: &'static str,
    pub iptables: &'static str,
}

const IPV4: Family =
    Family { name: "IPv4", lab: "10.77.0.1", pods: "10.244.0.0/16", cluster_ip: "10.96.0.80", iptables: "iptables" };
const IPV6: Family =
    Family { name: "IPv6", lab: "fd00:77::1", pods: "fd00:244::/48", cluster_ip: "fd00:96::80", iptables: "ip6tables" };

/// The primary one comes first.
pub fn families() -> &'static [Family] {
    static FAMILIES: LazyLock<Vec<Family>> =
        LazyLock::new(|| setting("FAMILIES").split(' ').map(|digit| if digit == "4" { IPV4 } else { IPV6 }).collect());
    &FAMILIES
}

/// As kube-proxy's configuration has them.
pub fn pod_ranges() -> String {
    setting("PODS")
}

/// Of the cluster, and of kubeadm's kube-proxy, such as `v1.34.3`.
pub fn provider_version() -> String {
    format!("v{}", setting("K8S"))
}

/// An older release in the lab's registry.
pub fn other_version() -> String {
    format!("v{}", setting("OTHER"))
}

/// What kubeadm's DaemonSet runs.
pub fn provider_image() -> String {
    format!("registry.k8s.io/kube-proxy:{}", provider_version())
}

pub fn other_image() -> String {
    format!("registry.k8s.io/kube-proxy:{}", other_version())
}
