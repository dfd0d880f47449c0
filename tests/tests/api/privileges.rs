//! What the agent's credentials can and cannot do, under the chart's RBAC and admission policies.

use http::Method;
use kproxy_tests::api_server::{ApiServer, LEASES, json_request};
use kube::Client;
use serde_json::{Value, json};

const ACCOUNTS: &str = "/api/v1/namespaces/kproxy-system/serviceaccounts";

async fn allowed(client: &Client, method: Method, path: &str, body: Value) {
    let answer = client.request_text(json_request(method, path, &body)).await;
    assert!(answer.is_ok(), "{path} {body}: {answer:?}");
}

async fn refused(client: &Client, method: Method, path: &str, body: Value, why: &str) {
    match client.request_text(json_request(method, path, &body)).await {
        Err(kube::Error::Api(status)) if status.is_forbidden() && status.message.contains(why) => {}
        other => panic!("{path} {body} should be refused with `{why}`: {other:?}"),
    }
}

fn owner(node: &str, uid: &str) -> Value {
    json!([{"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid}])
}

fn lease(name: &str) -> Value {
    json!({"metadata": {"name": name, "labels": {"kproxy/lease": "node"}, "annotations": {"kproxy/report": "{}"}}})
}

#[tokio::test]
async fn in_another_nodes_lease_an_agent_changes_only_the_grant() {
    let server = ApiServer::shared().await;
    let (uid_a, uid_b) = (server.create_node("a", &[]).await, server.create_node("b", &[]).await);
    let (a, b) = (server.agent_client("a").await, server.agent_client("b").await);
    let of_b = format!("{LEASES}/node-b");

    for name in ["node-b", "stray"] {
        refused(&a, Method::POST, LEASES, lease(name), "may create only").await;
    }
    allowed(&b, Method::POST, LEASES, lease("node-b")).await;
    let own = json!({"ownerReferences": owner("b", &uid_b), "annotations": {"kproxy/report": "{ }"}});
    allowed(&b, Method::PATCH, &of_b, json!({"metadata": own})).await;

    for grant in [json!("{}"), json!("{ }"), Value::Null] {
        allowed(&a, Method::PATCH, &of_b, json!({"metadata": {"annotations": {"kproxy/grant": grant}}})).await;
    }
    for patch in [
        json!({"metadata": {"annotations": {"kproxy/report": "{}"}}}),
        json!({"metadata": {"annotations": {"kproxy/report": null}}}),
        json!({"metadata": {"annotations": {"other": "x"}}}),
        json!({"metadata": {"annotations": null}}),
        json!({"metadata": {"labels": null}}),
        json!({"metadata": {"ownerReferences": owner("a", &uid_a)}}),
        json!({"metadata": {"ownerReferences": null}}),
        json!({"metadata": {"finalizers": ["example.com/keep"]}}),
        json!({"spec": {"holderIdentity": "a"}}),
    ] {
        refused(&a, Method::PATCH, &of_b, patch, "only the annotation kproxy/grant").await;
    }
    refused(&a, Method::DELETE, &of_b, Value::Null, "cannot delete").await;

    let pose_as_a = json!({"metadata": {"ownerReferences": owner("a", &uid_a)}});
    refused(&b, Method::PATCH, &of_b, pose_as_a, "no owner but its own Node").await;
    let outlive_node = json!({"metadata": {"finalizers": ["example.com/keep"]}});
    refused(&b, Method::PATCH, &of_b, outlive_node, "no finalizer").await;

    allowed(&a, Method::POST, LEASES, json!({"metadata": {"name": "rollout"}})).await;
    allowed(&b, Method::PATCH, &format!("{LEASES}/rollout"), json!({"spec": {"holderIdentity": "b"}})).await;
}

#[tokio::test]
async fn an_agent_gets_only_kube_proxys_token_for_its_own_node() {
    let server = ApiServer::shared().await;
    for node in ["a", "b"] {
        server.create_node(node, &[]).await;
    }
    let a = server.agent_client("a").await;
    let bound_to = |node| json!({"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Node", "name": node}}});
    let kube_proxy = format!("{ACCOUNTS}/kube-proxy/token");

    allowed(&a, Method::POST, &kube_proxy, bound_to("a")).await;
    refused(&a, Method::POST, &kube_proxy, bound_to("b"), "bound to its own Node").await;
    refused(&a, Method::POST, &kube_proxy, json!({"spec": {}}), "bound to its own Node").await;
    for account in ["kproxy-agent", "kproxy-admission"] {
        refused(&a, Method::POST, &format!("{ACCOUNTS}/{account}/token"), bound_to("a"), "forbidden").await;
    }

    let token = server.kubectl(&["create", "token", "kproxy-agent", "-n", "kproxy-system"]).await.success();
    let nameless = server.client_for(token.trim());
    refused(&nameless, Method::POST, &kube_proxy, bound_to("a"), "bound to its own Node").await;
    refused(&nameless, Method::POST, LEASES, lease("rollout"), "must name its node").await;
}

#[tokio::test]
async fn an_agent_changes_only_what_is_kproxys_on_its_own_node() {
    let server = ApiServer::shared().await;
    for node in ["a", "b"] {
        server.create_node(node, &[("pool", "edge")]).await;
    }
    let (a, node, status) = (server.agent_client("a").await, "/api/v1/nodes/a", "/api/v1/nodes/a/status");
    let labels = |labels: Value| json!({"metadata": {"labels": labels}});
    let taints = |keys: &[&str]| json!({"spec": {"taints": Value::from_iter(keys.iter().map(|key| json!({"key": key, "effect": "NoSchedule"})))}});
    let conditions = |ready: &str, ours: &str| {
        let both = json!([{"type": "Ready", "status": ready}, {"type": "KubeProxyReady", "status": ours}]);
        json!({"status": {"conditions": both}})
    };
    server.request(Method::PATCH, node, &taints(&["dedicated", "kproxy/not-ready"])).await.unwrap();

    for (path, patch) in [
        (node, labels(json!({"kproxy/launcher": "slots", "kproxy/managed": "true"}))),
        (node, labels(json!({"kproxy/launcher": null, "kproxy/managed": null}))),
        (status, conditions("True", "False")),
        (node, taints(&["dedicated"])),
    ] {
        allowed(&a, Method::PATCH, path, patch.clone()).await;
        refused(&a, Method::PATCH, &path.replace("nodes/a", "nodes/b"), patch, "only its own Node").await;
    }

    server.kubectl(&["annotate", "node", "a", "kproxy/released=true"]).await.success();
    for path in [node, status] {
        for (patch, why) in [
            (labels(json!({"pool": "core"})), "only kproxy's labels"),
            (labels(json!({"pool": null})), "only kproxy's labels"),
            (labels(json!({"kproxy/other": "true"})), "only kproxy's labels"),
            (labels(Value::Null), "only kproxy's labels"),
            (labels(json!({"kproxy/launcher": "core"})), "only to slots"),
            (labels(json!({"kproxy/managed": "core"})), "only to true"),
            (labels(json!({"kproxy/managed": "true"})), "was released"),
            (json!({"metadata": {"annotations": {"kproxy/released": null}}}), "only kproxy's labels"),
            (json!({"metadata": {"annotations": {"kproxy/unmanaged": "true"}}}), "only kproxy's labels"),
            (json!({"metadata": {"finalizers": ["example.com/keep"]}}), "only kproxy's labels"),
        ] {
            refused(&a, Method::PATCH, path, patch, why).await;
        }
    }
    for (path, patch, why) in [
        (node, json!({"spec": {"unschedulable": true}}), "only kproxy's labels"),
        (node, taints(&[]), "remove only kproxy/not-ready"),
        (node, taints(&["dedicated", "kproxy/not-ready"]), "add no taint"),
        (status, conditions("False", "True"), "only the condition"),
        (status, json!({"status": {"allocatable": {"pods": "500"}}}), "only kproxy's labels"),
        (status, json!({"status": {"addresses": null}}), "only kproxy's labels"),
    ] {
        refused(&a, Method::PATCH, path, patch, why).await;
    }
    refused(&a, Method::DELETE, node, Value::Null, "cannot delete").await;
}

#[tokio::test]
async fn an_agent_cannot_choose_what_runs_or_read_others_secrets() {
    let server = ApiServer::shared().await;
    server.create_node("a", &[]).await;
    server.set_override("team", "").await;
    let token = server.agent_token("a").await;

    let a = server.client_for(&token);
    for path in [
        "/api/v1/namespaces/kproxy-system/configmaps/kproxy-overrides",
        "/apis/apps/v1/namespaces/kproxy-system/daemonsets/kproxy-agent",
    ] {
        refused(&a, Method::PATCH, path, json!({"metadata": {"labels": {"a": "b"}}}), "cannot patch").await;
    }
    refused(&a, Method::GET, "/api/v1/namespaces/kube-system/secrets/any", Value::Null, "cannot get").await;
    refused(&a, Method::GET, "/api/v1/secrets", Value::Null, "cannot list").await;
    for pods in ["/api/v1/pods", "/api/v1/namespaces/default/pods", "/api/v1/namespaces/kube-system/pods"] {
        for (path, why) in
            [("?fieldSelector=spec.nodeName=b", "cannot list"), ("?watch=true", "cannot watch"), ("/any", "forbidden")]
        {
            refused(&a, Method::GET, &format!("{pods}{path}"), Value::Null, why).await;
        }
    }

    // Everything that the agent may do beyond reading and its own Node, and everything that it may do with Secrets.
    for (namespace, expected) in [
        ("kube-system", &[][..]),
        ("kube-node-lease", &[]),
        ("default", &["events"]),
        (
            "kproxy-system",
            &[
                "leases.coordination.k8s.io",
                "pods",
                "secrets",
                "securitycontextconstraints.security.openshift.io",
                "serviceaccounts/token",
            ],
        ),
    ] {
        let table =
            server.kubectl(&["auth", "can-i", "--list", "--no-headers", "-n", namespace, "--token", &token]).await;
        let table = table.success();
        let mut found: Vec<&str> = table
            .lines()
            .filter(|row| {
                let mut verbs = row.rsplit('[').next().unwrap().trim_end().trim_end_matches(']').split(' ');
                row.starts_with("secrets") || verbs.any(|verb| !["get", "list", "watch"].contains(&verb))
            })
            .filter_map(|row| row.split(' ').next())
            .filter(|resource| !resource.starts_with("selfsubject") && !["nodes", "nodes/status"].contains(resource))
            .collect();
        found.sort_unstable();
        found.dedup();
        assert_eq!(found, expected, "in {namespace}:\n{table}");
    }
}

#[tokio::test]
async fn no_agent_writes_the_history_and_its_writer_writes_nothing_else() {
    let server = ApiServer::shared().await;
    server.create_node("a", &[]).await;
    let token = server.kubectl(&["create", "token", "kproxy-admission", "-n", "kproxy-system"]).await.success();
    let (agent, webhook) = (server.agent_client("a").await, server.client_for(token.trim()));
    let config_maps = "/api/v1/namespaces/kproxy-system/configmaps";
    let (first, overrides) = (format!("{config_maps}/kproxy-history-1"), format!("{config_maps}/kproxy-overrides"));
    let (named, edit) = (|name| json!({"metadata": {"name": name}}), json!({"data": {"team": "# edited"}}));

    allowed(&webhook, Method::POST, config_maps, named("kproxy-history-1")).await;
    allowed(&agent, Method::GET, &first, Value::Null).await;
    refused(&agent, Method::POST, config_maps, named("kproxy-history-2"), "cannot create").await;
    refused(&agent, Method::PATCH, &first, edit.clone(), "cannot patch").await;
    refused(&agent, Method::DELETE, &first, Value::Null, "cannot delete").await;

    for name in ["kproxy-overrides", "kproxy-provider"] {
        refused(&webhook, Method::POST, config_maps, named(name), "only the history").await;
    }
    server.set_override("team", "").await;
    refused(&webhook, Method::PATCH, &overrides, edit, "only the history").await;
    refused(&webhook, Method::DELETE, &overrides, Value::Null, "only the history").await;
    refused(&webhook, Method::POST, LEASES, lease("rollout"), "cannot create").await;
    allowed(&webhook, Method::DELETE, &first, Value::Null).await;
}

#[tokio::test]
async fn the_webhooks_pod_only_marks_and_unmarks_twins() {
    let server = ApiServer::shared().await;
    let token = server.kubectl(&["create", "token", "kproxy-admission", "-n", "kproxy-system"]).await.success();
    let (webhook, pods) = (server.client_for(token.trim()), "/api/v1/namespaces/kube-system/pods");
    for (name, key) in [("ours", "kproxy/revision"), ("other", "version")] {
        let metadata = json!({"name": name, "labels": {"k8s-app": "kube-proxy", key: "1"}});
        let pod = json!({"metadata": metadata, "spec": {"containers": [{"name": "a", "image": "a"}]}});
        server.request(Method::POST, pods, &pod).await.unwrap();
    }
    let (ours, label) =
        (format!("{pods}/ours"), |key: &str, value: &str| json!({"metadata": {"labels": {key: value}}}));
    for value in ["kube-proxy.twin", "kube-proxy"] {
        allowed(&webhook, Method::PATCH, &ours, label("k8s-app", value)).await;
    }
    for patch in [label("k8s-app", "kube-dns"), label("new", "a.twin"), json!({"spec": {"activeDeadlineSeconds": 1}})] {
        refused(&webhook, Method::PATCH, &ours, patch, "only mark").await;
    }
    refused(&webhook, Method::PATCH, &format!("{pods}/other"), label("k8s-app", "kube-proxy.twin"), "only mark").await;
    refused(&webhook, Method::GET, "/api/v1/namespaces/default/pods", Value::Null, "cannot list").await;
}
