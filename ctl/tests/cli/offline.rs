//! `validate` and `plan --offline`.

use serde_json::{Value, json};

use crate::Machine;

const PLAN: &str = "plan --offline --server-version v1.34.3";
const MIRROR: &str = "apiVersion: kproxy/v1\nimages:\n  registry: gcr.io/acme\n";

fn node(name: &str, pool: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {"kubernetes.io/os": "linux", "pool": pool}}})
}

/// The provider serves `cloud-1`, and not the two edge nodes.
fn cluster() -> Machine {
    let container =
        json!({"name": "kube-proxy", "image": "registry.k8s.io/kube-proxy:v1.34.1", "command": ["kube-proxy"]});
    let provider = json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": "kube-proxy", "namespace": "kube-system"},
        "spec": {"template": {"spec": {"nodeSelector": {"pool": "cloud"}, "containers": [container]}}},
    });
    let items = [node("edge-2", "edge"), node("cloud-1", "cloud"), node("edge-1", "edge"), provider];
    let machine = Machine::new();
    machine.file("cluster.json", json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string());
    machine
}

fn column(plan: &Value, field: &str) -> Value {
    plan["nodes"].as_array().unwrap().iter().map(|node| node[field].clone()).collect()
}

#[tokio::test]
async fn validate_shows_every_error_with_its_line_and_a_suggestion() {
    let machine = Machine::new();
    machine.file("good.yaml", MIRROR).file("bad.yaml", "image:\n  registry: a.io\nkubeProxy:\n  config: {mod: ipvs}\n");
    machine.run("validate good.yaml good.yaml").await.expect(0, &["Valid: 1 key"], &[]);
    machine.feed("validate -", MIRROR).await.expect(0, &["Valid"], &[]);
    let shown = ["bad.yaml:1:1", "images", "config: {mod: ipvs}", "`mode`"];
    let ended = machine.run("validate good.yaml bad.yaml").await.expect(1, &["2 errors"], &shown);
    assert!(!ended.stderr.contains('\x1b'));
    let result = machine.run("validate -o json bad.yaml").await.json(1);
    assert_eq!((&result["valid"], &result["errors"][1]["line"]), (&json!(false), &json!(4)));
}

#[tokio::test]
async fn a_file_that_cannot_be_read_is_named() {
    let machine = Machine::new();
    machine.run("validate absent.yaml").await.expect(1, &[], &["cannot read absent.yaml"]);
    machine.run("validate .").await.expect(1, &[], &["is a folder"]);
}

#[tokio::test]
async fn with_no_node_one_is_planned_at_the_servers_version() {
    let plan = Machine::new().feed(&format!("{PLAN} -o json -"), MIRROR).await.json(0);
    let [node] = plan["nodes"].as_array().unwrap().as_slice() else { panic!("{plan}") };
    let fields = json!([
        node["mode"],
        node["image"],
        node["imageSource"],
        node["errors"],
        node["config"]["kind"],
        node["pod"]["kind"]
    ]);
    assert_eq!(
        fields,
        json!(["Managed", "gcr.io/acme/kube-proxy:v1.34.3", "default", [], "KubeProxyConfiguration", "Pod"])
    );
}

#[tokio::test]
async fn a_plan_groups_nodes_shows_a_diff_and_says_where_it_will_not_run() {
    let machine = cluster();
    machine.file("mirror.yaml", MIRROR).file("mode.yaml", "kubeProxy: {config: {mode: nftables}}");
    let words = [
        "2 nodes: edge-1, edge-2",
        "- image: registry.k8s.io/kube-proxy:v1.34.1",
        "+ image: gcr.io/acme/kube-proxy:v1.34.1",
        "It will not run on 1 node (Yielded): cloud-1",
        "The proxy mode changes on 2 nodes: edge-1, edge-2",
        "3 nodes: 2 to change, 1 unchanged, 0 with errors",
    ];
    machine.run(&format!("{PLAN} cluster.json mirror.yaml mode.yaml")).await.expect(0, &words, &[]);
}

