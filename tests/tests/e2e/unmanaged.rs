//! The three ways to make the agent stand down.

use kproxy_tests::lab::{Lab, N1, families, fault, other_image, other_version, overrides, provider_version, sh};

#[tokio::test]
async fn core_an_entry_stops_updates_and_repairs_until_it_is_removed() {
    let _lab = Lab::baseline().await;
    let before = N1.now().await;

    let entry = "overrides: [{apiVersion: v1, kind: Node, name: n1, unmanaged: true}]";
    overrides::set(&[entry, &N1.only(&overrides::image(&other_image()))]).await;
    N1.until("the change to be seen", |sight| {
        sight.status.mode == "Unmanaged" && sight.status.desired_image == other_image()
    })
    .await;
    N1.keeps("its pod", 6, |sight| sight.proxies == before.proxies && sight.manifests == before.manifests).await;
    let restart = N1.ctl("restart").await;
    assert!(restart.code == Some(1) && restart.stderr.contains("team-0"), "{restart:?}");

    let stop = if before.slot().is_some() { "truncate --size 0" } else { "rm" };
    N1.sh(&format!("{stop} {}", before.manifest())).await;
    let gone = N1.until("kube-proxy to end", |sight| sight.proxies.is_empty() && !sight.status.healthy).await;
    assert!(gone.manifests.is_empty(), "{gone:#?}");
    let log = N1.agent_log().await.to_lowercase();
    assert!(log.lines().any(|line| line.contains("skip") && line.contains("team-0")), "{log}");

    overrides::clear().await;
    assert_eq!(N1.converges().await.status.revision, before.status.revision);
}

#[tokio::test]
async fn under_the_annotation_hand_edits_stay_and_are_put_right_afterwards() {
    let _lab = Lab::baseline().await;
    let before = N1.now().await;
    fault::inject("kubectl annotate node n1 kproxy/unmanaged=true", "kubectl annotate node n1 kproxy/unmanaged-").await;
    N1.until_mode("Unmanaged").await;

    let (manifest, config, range) = (before.manifest(), before.config(), families()[0].pods);
    let (edited, old, new) = (range.replace("/16", "/15").replace("/48", "/47"), provider_version(), other_version());
    N1.sh(&format!("sed -i 's|{range}|{edited}|' {config}")).await;
    match before.slot() {
        Some((pod, slot)) => {
            sh(&format!("kubectl -n kproxy-system set image pod/{pod} {slot}={}", other_image())).await
        }
        // Through a dot-file, as the kubelet would take sed's own temporary file for a pod.
        None => N1.sh(&format!("cd $MANIFESTS && sed s/{old}/{new}/ {manifest} >.edit && mv .edit {manifest}")).await,
    };
    N1.until("the edited image", |sight| sight.status.image == other_image() && sight.status.healthy).await;
    N1.until_sh(
        "the edited image's process",
        &format!("curl -sf localhost:10249/metrics | grep 'git_version=\"{new}'"),
    )
    .await;
    N1.works().await;
    N1.sh(&format!("grep {edited} {config}")).await;

    fault::mend().await;
    N1.until("a second pod", |sight| sight.pod().is_some() && sight.pod() != before.pod()).await;
    let after = N1.converges().await;
    assert_eq!((&after.status.revision, &after.status.image), (&before.status.revision, &before.status.image));
    N1.sh(&format!("grep {range} {}", after.config())).await;
    assert!(N1.history().await.contains(&edited), "the hand edit is not in the history");
}

#[tokio::test]
async fn the_local_flag_needs_no_agent_survives_a_reboot_and_may_expire() {
    let _lab = Lab::baseline().await;
    let before = N1.now().await;

    N1.banish_agent().await;
    N1.ctl("unmanage --reason 'looking into it'").await.success();
    fault::mend().await;
    fault::undo_with(&N1.command("kproxyctl manage")).await;
    N1.change(&[]).await;
    N1.reboot().await;
    let desired = N1.planned_revision().await;
    let sight = N1.until("the agent to see the change", |sight| sight.says(&desired)).await;
    assert!(sight.status.mode == "Unmanaged" && sight.says("looking into it"), "{sight:#?}");
    assert_eq!(N1.works().await.manifests, before.manifests);

    overrides::clear().await;
    sh("kproxyctl override add n1").await;
    N1.until("the entry to be seen", |sight| sight.says(r#""source":"override""#)).await;
    N1.ctl("manage").await;
    assert_eq!(N1.now().await.status.mode, "Unmanaged");
    sh("kproxyctl override delete n1").await;
    N1.until_mode("Managed").await;

    N1.ctl("unmanage --for 15s").await.success();
    N1.until_mode("Unmanaged").await;
    N1.until_mode("Managed").await;
    N1.converges().await;
}
