//! The checks of `kproxyctl doctor`: everything that the agent relies on and that a cluster or a node can break.

use futures::future::join_all;
use k8s_openapi::api::{
    authorization::v1::{ResourceAttributes, SelfSubjectAccessReview},
    core::v1::Node,
};
use kproxy_gate::Route;
use kproxy_node::credentials::read_token;
use kproxy_policy::names::{KUBE_SYSTEM, NAMESPACE, PROXY_SERVICE_ACCOUNT};
use kproxy_proto::{Check, Mode, Status, check::Outcome};
use kproxy_reconciler::Answer;
use kube::api::PostParams;

use crate::{
    cluster::{Api, call, probe},
    host::Host,
    leftovers,
    settings::Settings,
};

/// Verb, group, resource, subresource and namespace of what is needed only now and then, and so could be missed.
const RIGHTS: [[&str; 5]; 7] = [
    ["patch", "", "nodes", "status", ""],
    ["get", "", "nodes", "metrics", ""],
    ["watch", "", "configmaps", "", KUBE_SYSTEM],
    ["get", "", "secrets", "", NAMESPACE],
    ["create", "", "serviceaccounts", "token", NAMESPACE],
    ["update", "coordination.k8s.io", "leases", "", NAMESPACE],
    ["create", "", "events", "", "default"],
];

pub fn check(name: &str, found: Result<String, String>, remedy: &str) -> Check {
    match found {
        Ok(detail) => Check { name: name.into(), outcome: Outcome::Passed.into(), detail, remedy: String::new() },
        Err(detail) => Check { name: name.into(), outcome: Outcome::Failed.into(), detail, remedy: remedy.into() },
    }
}

/// Like [`check`], for what need not be a fault.
pub fn caution(name: &str, found: Result<String, String>, remedy: &str) -> Check {
    let outcome = if found.is_ok() { Outcome::Passed } else { Outcome::Warning };
    Check { outcome: outcome.into(), ..check(name, found, remedy) }
}

pub async fn diagnose(api: &Api, settings: &Settings, host: &impl Host, status: &Status) -> Vec<Check> {
    let route = api.route();
    let address = route.as_ref().map_or("no address".into(), ToString::to_string);
    let node = call(kube::Api::<Node>::all(api.client()).get_metadata(&settings.node)).await;
    let answers =
        node.as_ref().map(|_| format!("{address} knows this node")).map_err(|error| format!("{address}: {error}"));
    let mut checks = vec![
        check("API server", answers, "check the network and the Node, or set the chart's `apiServer`"),
        check(
            "API server's address",
            route.and_then(is_direct),
            "set the chart's `apiServer` to the server's own address",
        ),
    ];
    if node.is_ok() {
        checks.push(check("permissions", rights(api).await, "install the chart's RBAC again"));
        checks.extend(token(api, settings).await);
    }
    if let (Some(service), Ok(_), true) = (settings.service, &node, status.kube_proxy.is_some()) {
        let found = match host.connects(Some(service)).await {
            true => Ok(format!("passes to {service}")),
            false => Err(format!("no connection to the `kubernetes` Service at {service} gets through")),
        };
        checks.push(check(
            "Service traffic",
            found,
            "see `kproxyctl status`; after a change, run `kproxyctl rollback`",
        ));
    }
    checks.extend(host.checks().await);
    let remedy = "stale rules can refuse a Service; `kproxyctl rollout restart` removes them";
    checks.extend(
        leftovers::find(&settings.layout, status).await.map(|found| caution("other proxy modes", found, remedy)),
    );
    checks.extend(of_status(status));
    checks
}

/// Its claims do not show that it has died with its Node or its account, so it is tried.
async fn token(api: &Api, settings: &Settings) -> Option<Check> {
    let token = read_token(&settings.layout)?;
    let found = match probe::api(api, &settings.node, Some(token.clone())).await {
        Answer::Accepted if token.expires.duration_since(token.issued).unsigned_abs() < settings.token_lifetime => {
            let expires = token.expires;
            Ok(format!("accepted, and valid until {expires}: the API server grants less than `tokenLifetime`"))
        }
        Answer::Accepted => Ok(format!("accepted, and valid until {}", token.expires)),
        Answer::Unauthorized(cause) | Answer::Forbidden(cause) | Answer::Unreachable(cause) => Err(cause),
    };
    Some(check(
        "kube-proxy's token",
        found,
        "install the chart's ServiceAccount and binding again; the agent renews it",
    ))
}

fn is_direct(route: Route) -> Result<String, String> {
    let host = route.host();
    let is_service =
        host.starts_with("kubernetes.default") || std::env::var("KUBERNETES_SERVICE_HOST").is_ok_and(|it| it == host);
    if is_service {
        Err(format!("{host} is a Service, which needs a working kube-proxy"))
    } else {
        Ok(format!("needs no kube-proxy, from {}", route.source))
    }
}

async fn rights(api: &Api) -> Result<String, String> {
    let reviews = RIGHTS.map(async |right @ [verb, _, resource, subresource, _]| {
        let lacking = format!("{verb} {resource} {subresource}").trim().to_owned();
        let name = (subresource == "token").then(|| PROXY_SERVICE_ACCOUNT.into());
        let [verb, group, resource, subresource, namespace] = right.map(|word| Some(word.into()));
        let mut review = SelfSubjectAccessReview::default();
        review.spec.resource_attributes =
            Some(ResourceAttributes { verb, group, resource, subresource, namespace, name, ..Default::default() });
        let answer = call(kube::Api::all(api.client()).create(&PostParams::default(), &review)).await;
        (!answer.is_ok_and(|answer| answer.status.is_some_and(|status| status.allowed))).then_some(lacking)
    });
    let lacking: Vec<_> = join_all(reviews).await.into_iter().flatten().collect();
    if lacking.is_empty() { Ok("all granted".into()) } else { Err(format!("the agent may not {}", lacking.join(", "))) }
}

fn of_status(status: &Status) -> Vec<Check> {
    let mut checks = Vec::new();
    if status.kube_proxy.as_ref().is_some_and(|proxy| proxy.started_at.is_some()) {
        checks.push(check("kubelet", Ok("starts kube-proxy's pods".into()), ""));
    } else if status.mode() != Mode::Disabled {
        let unproven = Err("it runs no pod of ours yet".into());
        checks.push(caution("kubelet", unproven, "`kproxyctl status` says what the node waits for"));
    }
    if status.problems.is_empty() {
        checks.push(check("status", Ok(format!("{}: {}", status.mode().name(), status.reason)), ""));
    }
    checks.extend(
        status.problems.iter().map(|problem| check(&problem.kind, Err(problem.message.clone()), &problem.remedy)),
    );
    checks
}
