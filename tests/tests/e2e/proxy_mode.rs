//! Changing between iptables, ipvs and nftables.

use kproxy_tests::lab::{
    Lab, N1, REGISTRY, fault,
    outage::{Outage, TOUR, change_of_mode},
    overrides, provider_version, sh, traffic, until_sh,
};
use serde_json::json;

/// For each mode, what only its rules hold.
const TRACES: [(&str, &[&str]); 3] = [
    ("iptables", &["KUBE-SVC-", "KUBE-SEP-", "KUBE-EXTERNAL-SERVICES", "KUBE-NODEPORTS"]),
    ("ipvs", &["kube-ipvs0", "KUBE-CLUSTER-IP", "KUBE-6-CLUSTER-IP", "KUBE-IPVS-FILTER", "-> 0A4D0001:"]),
    ("nftables", &["table ip kube-proxy", "table ip6 kube-proxy"]),
];
const KERNEL: &str =
    "iptables-save; ip6tables-save; nft list tables; ipset list -n; ip -o link; cat /proc/net/ip_vs || true";

/// The node runs `mode`, says so, and has nothing of another in its kernel.
async fn has_only(mode: &str) {
    let kernel = N1.sh(KERNEL).await;
    for (of, traces) in TRACES {
        for trace in traces {
            assert_eq!(kernel.contains(trace), of == mode, "{trace} in {mode} mode:\n{kernel}");
        }
    }
    assert_eq!(N1.sh("curl -sf localhost:10249/proxyMode").await, mode);
}

async fn change_to(mode: &str, documents: &[&str]) {
    Outage::during(N1, &change_of_mode(mode, documents, &[])).await.assert_none();
    has_only(mode).await;
    assert_eq!(N1.now().await.status.proxy_mode, mode);
}

async fn go_to(mode: &str) {
    N1.change(&[&overrides::mode(mode)]).await;
    N1.reaches_plan().await;
    sh("kproxyctl rollout status").await;
}

/// The nodes have no ipvsadm, so this uses the kernel's older interface: 1154 adds 192.0.2.1:80, and 1156 deletes it.
fn foreign_ipvs(option: u16) -> String {
    let service = r#"pack("S x2 C4 n x2 L Z16 L3", 6, 192, 0, 2, 1, 80, 0, "rr", 0, 0, 0)"#;
    format!(
        "modprobe -a ip_vs ip_vs_rr; perl -e 'socket(S, 2, 3, 255); setsockopt(S, 0, {option}, {service}) or die $!'"
    )
}

#[tokio::test]
async fn every_direction_keeps_traffic_flowing_and_touches_nothing_of_others() {
    let _lab = Lab::baseline().await;
    let add = "iptables -t nat -N KUBE-THEIRS; ipset create KUBE-THEIRS hash:ip; nft add table ip theirs";
    let delete = "iptables -t nat -X KUBE-THEIRS && ipset destroy KUBE-THEIRS && nft delete table ip theirs";
    N1.inject(add, delete).await;

    for mode in TOUR {
        change_to(mode, &[]).await;
    }
    N1.sh(&format!("iptables -S KUBE-FIREWALL && {delete}")).await;
    N1.works().await;
}

#[tokio::test]
async fn dual_stack_in_every_direction() {
    let _lab = Lab::baseline().await;
    let address = |verb| {
        let route = format!("ip route {verb} ::/0 via fd00:77::1 dev eth0 onlink");
        format!("{route}; ip addr {verb} fd00:77::11/64 dev eth0 nodad && kill $(pidof {})", fault::KUBELET)
    };
    N1.inject(&address("add"), &address("del")).await;
    until_sh("n1 to be dual-stack", "kubectl get node n1 -o jsonpath={.status.addresses} | grep fd00:").await;
    let ranges = r#"kubeProxy: {config: {clusterCIDR: "10.244.0.0/16,fd00:244::/48"}}"#;
    N1.change(&[ranges]).await;
    N1.converges().await;

    for mode in TOUR {
        change_to(mode, &[ranges]).await;
    }
}

