//! The webhook, as the chart deploys it.

use anyhow::ensure;
use kproxy_tests::lab::{Lab, N1, overrides, sh, try_sh, until};

#[tokio::test]
async fn core_a_typo_is_refused_on_update_and_on_create() {
    let _lab = Lab::baseline().await;
    let before = N1.now().await;
    let typo = overrides::script(&["image: {registry: gcr.io/acme}"]);

    // It fails open until its pod has published its certificate.
    until("the typo to be refused", async || {
        let update = try_sh(&typo).await;
        ensure!(update.code == Some(1) && update.stderr.contains("images"), "{update:?}");
        Ok(())
    })
    .await;

    sh("kubectl -n kproxy-system delete configmap kproxy-overrides").await;
    let create = try_sh(&typo).await;
    assert!(create.code == Some(1) && create.stderr.contains("images"), "{create:?}");
    sh("kubectl -n kproxy-system create configmap other --from-literal 'a=image: {}' --dry-run=server").await;
    N1.works_as(&before).await;
}
