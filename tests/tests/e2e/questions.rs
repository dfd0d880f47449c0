//! `logs`, `debug`, `bundle` and `images`, from a workstation and in the agent's pod.

use kproxy_tests::lab::{Lab, N1, fault, overrides, quote, sh, try_sh};

const COMMAND: &str = "ps -ww -C kube-proxy -o args=";

#[tokio::test]
async fn a_crash_and_a_rejected_trial_are_in_the_logs_and_the_bundle() {
    let _lab = Lab::baseline().await;
    let in_pod = format!("kubectl -n kproxy-system exec {} -- kproxyctl", N1.agent_pod().await);
    let bad =
        try_sh(&format!("kproxyctl debug --node {N1} --for 5m - <<<{}", quote(overrides::CRASHES_ON_TRIAL))).await;
    assert!(bad.code == Some(1) && bad.stderr.contains("rejected"), "{bad:?}");
    let rejected = sh(&format!("{in_pod} logs --previous")).await;
    assert!(rejected.contains("address already in use") && rejected.contains("exited with status"), "{rejected}");

    N1.signal("KILL", &N1.works().await).await;
    N1.works().await;
    assert!(sh(&format!("kproxyctl logs --node {N1} --previous")).await.ends_with("was ended by SIGKILL"));
    assert!(sh(&format!("kproxyctl logs --node {N1}")).await.contains("Caches are synced"));

    let token = N1.sh("cat /var/lib/kproxy/credentials/token").await;
    for command in ["kproxyctl", &in_pod] {
        let bundle = sh(&format!("{command} bundle --file - | tar -xzO")).await;
        let holds = ["-A KUBE-SERVICES", "address already in use", "DebugEnded"].map(|words| bundle.contains(words));
        assert!(holds == [true; 3] && !bundle.contains(&token), "{holds:?}");
        // No --check: only the nodes' runtime has a mirror for the provider's registry.
        let images = sh(&format!("{command} images")).await;
        assert!(images.lines().count() == 2 && images.contains(&N1.now().await.status.image), "{images}");
    }
}

#[tokio::test]
async fn a_debug_override_ends_with_the_api_server_away() {
    let _lab = Lab::baseline().await;
    let before = N1.now().await;
    sh(&format!("kproxyctl debug --node {N1} --for 10m --v 4")).await;
    assert!(N1.sh(COMMAND).await.contains("--v=4"));
    assert!(sh("kproxyctl nodes").await.contains("debugging until"));

    N1.ctl("debug --for 20s --v 4").await.success();
    fault::stop_api_server().await;
    N1.until("the pod from before", |sight| sight.pod() == before.pod()).await;
    assert!(N1.iptables_service_rules().await > 0);
    fault::start_api_server().await;
    assert_eq!(N1.works().await.pod(), before.pod());
}

#[tokio::test]
async fn a_debug_override_survives_a_reboot() {
    let _lab = Lab::baseline().await;
    let before = N1.now().await;
    N1.ctl("debug --for 10m --v 4").await.success();
    N1.reboot().await;
    N1.until("the override", |sight| sight.status.healthy && sight.says("debugging until") && !sight.says("AgentAway"))
        .await;
    assert!(N1.sh(COMMAND).await.contains("--v=4"));
    N1.ctl("debug --end").await.success();
    assert_eq!(N1.works().await.pod(), before.pod());
}
