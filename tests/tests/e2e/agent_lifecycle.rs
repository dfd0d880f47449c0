//! Whatever happens to the agent, kube-proxy goes on.

use kproxy_tests::lab::{Lab, N1, N2, REGISTRY, fault, quote, sh, unique, until_sh};
use kproxy_tests::program::in_repository;

const ROLLED_OUT: &str = "kubectl -n kproxy-system rollout status daemonset/kproxy-agent --timeout 4m";

#[tokio::test]
async fn core_deleting_the_agent_leaves_kube_proxy_running() {
    let _lab = Lab::baseline().await;
    let before = N1.now().await;

    replace_agent().await;
    N1.works_as(&before).await;
}

#[tokio::test]
async fn helm_upgrade_and_rollback_restart_no_kube_proxy() {
    let _lab = Lab::baseline().await;
    let before = [(N1, N1.now().await), (N2, N2.now().await)];
    let chart = quote(&in_repository("deploy/chart").to_string_lossy());

    for command in [format!("upgrade kproxy {chart} --reuse-values --set log.format=json"), "rollback kproxy".into()] {
        let agent = N1.agent_pod().await;
        sh(&format!("helm -n kproxy-system {command}; {ROLLED_OUT}")).await;
        assert_ne!(N1.agent_pod().await, agent, "`helm {command}` did not replace the agent");
        for (node, before) in &before {
            node.works_as(before).await;
        }
    }
}

#[tokio::test]
async fn a_status_client_works_across_agent_restarts() {
    let _lab = Lab::baseline().await;
    let before = N1.now().await;
    let example = quote(&in_repository("deploy/examples/status-client.yaml").to_string_lossy());
    // The example's own image is out of the lab's reach. This one has what it uses: a shell, and grpcurl with its loader.
    let image = format!("{REGISTRY}/grpcurl:{}", unique());
    let start = format!(
        r#"root=$(mktemp -d); crane export {REGISTRY}/busybox:lab - | tar -C "$root" -x
        cp "$(type -P grpcurl)" "$root/bin/"; install -D /lib64/ld-linux-x86-64.so.2 -t "$root/lib64"
        chmod 755 "$root"; lab push "$root" {image}; rm -rf "$root"
        sed -e 's|image: .*|image: {image}|' -e 's|kubernetes.io/os: linux|kubernetes.io/hostname: n1|' {example} |
            kubectl apply -f -"#
    );
    fault::inject(&start, &format!("kubectl delete -f {example} --cascade=foreground")).await;
    let logged =
        |pattern| format!("kubectl -n kproxy-system logs daemonset/kproxy-status-client | grep -c '{pattern}'");
    until_sh("the client's first answer", &logged("MODE_MANAGED")).await;

    replace_agent().await;
    fault::inject("kproxyctl unmanage --node n1 --reason new-agent", "kproxyctl manage --node n1").await;
    until_sh("an answer from the new agent", &logged("new-agent")).await;
    let pods = "kubectl -n kproxy-system get pods -l app.kubernetes.io/name=kproxy-status-client";
    assert_eq!(sh(&format!("{pods} -o jsonpath={{..restartCount}}")).await, "0");
    N1.works_as(&before).await;
}

async fn replace_agent() {
    let old = N1.agent_pid().await;
    sh(&format!("kubectl -n kproxy-system delete {}; {ROLLED_OUT}", N1.agent_pod().await)).await;
    assert_ne!(N1.agent_pid().await, old);
}