#[tokio::test]
async fn legacy_iptables_with_an_image_that_picks_its_backend() {
    let _lab = Lab::baseline().await;
    let image = overrides::image(&format!("{REGISTRY}/kube-proxy:{}-picks-backend", provider_version()));
    N1.change(&[&image]).await;
    N1.reaches_plan().await;
    let boot_with = |backend| {
        let links = format!(
            "for name in ip{{,6}}tables{{,-save,-restore}}; do ln -sf xtables-{backend}-multi /usr/sbin/$name; done; sync"
        );
        format!("{}; lab stop n1; lab start n1; until lab on n1 true; do sleep 2; done", N1.command(&links))
    };
    fault::inject(&boot_with("legacy"), &boot_with("nft")).await;
    // The gate starts kube-proxy so early that it may have chosen before the kubelet wrote its rules.
    N1.until_sh("the kubelet's rules", "iptables -t mangle -S KUBE-IPTABLES-HINT").await;
    N1.change(&[&image]).await;
    N1.converges().await;

    for mode in ["nftables", "ipvs", "iptables"] {
        change_to(mode, &[&image]).await;
    }
    assert!(!N1.sh("xtables-nft-multi iptables-save").await.contains("KUBE-SERVICES"));
}

#[tokio::test]
async fn going_back_from_a_failed_trial_keeps_traffic_flowing() {
    let _lab = Lab::baseline().await;

    for (from, _) in TRACES {
        go_to(from).await;
        let before = N1.now().await;
        for (to, _) in TRACES.into_iter().filter(|(to, _)| *to != from) {
            let change = N1.change_script(&[&overrides::mode(to), overrides::CRASHES_ON_TRIAL]);
            let launched = "find $MANIFESTS /var/lib/kproxy/slot-?.json -type f -size +0 2>/dev/null";
            let back = N1.command(&format!("until [ $({launched} | wc -l) = 1 ]; do sleep 1; done"));
            let script = format!("{change}\nif kproxyctl rollout status; then exit 1; fi\n{back}");
            Outage::during(N1, &script).await.assert_none();
            let after = N1.works().await;
            assert!(after.says("during its trial") && after.pod() == before.pod(), "{after:#?}");
            has_only(from).await;
        }
    }
}

#[tokio::test]
async fn a_rollback_from_nftables_keeps_traffic_flowing() {
    let _lab = Lab::baseline().await;
    go_to("nftables").await;

    Outage::during(N1, "kproxyctl rollback --node n1").await.assert_none();
    assert_eq!(N1.works().await.status.proxy_mode, "iptables");
}

#[tokio::test]
async fn with_no_agent_the_drain_ends_at_its_timeout() {
    let _lab = Lab::baseline().await;
    go_to("ipvs").await;

    let change =
        overrides::script(&["priority: 1\nrollout: {drainTimeout: 30s}", &N1.only(&overrides::mode("nftables"))]);
    let draining = "until kproxyctl nodes | grep 'n1.*draining'; do sleep 1; done";
    let agent = N1.agent_pid().await;
    fault::undo_with(&N1.command(&format!("kill -CONT {agent}"))).await;
    let gone = N1.command(&format!("kill -STOP {agent}; while ipset list -n | grep -q KUBE; do sleep 2; done"));
    let outage = Outage::during(N1, &format!("{change}\n{draining}\n{gone}")).await;
    outage.assert_new_connections_worked();
    // conntrack takes up the one that is not masqueraded, and the new rules send it to the same, only, endpoint.
    assert_eq!(outage.cut, outage.held - 1, "{outage:#?}");
    assert!(!outage.troubled.contains(&"pod to 10.96.0.82/81: cut".into()), "{outage:#?}");
    has_only("nftables").await;

    fault::mend().await;
    sh("kproxyctl rollout status").await;
    assert!(N1.history().await.contains(&format!("were cut: {}", outage.held)));
}

