//! Which image runs.

use kproxy_tests::lab::{
    Lab, N1, N2, REGISTRY, fault, other_image, other_version, overrides, provider_image, provider_version, sh, unique,
};

async fn assert_runs(image: &str, source: &str, version: &str) {
    let status = N1.converges().await.status;
    assert_eq!((status.image.as_str(), status.image_source.as_str()), (image, source));
    assert_eq!(N1.proxy_version().await, version);
}

#[tokio::test]
async fn core_a_tag_runs_on_the_selected_node_until_the_override_is_removed() {
    let _lab = Lab::baseline().await;
    let bystander = N2.now().await;

    overrides::set(&[&N1.only(&overrides::image(&other_image()))]).await;
    assert_runs(&other_image(), "override", &other_version()).await;
    assert_eq!(N2.works_as(&bystander).await.status.image, provider_image());

    overrides::clear().await;
    assert_runs(&provider_image(), "discovered", &provider_version()).await;
}

#[tokio::test]
async fn a_repository_alone_and_a_digest_each_run() {
    let _lab = Lab::baseline().await;
    let repository = format!("{REGISTRY}/kube-proxy");

    N1.change(&[&overrides::image(&repository)]).await;
    assert_runs(&format!("{repository}:{}", provider_version()), "override", &provider_version()).await;

    let pinned = format!("{repository}@{}", sh(&format!("crane digest {repository}:{}", other_version())).await);
    N1.change(&[&overrides::image(&pinned)]).await;
    assert_runs(&pinned, "override", &other_version()).await;
}

#[tokio::test]
async fn a_change_to_the_providers_daemon_set_is_followed() {
    let _lab = Lab::baseline().await;
    overrides::set(&[&N2.only(&overrides::image(&provider_image()))]).await;

    let set_image = |image| format!("kubectl -n kube-system set image daemonset/kube-proxy kube-proxy={image}");
    fault::inject(&set_image(&other_image()), &set_image(&provider_image())).await;
    assert_runs(&other_image(), "discovered", &other_version()).await;
}

#[tokio::test]
async fn a_private_image_waits_for_the_right_pull_secret() {
    let _lab = Lab::baseline().await;
    let before = N1.now().await;
    let tag = format!("{}-{}", other_version(), unique());
    let private = format!("10.77.0.1:5001/kube-proxy:{tag}");
    sh(&format!("crane tag {REGISTRY}/kube-proxy:{} {tag}", other_version())).await;
    for password in ["wrong", "lab"] {
        let create = format!(
            "kubectl -n kproxy-system create secret docker-registry {password} \
            --docker-server 10.77.0.1:5001 --docker-username lab --docker-password {password}"
        );
        fault::inject(&create, &format!("kubectl -n kproxy-system delete secret {password}")).await;
    }
    let document = |secret| format!("images: {{kubeProxy: {private:?}, pullSecrets: [{secret}]}}");

    N1.change(&[&document("wrong")]).await;
    N1.until("the failed pull", |sight| sight.status.reason.contains(&private) && sight.says("401")).await;
    N1.works_as(&before).await;

    N1.change(&[&document("lab")]).await;
    assert_runs(&private, "override", &other_version()).await;
}
