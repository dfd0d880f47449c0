//! What carries over from each provider's DaemonSet.

use kproxy_policy::{ImageSource, Mode, is_kube_proxy_pod, is_provider, wanted_config_maps};
use serde_json::{Value, json};

use crate::cluster::{TestCluster, assert_has, fixture};

fn settings(cluster: &TestCluster) -> Value {
    let mut config = cluster.config();
    config.as_object_mut().unwrap().retain(|name, _| name != "apiVersion" && name != "kind");
    config
}

fn running(command: Value) -> TestCluster {
    let mut cluster = TestCluster::of("talos-flags");
    cluster.pod_spec()["containers"][0]["command"] = command;
    cluster
}

#[test]
fn kubeadm_carries_over_whole_and_a_change_to_its_config_map_is_followed() {
    let cluster = TestCluster::of("kubeadm");
    assert_eq!((cluster.notes().as_str(), cluster.mode()), ("", Mode::Yielded));
    assert_has(&cluster.reason(), &["kube-system/kube-proxy"]);
    let changed = TestCluster::empty().objects(&fixture("kubeadm").replace("mode: \"\"", "mode: ipvs"));
    assert_eq!(changed.effective().revision.proxy_mode(), "ipvs");
    let moved = TestCluster::empty().objects(&fixture("kubeadm").replace("192.0.2.1", "192.0.2.2"));
    assert_eq!(moved.effective().revision, cluster.effective().revision);
}

#[test]
fn k0s_is_read_leniently() {
    let cluster = TestCluster::of("k0s");
    assert_eq!(settings(&cluster), json!({"mode": "ipvs", "ipvs": {"strictARP": true}, "fieldOfTheFuture": 1}));
    assert_has(&cluster.notes(), &["udpIdleTimeout"]);
}

#[test]
fn eks_has_its_configuration_behind_a_trailing_slash() {
    let cluster = TestCluster::of("eks").label("kubernetes.io/arch", "arm64");
    let expected = json!({"conntrack": {"maxPerCore": 32768}, "logging": {"verbosity": 2}, "metricsBindAddress": "0.0.0.0:10249", "mode": "iptables"});
    assert_eq!((settings(&cluster), cluster.mode()), (expected, Mode::Yielded));
    assert_eq!(cluster.container()["resources"], json!({"requests": {"cpu": "100m"}}));
    let names: Vec<_> = wanted_config_maps(&cluster.snapshot.daemon_sets).into_iter().map(|(_, name)| name).collect();
    assert_eq!(names, ["kproxy-provider", "kube-proxy", "kube-proxy-config"]);

    let louder = cluster.with("kubeProxy: {config: {logging: {verbosity: 5}}}").effective();
    assert_eq!(louder.revision.command, ["kube-proxy", "--v=5"]);
}

#[test]
fn aks_flags_become_configuration_with_their_zeros() {
    let cluster = TestCluster::of("aks");
    let expected = json!({
        "clusterCIDR": "10.244.0.0/16",
        "conntrack": {"maxPerCore": 0},
        "detectLocal": {"interfaceNamePrefix": "azv"},
        "detectLocalMode": "InterfaceNamePrefix",
        "logging": {"verbosity": 3},
        "metricsBindAddress": "0.0.0.0:10249",
    });
    assert_eq!((settings(&cluster), cluster.mode()), (expected, Mode::Managed));
    assert_eq!(cluster.rendered().pod["metadata"]["labels"]["component"], "kube-proxy");
    assert_has(&cluster.notes(), &["kube-proxy-bootstrap"]);
    assert_eq!(cluster.label("kubernetes.azure.com/cluster", "a").mode(), Mode::Yielded);
}

#[test]
fn static_pods_are_yielded_to() {
    for name in ["gke", "kops", "rke2"] {
        assert!(is_kube_proxy_pod(fixture(name).as_bytes()), "{name}");
        assert_eq!(TestCluster::of(name).mode(), Mode::Yielded);
        assert_has(&TestCluster::of(name).reason(), &["static pod", "kube-system/kube-proxy-node"]);
    }
    let etcd = "{kind: Pod, spec: {containers: [{name: etcd, image: kube-proxy, command: [pgrep, kube-proxy]}]}}";
    for other in [etcd.as_bytes(), fixture("kubeadm").as_bytes(), b"\xff[", b""] {
        assert!(!is_kube_proxy_pod(other));
    }
}