#[tokio::test]
async fn with_no_agent_a_trial_that_cuts_the_node_off_is_undone() {
    let _lab = Lab::baseline().await;
    let before = N1.now().await;
    let spec = json!({"externalIPs": ["10.77.0.1"], "ports": [{"port": 81}]});
    fault::undo_with("kubectl delete service,endpointslice shadow --ignore-not-found").await;
    traffic::apply(&traffic::service("default", "shadow", &spec)).await;
    let agent = N1.agent_pid().await;

    // The address is also the one that the test reaches the node from.
    let freeze = format!(
        "until grep -q modeChange /var/lib/kproxy/record.json && grep -q syncBy /var/lib/kproxy/record.json; \
        do sleep 0.3; done; kill -STOP {agent}; until ip -o addr | grep -q 'kube-ipvs0.*10.77.0.1/'; do sleep 1; done; touch /run/was-cut-off"
    );
    let detached = format!(
        "rm -f /run/was-cut-off; setsid bash -c {} &>/dev/null </dev/null &",
        kproxy_tests::lab::quote(&freeze)
    );
    N1.inject(&detached, &format!("kill -CONT {agent}")).await;
    N1.change(&[&overrides::mode("ipvs")]).await;
    N1.until_sh("the node to be back", "test -e /run/was-cut-off").await;

    traffic::is_followed_by(N1).await;
    assert_eq!(N1.now().await.pod(), before.pod());
    has_only("iptables").await;
    overrides::clear().await;
}

#[tokio::test]
async fn a_move_that_would_delete_anothers_ipvs_service_is_refused() {
    let _lab = Lab::baseline().await;
    let before = N1.now().await;
    N1.inject(&foreign_ipvs(1154), &foreign_ipvs(1156)).await;

    N1.change(&[&overrides::mode("nftables")]).await;
    assert!(N1.rejects_plan().await.says("TCP 192.0.2.1:80"));
    N1.works_as(&before).await;

    let excluded = r#"kubeProxy: {config: {ipvs: {excludeCIDRs: ["192.0.2.0/24"]}}}"#;
    for mode in ["ipvs", "iptables"] {
        Outage::during(N1, &change_of_mode(mode, &[excluded], &[])).await.assert_none();
    }
    N1.sh(&foreign_ipvs(1156)).await;
    has_only("iptables").await;
}

#[tokio::test]
async fn a_kube_proxy_that_cannot_drain_is_refused_while_ipvs_has_connections() {
    let _lab = Lab::baseline().await;
    go_to("ipvs").await;
    let before = N1.now().await;

    let older = overrides::image("registry.k8s.io/kube-proxy:v1.33.4");
    let change = N1.change_script(&[&overrides::mode("nftables"), &older]);
    Outage::during(N1, &format!("{change}\nif kproxyctl rollout status; then exit 1; fi")).await.assert_none();
    assert!(N1.works_as(&before).await.says("move to iptables first"));

    change_to("nftables", &[]).await;
}

#[tokio::test]
async fn doctor_finds_leftovers_and_a_rollout_restart_removes_them() {
    let _lab = Lab::baseline().await;
    let leave = "ip link add kube-ipvs0 type dummy; ipset create KUBE-CLUSTER-IP hash:ip,port";
    N1.inject(leave, "ip link del kube-ipvs0; ipset destroy KUBE-CLUSTER-IP").await;
    let doctor = N1.ctl("doctor").await.stdout;
    assert!(doctor.contains("1 ipset, the link kube-ipvs0"), "{doctor}");

    sh("kproxyctl rollout restart && kproxyctl rollout status").await;
    has_only("iptables").await;
    assert!(!N1.ctl("doctor").await.stdout.contains("kube-ipvs0"));
}
