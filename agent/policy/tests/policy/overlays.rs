//! Documents that are laid over a revision give what they would have given beside its own.

use kproxy_policy::{Revision, overlay};

use crate::cluster::{TestCluster, assert_has, container_patch, keys, lines, spec_patch};

fn overlaid(cluster: &TestCluster, text: &str) -> Result<Revision, String> {
    let server = cluster.snapshot.server_version.as_deref();
    let laid = overlay(&cluster.effective().revision, &keys(&[("debug", text)]), &cluster.facts(), server);
    laid.map(|effective| effective.revision).map_err(|errors| lines(&errors))
}

#[test]
fn a_revision_is_taken_apart_and_composed_with_nothing_lost() {
    let own = [
        container_patch("env: [{name: A, value: $(B)}, {name: B, value: b}], volumeMounts: [{name: s, mountPath: /s}]"),
        spec_patch("volumes: [{name: s, emptyDir: {}}], tolerations: [{key: a, operator: Exists}]"),
        "kubeProxy: {extraArgs: [--v=2], config: {healthzBindAddress: '{nodeIP}:10256'}}".into(),
    ];
    let own = own.join("\n---\n");
    for provider in ["kubeadm", "eks", "aks", "k0s"] {
        let cluster = || TestCluster::of(provider).addresses(&["192.0.2.11"]);
        for text in [
            "{}".into(),
            "kubeProxy: {extraArgs: [--v=6]}".into(),
            "kubeProxy: {config: {logging: {verbosity: 0}, conntrack: {min: 7}}}".into(),
            "images: {kubeProxy: r.example/patched}".into(),
            "images: {registry: mirror.example}".into(),
            container_patch(
                "env: [{name: B, value: c}, {name: A, $patch: delete}], resources: {requests: {memory: 9Gi}}",
            ),
        ] {
            let stronger = format!("priority: 1\n{}", text.replace("{}", ""));
            let expected = cluster().keys(&[("a", &own), ("b", &stronger)]).effective().revision;
            assert_eq!(overlaid(&cluster().with(&own), &text), Ok(expected), "{provider}: {text}");
        }
    }
}

#[test]
fn it_has_the_checks_of_any_change_and_refuses_what_is_not_one_nodes() {
    let cluster = TestCluster::of("kubeadm").addresses(&["192.0.2.11"]);
    for (text, words) in [
        ("kubeProxy: {extraArgs: [--v=x]}", "debug:1:"),
        ("images: {kubeProxy: r.example/proxy:v1.99.0}", "skew"),
        ("kubeProxy: {config: {metricsBindAddress: 192.0.2.99}}", "not an address of the node"),
        ("kubeProxy: {config: {mode: nftables}}", "proxy mode"),
        ("kubeProxy: {enabled: false}", "`kubeProxy.enabled`"),
        ("rollout: {soak: 1s}", "`rollout.soak`"),
        ("rollout: {paused: true}", "`rollout.paused`"),
        ("overrides: [{kind: Node, name: a, unmanaged: true}]", "`overrides`"),
        ("nodeSelector: {matchLabels: {a: b}}", "does not select"),
    ] {
        assert_has(&overlaid(&cluster, text).expect_err(text), &[words]);
    }
}