#[test]
fn gkes_idle_daemon_set_is_read_through_its_shell() {
    let cluster = TestCluster::of("gke");
    assert_eq!(
        settings(&cluster),
        json!({"clusterCIDR": "10.4.0.0/14", "logging": {"verbosity": 2}, "oomScoreAdj": -998})
    );
    assert_eq!((cluster.resolve().covered_by, cluster.notes()), (None, String::new()));
}

#[test]
fn talos_has_other_names_and_host_paths() {
    let older = TestCluster::of("talos-flags");
    assert_eq!(
        settings(&older),
        json!({"clusterCIDR": "10.244.0.0/16", "conntrack": {"maxPerCore": 0}, "mode": "nftables"})
    );
    assert_eq!(older.rendered().pod["spec"]["volumes"][0]["hostPath"]["path"], "/usr/lib/modules");
    assert_eq!(settings(&TestCluster::of("talos")), json!({"mode": "nftables"}));
}

#[test]
fn ipvs_from_flags_keeps_the_pace_that_it_has_without_a_file() {
    let period = |command| running(command).config()["ipvs"]["minSyncPeriod"].clone();
    assert_eq!(period(json!(["kube-proxy", "--proxy-mode", "ipvs"])), "1s");
    assert_eq!(period(json!(["kube-proxy", "--ipvs-min-sync-period=5s", "--proxy-mode=ipvs"])), "5s");
}

#[test]
fn gardener_is_picked_by_node_and_stripped_to_one_container() {
    assert_eq!(TestCluster::of("gardener").image(), "registry.k8s.io/kube-proxy:v1.33.4");
    let cluster = TestCluster::of("gardener")
        .label("worker.gardener.cloud/pool", "a")
        .label("worker.gardener.cloud/kubernetes-version", "1.33.10");
    assert_eq!((cluster.image().as_str(), cluster.mode()), ("registry.k8s.io/kube-proxy:v1.33.10", Mode::Yielded));
    assert_has(
        &cluster.notes(),
        &["`cleanup`", "`kube-proxy-init`", "`conntrack-fix`", "`ports`", "`readinessProbe`", "`memory`"],
    );
    assert_eq!(cluster.config()["conntrack"]["maxPerCore"], 524288);
    insta::assert_snapshot!(serde_saphyr::to_string(&cluster.rendered().pod).unwrap());
}

#[test]
fn openshift_is_yielded_to_and_windows_is_never_picked() {
    let openshift = TestCluster::of("openshift");
    assert!(!is_provider(&openshift.snapshot.daemon_sets[0]));
    assert_eq!((openshift.mode(), openshift.effective().image_source), (Mode::Yielded, ImageSource::Default));
    assert_eq!(TestCluster::of("windows").snapshot.daemon_sets, Vec::<Value>::new());
    assert_has(&TestCluster::of("windows").label("kubernetes.io/os", "windows").reason(), &["only on Linux"]);
}

#[test]
fn kube_proxy_sets_the_conntrack_values_that_an_init_container_did() {
    let conntrack = |flag: &str, init: Value| {
        let mut cluster = running(json!(["kube-proxy", flag]));
        cluster.pod_spec()["initContainers"] = json!([{"name": "init", "command": init}]);
        cluster.config()["conntrack"].take()
    };
    let script =
        "sysctl -w net.netfilter.nf_conntrack_max=9; echo 60 > /proc/sys/net/netfilter/nf_conntrack_udp_timeout";
    assert_eq!(conntrack("--v=1", json!(["sh", "-c", script])), json!({"min": 9, "udpTimeout": "60s"}));
    let init_only = json!(["kube-proxy", "--init-only", "--conntrack-max-per-core=7"]);
    assert_eq!(conntrack("--conntrack-max-per-core=0", init_only), json!({"maxPerCore": 7}));
}

