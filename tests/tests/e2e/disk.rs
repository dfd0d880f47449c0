//! A disk that takes no writes.

use kproxy_tests::lab::{Lab, N1, fault};

#[tokio::test]
async fn a_read_only_or_full_disk_is_reported_and_the_change_arrives_later() {
    let _lab = Lab::baseline().await;
    let before = N1.now().await;

    let agent = N1.agent_pid().await;
    let remount = |how| format!("mount --namespace {agent} -o remount,bind,{how} /var/lib/kproxy");
    N1.inject(&remount("ro"), &remount("rw")).await;
    N1.change(&[]).await;
    N1.until("word of the read-only disk", |sight| sight.says("read-only")).await;
    N1.works_as(&before).await;

    // fallocate takes what it can in one go, and dd the crumbs.
    N1.inject(
        "fallocate -l 9G /var/filler; dd if=/dev/zero of=/var/crumbs bs=1k; true",
        "rm -f /var/filler /var/crumbs",
    )
    .await;
    N1.sh(&remount("rw")).await;
    N1.change(&[]).await;
    N1.until("word of the full disk", |sight| sight.says("no space")).await;
    N1.works_as(&before).await;

    fault::mend().await;
    N1.converges().await;
}