#[tokio::test]
async fn a_conflict_fails_the_plan_only_on_the_nodes_that_it_concerns() {
    let machine = cluster();
    let on_edge =
        |mode| format!("nodeSelector: {{matchLabels: {{pool: edge}}}}\nkubeProxy: {{config: {{mode: {mode}}}}}");
    machine.file("a.yaml", on_edge("ipvs")).file("b.yaml", on_edge("nftables"));
    let ended = machine.run(&format!("{PLAN} -o json cluster.json a.yaml b.yaml")).await;
    let plan = ended.expect(1, &[], &["a.yaml", "b.yaml"]).json(1);
    assert_eq!(column(&plan, "node"), json!(["cloud-1", "edge-1", "edge-2"]));
    let errors: Vec<_> =
        column(&plan, "errors").as_array().unwrap().iter().map(|errors| *errors != json!([])).collect();
    assert_eq!(errors, [false, true, true]);
    machine.run(&format!("{PLAN} cluster.json a.yaml b.yaml --node cloud-1")).await.expect(0, &["1 node"], &["refuse"]);
}

#[tokio::test]
async fn yaml_and_json_hold_the_same_plan_even_where_a_string_looks_like_something_else() {
    let machine = cluster();
    let values = ["2", "no", "1e3", "0755", "null", "a: b\n c", "12:30", ""];
    let env = values.iter().enumerate().map(|(index, value)| json!({"name": format!("V{index}"), "value": value}));
    let patch = json!({"spec": {"containers": [{"name": "kube-proxy", "env": Value::from_iter(env)}]}});
    machine.file("env.json", json!({"kubeProxy": {"podPatch": patch}}).to_string());
    let json = machine.run(&format!("{PLAN} -o json cluster.json env.json")).await.json(0);
    let yaml = machine.run(&format!("{PLAN} -o yaml cluster.json env.json")).await.stdout;
    assert_eq!(serde_saphyr::from_str::<Value>(&yaml).unwrap(), json);
}

#[tokio::test]
async fn a_file_from_windows_gives_the_same_revision() {
    let machine = cluster();
    machine.file("clean.yaml", MIRROR).file("saved.yaml", format!("\u{feff}# mirror\n{MIRROR}").replace('\n', "\r\n"));
    let revisions =
        async |file| column(&machine.run(&format!("{PLAN} -o json cluster.json {file}")).await.json(0), "revision");
    assert_eq!(revisions("saved.yaml").await, revisions("clean.yaml").await);
}

#[tokio::test]
async fn beside_a_dump_of_the_overrides_the_diff_shows_what_the_bare_file_changes() {
    let machine = cluster();
    let dump = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "kproxy-overrides"}, "data": {"team": MIRROR}});
    machine.file("dump.json", dump.to_string()).file("new.yaml", "priority: 1\nimages: {registry: new.example.com}");
    let words = ["- image: gcr.io/acme/kube-proxy:v1.34.1", "+ image: new.example.com/kube-proxy:v1.34.1"];
    machine.run(&format!("{PLAN} new.yaml dump.json cluster.json")).await.expect(0, &words, &[]);
}

#[tokio::test]
async fn nodes_that_each_yield_to_a_pod_of_their_own_are_one_group() {
    let machine = cluster();
    let pods = ["edge-1", "edge-2"].map(|node| {
        let container = json!({"name": "kube-proxy", "image": "kube-proxy:v1.34.1", "command": ["kube-proxy"]});
        let metadata = json!({"name": format!("kube-proxy-{node}"), "namespace": "kube-system"});
        json!({"metadata": metadata, "spec": {"nodeName": node, "containers": [container]}})
    });
    machine.file("pods.json", json!({"apiVersion": "v1", "kind": "PodList", "items": pods}).to_string());
    machine.run(&format!("{PLAN} cluster.json pods.json")).await.expect(0, &["2 nodes: edge-1, edge-2"], &[]);
    let plan = machine.run(&format!("{PLAN} -o json cluster.json pods.json")).await.json(0);
    assert!(plan["nodes"][2]["reason"].as_str().unwrap().contains("kube-proxy-edge-2"));
}

