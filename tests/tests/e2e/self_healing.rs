//! Files that change under a managed node.

use kproxy_tests::lab::{Lab, N1};

#[tokio::test]
async fn deleted_files_are_written_again() {
    let _lab = Lab::baseline().await;
    let before = N1.now().await;
    let gate = N1.sh(&format!("grep -o '/var/lib/kproxy/gates/[^/]*/kproxy-gate' {} | uniq", before.manifest())).await;

    for file in ["/var/lib/kproxy/credentials/token", &gate, &before.config(), &before.manifest()] {
        N1.sh(&format!("rm {file}")).await;
        N1.until_sh(file, &format!("test -s {file}")).await;
    }
    assert_eq!(N1.converges().await.status.revision, before.status.revision);
}

#[tokio::test]
async fn damaged_state_is_rebuilt_without_stopping_kube_proxy() {
    let _lab = Lab::baseline().await;
    let before = N1.now().await;

    let agent = N1.agent_pid().await;
    N1.sh(&format!(
        "cd /var/lib/kproxy; kill -STOP {agent}; echo damaged | tee record.json journal.json; kill -KILL {agent}"
    ))
    .await;
    N1.until_sh("a new record", "! grep -qx damaged /var/lib/kproxy/record.json").await;
    N1.reaches_plan().await;
    N1.works_as(&before).await;
}
