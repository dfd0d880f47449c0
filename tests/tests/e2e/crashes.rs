//! A kube-proxy that dies or hangs.

use kproxy_tests::lab::{Lab, N1};

/// Kills kube-proxy, and prints after how many whole seconds the next one exists. It runs on the node, as a look
/// from outside takes longer than the gap.
const KILL: &str = "old=$(pgrep --oldest --exact kube-proxy); gate=$(ps -o ppid= -p $old); SECONDS=0; kill -KILL $old; \
    until pgrep --parent $gate --exact kube-proxy | grep -vqx $old || ((SECONDS > 60)); do sleep 0.2; done; echo $SECONDS";

#[tokio::test]
async fn five_kills_in_a_row_bring_no_growing_delay() {
    let _lab = Lab::baseline().await;
    let before = N1.now().await;

    for kill in 1..=5 {
        // The kubelet would wait 10 s after the second, and 80 s after the fifth.
        let gap: u32 = N1.sh(KILL).await.parse().unwrap();
        assert!(gap < 10, "kube-proxy came back {gap} s after kill {kill}");
    }
    let after = N1.works().await;
    assert_eq!(after.pod(), before.pod());
    assert_ne!(after.pid(), before.pid());
}

#[tokio::test]
async fn a_frozen_kube_proxy_is_restarted() {
    let _lab = Lab::baseline().await;
    let before = N1.now().await;

    let pid = before.pid().unwrap();
    N1.inject(&format!("kill -STOP {pid}"), &format!("kill -CONT {pid}")).await;
    N1.until("an unhealthy status", |sight| !sight.status.healthy).await;
    N1.until("a new kube-proxy", |sight| sight.pid().is_some_and(|new| new != pid)).await;
    N1.works().await;
}
