//! What only the slots do. Every other scenario runs on them too, in a lab whose n1 has no static pod folder.

use kproxy_tests::lab::{Lab, N1, REGISTRY, Sight, fault, other_version, overrides, sh, traffic, unique, until_sh};

const SLOTS_POD: &str = "kubectl -n kproxy-system get pods -l app.kubernetes.io/name=kproxy-slots \
    --field-selector spec.nodeName=n1 -o name";

fn is_in_slot(sight: &Sight) -> bool {
    sight.slot().is_some()
}

async fn set_static_pod_folder(folder: &str) -> Sight {
    N1.add_kubelet_flags(&format!("--pod-manifest-path={folder}")).await;
    N1.until("the move", |sight| is_in_slot(sight) == folder.is_empty()).await;
    N1.converges().await
}

#[tokio::test]
async fn a_node_moves_from_one_launcher_to_the_other_and_back_under_traffic() {
    let _lab = Lab::baseline().await;
    let mut folders = ["", "/etc/kubernetes/manifests"];
    if is_in_slot(&N1.now().await) {
        N1.sh("mkdir -p /etc/kubernetes/manifests").await;
        folders.reverse();
    }
    for folder in folders {
        traffic::undisturbed(N1, set_static_pod_folder(folder)).await;
        let pods = if folder.is_empty() { 1 } else { 0 };
        until_sh("a pod only where it is needed", &format!("[ $({SLOTS_POD} | wc -l) = {pods} ]")).await;
    }
}

#[tokio::test]
async fn a_deleted_pods_successor_runs_the_recorded_revision_with_no_agent() {
    let _lab = Lab::baseline().await;
    let mut before = N1.now().await;
    if !is_in_slot(&before) {
        before = set_static_pod_folder("").await;
    }
    N1.banish_agent().await;

    sh(&format!("kubectl -n kproxy-system delete $({SLOTS_POD})")).await;
    let after = N1.until("the successor", |sight| sight.pod().is_some() && sight.pid() != before.pid()).await;
    assert_eq!(after.pod(), before.pod());
    traffic::is_followed_by(N1).await;
}

#[tokio::test]
async fn an_image_that_the_kubelet_ties_to_a_secret_runs_in_a_slot() {
    let _lab = Lab::baseline().await;
    N1.add_kubelet_flags("--feature-gates=KubeletEnsureSecretPulledImages=true").await;
    let tag = format!("{}-{}", other_version(), unique());
    let private = format!("{}/kube-proxy:{tag}", REGISTRY.replace(":5000", ":5001"));
    let (server, kubectl) = (private.split('/').next().unwrap(), "kubectl -n kproxy-system");
    let login = format!("--docker-server {server} --docker-username lab --docker-password lab");
    let set_secrets = |list| {
        let patch = format!(r#"{{"spec": {{"template": {{"spec": {{"imagePullSecrets": {list}}}}}}}}}"#);
        format!("{kubectl} patch daemonset kproxy-slots --type merge -p '{patch}'")
    };
    sh(&format!("crane tag {REGISTRY}/kube-proxy:{} {tag}", other_version())).await;
    fault::inject(
        &format!("{kubectl} create secret docker-registry lab {login}"),
        &format!("{kubectl} delete secret lab"),
    )
    .await;
    fault::inject(&set_secrets(r#"[{"name": "lab"}]"#), &set_secrets("null")).await;
    sh(&format!("{SLOTS_POD} | xargs -r {kubectl} delete")).await;

    // As the provider's pod would, this has the kubelet pull the image with the Secret.
    let spec = r#"{"spec": {"nodeName": "n1", "hostNetwork": true, "imagePullSecrets": [{"name": "lab"}]}}"#;
    let run = format!(
        "{kubectl} run puller --image {private} --restart Never --overrides '{spec}' --command -- kube-proxy --version"
    );
    fault::inject(&run, &format!("{kubectl} delete pod puller --force")).await;
    sh(&format!("{kubectl} wait pod/puller --for jsonpath={{.status.phase}}=Succeeded --timeout 3m")).await;

    N1.change(&[&format!("images: {{kubeProxy: {private:?}, pullSecrets: [lab]}}")]).await;
    let sight = N1.converges().await;
    assert!(sight.status.image == private && is_in_slot(&sight), "{sight:#?}");
    overrides::clear().await;
}
