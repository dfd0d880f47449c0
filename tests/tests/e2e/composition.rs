//! Documents from several keys.

use kproxy_tests::lab::{Lab, N1, N2, fault, other_image, overrides, provider_image};

#[tokio::test]
async fn a_conflict_on_one_node_leaves_the_other_free_to_change() {
    let _lab = Lab::baseline().await;
    let before = N2.now().await;
    fault::suspend_admission().await;

    let other = overrides::image(&other_image());
    let rival = overrides::image(&provider_image());
    overrides::set(&[&N2.only(&other), &N2.only(&rival), &N1.only(&other)]).await;

    N2.until("both keys to be named", |sight| sight.says("team-0") && sight.says("team-1")).await;
    assert_eq!(N1.converges().await.status.image, other_image());
    assert_eq!(N2.works_as(&before).await.status.image, provider_image());
}