#[test]
fn variables_in_flags_are_expanded_or_reported() {
    let script = "set -e\nmodprobe ip_vs; exec kube-proxy \\\n --proxy-mode \"${MODE}\" --cluster-cidr=$(CIDR) --bind-address=$IP --oom-score-adj=$TOKEN";
    let mut cluster = running(json!(["bash", "-ec", script]))
        .addresses(&["192.0.2.11"])
        .objects("{apiVersion: v1, kind: ConfigMap, metadata: {name: net}, data: {net: 10.0.0.0}}");
    cluster.pod_spec()["containers"][0]["env"] = json!([
        {"name": "MODE", "value": "nftables"},
        {"name": "NET", "valueFrom": {"configMapKeyRef": {"name": "net", "key": "net"}}},
        {"name": "CIDR", "value": "$(NET)/8"},
        {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}},
        {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "a", "key": "b"}}},
    ]);
    assert_eq!(settings(&cluster), json!({"mode": "nftables", "clusterCIDR": "10.0.0.0/8", "bindAddress": "{nodeIP}"}));
    assert_has(&cluster.notes(), &["`--oom-score-adj`", "`TOKEN`", "start-up script"]);
    assert_eq!(cluster.container()["env"][0], json!({"name": "NET", "value": "10.0.0.0"}));
}

#[test]
fn a_providers_flags_mean_what_they_meant_to_kube_proxy() {
    let cluster = running(json!([
        "kube-proxy",
        "--v=1",
        "--v=2",
        "--metrics-bind-address=0.0.0.0",
        "--metrics-port=9",
        "--new",
        "x"
    ]));
    assert_eq!(cluster.effective().revision.command, ["kube-proxy", "--v=2", "--new=x"]);
    assert_eq!(cluster.config()["metricsBindAddress"], "0.0.0.0:9");

    let mut beside_config = TestCluster::of("kubeadm");
    beside_config.pod_spec()["containers"][0]["args"] = json!(["--proxy-mode=ipvs"]);
    assert_eq!(beside_config.effective().revision.proxy_mode(), "iptables");
    assert_has(&beside_config.notes(), &["`--proxy-mode`", "ignores"]);
}

#[test]
fn a_missing_config_map_is_an_error_unless_the_node_knew_it() {
    let (mut new, mut old) = (TestCluster::of("k0s"), TestCluster::of("k0s").remembered());
    new.snapshot.config_maps.clear();
    old.snapshot.config_maps.clear();
    assert_has(&new.errors(), &["`config.conf` of ConfigMap kube-system/kube-proxy"]);
    assert!(!new.resolve().effective.unwrap().states_mode);
    assert_eq!(old.remembered().effective().revision, TestCluster::of("k0s").effective().revision);
}

#[test]
fn a_configuration_out_of_reach_must_be_stated() {
    let cluster = running(json!(["kube-proxy", "--config=/etc/on-the-host.yaml"]));
    assert_has(&cluster.errors(), &["does not come from a ConfigMap"]);
    assert!(cluster.with("kubeProxy: {config: {mode: ipvs}}").effective().states_mode);
}

#[test]
fn a_provider_that_is_gone_or_retired_keeps_its_settings_while_the_tag_follows_the_server() {
    let live = TestCluster::of("k0s");
    let mut gone = live.clone().remembered();
    gone.snapshot = TestCluster::empty().snapshot;
    let items = [live.snapshot.daemon_sets.clone(), live.snapshot.config_maps.clone()].concat();
    let retired = TestCluster::empty().objects(
        &json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "kproxy-provider", "namespace": "kproxy-system"},
            "data": {"objects.json": json!({"kind": "List", "items": items}).to_string()},
        })
        .to_string(),
    );
    assert_eq!(retired.resolve().provider_image.unwrap(), live.image());
    for cluster in [gone.remembered(), retired] {
        let effective = cluster.effective();
        let image = effective.settings.iter().find(|setting| setting.path == "image").unwrap();
        assert_eq!(image.source.to_string(), "kept from the deleted DaemonSet kube-system/kube-proxy");
        assert_eq!(cluster.clone().server("v1.34.1").effective().revision, live.effective().revision);
        assert_eq!(
            (cluster.image().as_str(), cluster.mode()),
            ("quay.io/k0sproject/kube-proxy:v1.34.3", Mode::Managed)
        );
        assert_eq!(cluster.with("images: {kubeProxy: p}").image(), "p:v1.34.3");
    }
}