#[tokio::test]
async fn a_config_map_that_just_misses_being_the_overrides_is_an_error() {
    for (namespace, name) in
        [("default", "kproxy-overrides"), ("kproxy-system", "kproxy-overrides-7g2h"), ("kproxy-system", "mine")]
    {
        let metadata = json!({"name": name, "namespace": namespace});
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"team": MIRROR}});
        for command in [PLAN, "validate", "apply"] {
            Machine::new().feed(&format!("{command} -"), &object.to_string()).await.expect(
                1,
                &[],
                &["would be skipped"],
            );
        }
    }
}

/// Two nodes with addresses of their own, and a provider that is not meant for them.
fn addressed() -> Machine {
    let items = [1, 2].map(|number| {
        let mut node = node(&format!("edge-{number}"), "edge");
        node["spec"] = json!({"podCIDRs": [format!("10.244.{number}.0/24")]});
        node["status"] = json!({
            "addresses": [{"type": "InternalIP", "address": format!("192.0.2.{number}")}],
            "nodeInfo": {"kubeletVersion": "v1.34.3"},
        });
        node
    });
    let machine = cluster();
    machine.file("nodes.json", json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string());
    machine
}

#[tokio::test]
async fn nodes_with_one_fault_are_one_group_and_each_keeps_its_own_values() {
    let (machine, command) = (addressed(), format!("{PLAN} cluster.json nodes.json -"));
    let suspect = "nodeSelector: {matchLabels: {pool: edge}}\nkubeProxy: {config: {clusterCIDR: 10.96.0.0/12, nodePortAddresses: ['{nodeIP}/32']}}";
    let words = ["2 nodes: edge-1, edge-2", "Warning", "10.244.1.0/24", "(on edge-1; likewise on the others)"];
    machine.feed(&command, suspect).await.expect(0, &words, &[]);
    let second = machine.feed(&format!("{command} -o json"), suspect).await.json(0)["nodes"][2].take();
    assert_eq!(second["config"]["nodePortAddresses"], json!(["192.0.2.2/32"]));
    assert!(second["warnings"][0].as_str().unwrap().contains("10.244.2.0/24"), "{second}");

    let nowhere = "kubeProxy: {config: {nodePortAddresses: [192.0.2.1/32]}}";
    machine.feed(&command, nowhere).await.expect(1, &["1 with errors"], &["stdin:1:41", "has 192.0.2.2"]);
}

#[tokio::test]
async fn a_later_server_version_shows_the_provider_as_it_will_be() {
    let words =
        ["- image: registry.k8s.io/kube-proxy:v1.34.1", "+ image: registry.k8s.io/kube-proxy:v1.35.0", "assuming"];
    addressed().run("plan --offline --server-version v1.35.0 cluster.json nodes.json").await.expect(0, &words, &[]);
    addressed().run(&format!("{PLAN} cluster.json nodes.json")).await.expect(0, &["0 to change"], &[]);
}

#[tokio::test]
async fn validate_passes_an_unknown_field_only_for_a_newer_server() {
    let (machine, text) = (Machine::new(), "kubeProxy: {config: {drainDelay: 5s}}");
    machine.feed("validate -", text).await.expect(1, &[], &["unknown field `drainDelay`", "--server-version"]);
    machine.feed("validate --server-version v1.41.0 -", text).await.expect(0, &["Valid"], &[]);
}

#[tokio::test]
async fn each_node_of_a_group_has_its_own_name_in_json_and_yaml() {
    let names = ["1e3", "n1", "no", "worker-2.example"];
    let items = names.map(|name| serde_json::json!({"metadata": {"name": name}}));
    let machine = Machine::new();
    machine.file("nodes", serde_json::json!({"apiVersion": "v1", "kind": "NodeList", "items": items}).to_string());
    let plan = "plan --offline --server-version v1.34.3 nodes -o";
    let json = machine.run(&format!("{plan} json")).await.json(0);
    for (index, name) in names.into_iter().enumerate() {
        let node = &json["nodes"][index];
        assert!(
            node["node"] == name && node["pod"].to_string().contains(&format!("--hostname-override={name}\"")),
            "{node}"
        );
    }
    let yaml = machine.run(&format!("{plan} yaml")).await.stdout;
    assert_eq!(serde_saphyr::from_str::<serde_json::Value>(&yaml).unwrap(), json);
}
