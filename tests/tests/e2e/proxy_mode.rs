//! Changing between iptables and nftables.

use kproxy_tests::lab::{Lab, N1, overrides, traffic};

const NFTABLES: &str = "kubeProxy: {config: {mode: nftables}}";
/// A change of mode gets a quarter of this. An emulated node takes 20 s over it, and longer on a busy machine.
const PATIENT: &str = "priority: 1\nrollout: {trialTimeout: 8m}";

#[tokio::test]
async fn nftables_carries_traffic_and_leaves_no_iptables_rules() {
    let _lab = Lab::baseline().await;

    overrides::set(&[PATIENT, &N1.only(NFTABLES)]).await;
    N1.converges().await;
    assert_eq!(N1.iptables_service_rules().await, 0);
    assert!(N1.sh("nft list table ip kube-proxy").await.contains("default/steady"));

    overrides::set(&[PATIENT, &N1.only("kubeProxy: {config: {mode: iptables}}")]).await;
    N1.converges().await;
    assert_ne!(N1.iptables_service_rules().await, 0);
    assert!(!N1.sh("nft list tables").await.contains("kube-proxy"));
}

#[tokio::test]
async fn a_change_of_mode_that_never_syncs_is_taken_back() {
    let _lab = Lab::baseline().await;
    let before = N1.now().await;

    N1.change(&[NFTABLES, overrides::NEVER_SYNCS]).await;
    N1.rejects_plan().await;
    assert_eq!(N1.works().await.pod(), before.pod());
    assert!(traffic::flows_through(N1).await);
    assert_ne!(N1.iptables_service_rules().await, 0);
}
