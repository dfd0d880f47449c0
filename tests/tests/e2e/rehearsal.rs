//! A revision runs to its first sync in a network namespace of its own before the old kube-proxy is stopped.

use kproxy_tests::lab::{Lab, N1, N2, REGISTRY, overrides, provider_version, try_sh};

/// The rehearsal's kube-proxy. The brackets keep the pattern from matching the shell that looks for it.
const REHEARSAL: &str = "pgrep --oldest --full '^/usr/local/bin/kube-proxy .*[.]scratch/'";

#[tokio::test]
async fn core_one_that_crashes_halts_the_rollout_and_stops_no_kube_proxy() {
    let _lab = Lab::baseline().await;
    let before = [(N1, N1.now().await), (N2, N2.now().await)];

    overrides::set(&[overrides::CRASHES, &overrides::novelty()]).await;
    let rollout = try_sh("kproxyctl rollout status -o json").await;
    assert!(rollout.code == Some(1) && rollout.stdout.contains("halted"), "{rollout:?}");

    let mut rehearsed = 0;
    for (node, before) in &before {
        if node.works_as(before).await.is_rejected() {
            rehearsed += 1;
            assert!(node.history().await.contains("cannot assign requested address"));
            let status = node.ctl("status").await.stdout;
            assert!(status.contains("in its rehearsal") && status.contains("last lines:"), "{status}");
        }
    }
    assert_eq!(rehearsed, 1);
}

#[tokio::test]
async fn one_that_never_syncs_or_cannot_write_is_rejected_while_the_old_one_serves() {
    let _lab = Lab::baseline().await;
    let before = N1.now().await;
    let broken = |suffix| overrides::image(&format!("{REGISTRY}/kube-proxy:{}-{suffix}", provider_version()));

    for (documents, cause) in [
        ([&broken("no-ipv4"), ""], "failed to write"),
        ([&broken("no-ipset-entries"), &overrides::mode("ipvs")], "failed to write"),
        ([overrides::NEVER_SYNCS, ""], "did not sync"),
    ] {
        N1.change(&documents).await;
        let rejected = N1.rejects_plan().await;
        assert!(rejected.says("in its rehearsal") && rejected.says(cause), "{rejected:#?}");
        N1.works_as(&before).await;
    }
    assert_eq!(N1.sh("ip -o link | grep -c kube-ipvs0; ipset list -n").await, "0");
}

#[tokio::test]
async fn it_is_the_first_to_be_killed_and_the_trial_then_decides() {
    let _lab = Lab::baseline().await;

    N1.change(&[]).await;
    let kill = format!("until pid=$({REHEARSAL}); do sleep 0.5; done; cat /proc/$pid/oom_score_adj; kill -KILL $pid");
    assert_eq!(N1.sh(&kill).await, "1000");
    let after = N1.converges().await;
    assert!(after.says("rehearsal was skipped: kube-proxy was killed"), "{after:#?}");
}

#[tokio::test]
async fn one_that_gets_no_processor_time_rejects_nothing_and_ends_with_its_pod() {
    let _lab = Lab::baseline().await;
    let freeze = format!("until pid=$({REHEARSAL}); do sleep 0.5; done; kill -STOP $pid");

    N1.change(&[]).await;
    N1.sh(&freeze).await;
    overrides::clear().await;
    N1.until_sh("the rehearsal to end", &format!("! {REHEARSAL}")).await;

    overrides::set(&["priority: 1\nrollout: {trialTimeout: 30s}", &N1.only(&overrides::novelty())]).await;
    N1.sh(&freeze).await;
    assert!(N1.converges().await.says("too busy"));
}

#[tokio::test]
async fn with_no_memory_to_spare_it_is_skipped() {
    let _lab = Lab::baseline().await;
    let fill = "mkdir -p /tmp/full; mount -t tmpfs -o size=2g tmpfs /tmp/full; \
        fallocate -l $(awk '/MemAvailable/ { print $2 - 260 * 1024 }' /proc/meminfo)K /tmp/full/file";
    N1.inject(fill, "umount /tmp/full").await;

    N1.change(&[]).await;
    let after = N1.converges().await;
    assert!(after.says("rehearsal was skipped") && after.says("memory"), "{after:#?}");
}
