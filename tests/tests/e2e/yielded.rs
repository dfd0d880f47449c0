//! Someone else's kube-proxy appears.

use kproxy_tests::lab::{Lab, N1, fault, provider_image, quote, until_sh};
use serde_json::json;

#[tokio::test]
async fn ours_steps_aside_for_a_foreign_static_pod_and_returns_after_it() {
    let _lab = Lab::baseline().await;
    let before = N1.now().await;

    // It has a copy of our credentials, and is named as kOps names it.
    let mount = |name: &str, path: &str| {
        let copy = format!("/var/foreign/{name}");
        (json!({"name": name, "mountPath": path}), json!({"name": name, "hostPath": {"path": copy}}))
    };
    let (mounts, volumes): (Vec<_>, Vec<_>) =
        [mount("config", "/etc/foreign"), mount("credentials", "/var/lib/kproxy/credentials")].into_iter().unzip();
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": "kube-proxy", "namespace": "kube-system", "labels": {"k8s-app": "kube-proxy"}},
        "spec": {"hostNetwork": true, "volumes": volumes, "containers": [{
            "name": "kube-proxy", "image": provider_image(), "securityContext": {"privileged": true}, "volumeMounts": mounts,
            "command": ["/usr/local/bin/kube-proxy", "--config=/etc/foreign/config.yaml", "--hostname-override=n1"],
        }]},
    });
    let config = before.config();
    N1.sh(&format!("install -D {config} -t /var/foreign/config && cp -r /var/lib/kproxy/credentials /var/foreign"))
        .await;
    let pod = quote(&pod.to_string());
    if N1.has_static_pod_folder().await {
        let start = format!("cd $MANIFESTS && echo {pod} >.new && mv .new kube-proxy.manifest");
        N1.inject(&start, "rm -f $MANIFESTS/kube-proxy.manifest").await;
    } else {
        let start = format!("kubectl patch --local -f - -p '{{\"spec\": {{\"nodeName\": \"n1\"}}}}' -o json <<<{pod}");
        fault::inject(&format!("{start} | kubectl create -f -"), "kubectl -n kube-system delete pod kube-proxy").await;
    }

    N1.until("the foreign kube-proxy alone", |sight| sight.pid().is_some() && sight.pod().is_none()).await;
    assert_eq!(N1.works().await.status.mode, "Yielded");
    until_sh("an Event", "kubectl get events --field-selector involvedObject.name=n1 | grep Yielded").await;

    fault::mend().await;
    N1.converges().await;
}
