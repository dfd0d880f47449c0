//! Edits that come faster than switches.

use kproxy_tests::lab::{Lab, N1, sh};

async fn switches() -> u64 {
    let metrics = N1.sh("curl -sf 127.0.0.1:10289/metrics").await;
    let count = metrics.lines().find_map(|line| line.strip_prefix("kproxy_switches_total ")?.parse().ok());
    count.expect("the agent counts switches")
}

#[tokio::test]
async fn ten_edits_in_five_seconds_end_on_the_last_with_two_switches_at_most() {
    let _lab = Lab::baseline().await;
    let before = switches().await;

    let edit = |second| N1.change_script(&[&format!("kubeProxy: {{config: {{iptables: {{syncPeriod: {second}s}}}}}}")]);
    sh(&(41..=50).map(edit).collect::<Vec<_>>().join("; sleep 0.3\n")).await;

    let sight = N1.converges().await;
    assert!(N1.sh(&format!("cat {}", sight.config())).await.contains("50s"));
    let made = switches().await - before;
    assert!((1..=2).contains(&made), "{made} switches");
}
