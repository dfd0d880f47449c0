//! Leaves the cluster: releases every node, has each agent remove its files, then deletes every object of ours.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{Namespace, Pod},
};
use kproxy_gate::layout::{MANIFEST_PREFIX, RUN_DIR, STATE_DIR};
use kproxy_policy::names::{
    AGENT_DAEMON_SET, KUBE_SYSTEM, MANAGED_LABEL, NAMESPACE, PREPARE_ANNOTATION, REVISION_LABEL, UNMANAGED_ANNOTATION,
};
use kproxy_proto::PurgeRequest;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams},
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    decide::{self, Decision, Direction},
    guard, marks,
    options::Options,
    restore,
    snapshot::{NodeInfo, Snapshot},
    summary::{NodeResult, Summary},
    transfer,
    waves::patch_all,
};
use crate::{
    arguments::Selection,
    cluster::{
        agents::{agent_pods, node_of},
        api, dynamic, each, is_not_found, list, until,
    },
    failure::causes,
    node::{AgentClient, answer},
    output::{Spinner, count},
};

const PART_OF_KPROXY: &str = "app.kubernetes.io/part-of=kproxy";
/// What the chart and its monitoring can put outside our namespace, by API group. All are at `v1`.
const OUTSIDE: [(&str, &[&str]); 4] = [
    (
        "admissionregistration.k8s.io",
        &["ValidatingWebhookConfiguration", "ValidatingAdmissionPolicyBinding", "ValidatingAdmissionPolicy"],
    ),
    ("rbac.authorization.k8s.io", &["ClusterRoleBinding", "ClusterRole", "RoleBinding", "Role"]),
    ("monitoring.coreos.com", &["PodMonitor", "PrometheusRule"]),
    ("", &["ConfigMap"]),
];
/// An agent refuses to purge until its kube-proxy has stepped aside.
const PURGE_PATIENCE: Duration = Duration::from_secs(60);

const STAYS: &str =
    "kproxy stays installed, as the nodes named may need it; put that right and run this again, or add `--force`";

pub async fn run(client: &Client, force: bool, options: Options) -> Result<Summary> {
    let (snapshot, all) = (Snapshot::read(client).await?, Selection::all());
    let mut decisions = decide::decisions(&snapshot, &all, Direction::Release)?;
    decisions.retain(|(_, decision)| matches!(decision, Decision::Refuse(_)));
    let mut summary = match decisions.is_empty() || force {
        true => transfer::release(client, &all, options).await?,
        false => Summary::new(options.dry_run, Direction::Release, &decisions),
    };
    if !summary.is_fine() && !force {
        summary.warn(STAYS.into());
        return Ok(summary);
    }

    let nodes: Vec<&NodeInfo> = snapshot.nodes.values().collect();
    if !options.dry_run {
        let marked = Snapshot::read(client).await?;
        let is_marked = |node: &&NodeInfo| node.labelled || node.preparing.is_some() || node.facts.unmanaged;
        let annotations = json!({PREPARE_ANNOTATION: null, UNMANAGED_ANNOTATION: null});
        let unmark = json!({"labels": {MANAGED_LABEL: null}, "annotations": annotations});
        patch_all(client, &Vec::from_iter(marked.nodes.values().filter(is_marked)), unmark).await?;
        restore::where_unneeded(client, &Snapshot::read(client).await?, &[], options, &mut summary).await?;
    }
    let refusals = purge_nodes(client, &nodes, options, &mut summary).await?;
    if refusals > 0 && !force {
        summary.warn(STAYS.into());
    } else {
        delete_objects(client, options, &mut summary).await?;
        marks::remove(client, options, &mut summary).await?;
    }
    Ok(summary)
}

/// Returns how many agents answered and refused.
async fn purge_nodes(client: &Client, nodes: &[&NodeInfo], options: Options, summary: &mut Summary) -> Result<usize> {
    let pods = agent_pods(client, None).await?;
    let with_pod: BTreeSet<_> = pods.iter().filter_map(node_of).collect();
    let has_files = |node: &&NodeInfo| node.report.is_some() || with_pod.contains(node.name());
    let nodes: Vec<&NodeInfo> = nodes.iter().copied().filter(has_files).collect();
    let _spinner = (!options.dry_run).then(|| Spinner::start(format!("Cleaning {}", count(nodes.len(), "node"))));
    let purge =
        async |node: &NodeInfo| if options.dry_run { Ok(None) } else { purge(client, node.name(), options).await };
    let mut refusals = 0;
    for (node, result) in nodes.iter().zip(each(&nodes, |node| purge(node)).await) {
        match result {
            Ok(None)
                if options.dry_run && !summary.nodes.get(node.name()).is_none_or(|(result, _)| result.is_fine()) => {}
            Ok(None) => summary.record(node.name(), NodeResult::Cleaned, ""),
            Ok(Some(refusal)) => {
                refusals += 1;
                summary.record(node.name(), NodeResult::Refused, refusal);
            }
            Err(error) => {
                let by_hand =
                    format!("on the node, remove the static pods {MANIFEST_PREFIX}*.yaml, {STATE_DIR} and {RUN_DIR}");
                summary.record(node.name(), NodeResult::Failed, format!("{}; {by_hand}", causes(error.as_ref())));
            }
        }
    }
    Ok(refusals)
}

/// Returns the agent's refusal, if it keeps to it.
async fn purge(client: &Client, node: &str, options: Options) -> Result<Option<String>> {
    let mut agent = AgentClient::remote(client, node).await?;
    let start = Instant::now();
    loop {
        match agent.client.purge(PurgeRequest {}).await {
            Err(status) if status.code() == tonic::Code::FailedPrecondition => {
                if start.elapsed() > options.timeout.unwrap_or(PURGE_PATIENCE) {
                    return Ok(Some(status.message().into()));
                }
                sleep(Duration::from_secs(1)).await;
            }
            reply => return answer(reply).map(|_| None),
        }
    }
}

/// The agents go first, so that they still have their rights while they stop, and write nothing afterwards.
async fn delete_objects(client: &Client, options: Options, summary: &mut Summary) -> Result<()> {
    let spinner = Spinner::unlogged("Deleting kproxy's objects");
    if let Some(agent) = dynamic::<DaemonSet>(client, NAMESPACE).get_opt(AGENT_DAEMON_SET).await?
        && let Some(release) = agent.annotations().get("meta.helm.sh/release-name")
        && let Some(namespace) =
            agent.annotations().get("meta.helm.sh/release-namespace").filter(|name| *name != NAMESPACE)
    {
        summary.warn(format!(
            "Helm keeps its record of the release; drop it with `helm uninstall {release} -n {namespace}`"
        ));
    }
    if !options.dry_run {
        guard::remove(client).await?;
    }
    if Api::<Namespace>::all(client.clone()).get_opt(NAMESPACE).await?.is_some() {
        if !options.dry_run {
            spinner.update(format!("Deleting the namespace {NAMESPACE}"));
            delete_namespace(client, options, summary).await?;
        }
        summary.did(format!("delete the namespace {NAMESPACE}, with the overrides and every token"));
    }

    let labelled = OUTSIDE.iter().flat_map(|(group, kinds)| kinds.iter().map(move |kind| (*group, *kind)));
    let labelled = labelled.map(|kind| (kind, None, ListParams::default().labels(PART_OF_KPROXY)));
    let leftovers = [
        (("", "Pod"), Some(KUBE_SYSTEM), ListParams::default().labels(REVISION_LABEL)),
        (("", "Event"), Some("default"), ListParams::default().fields(&format!("source={AGENT_DAEMON_SET}"))),
    ];
    let mut deleted = 0;
    for ((group, kind), namespace, which) in labelled.chain(leftovers) {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
        let within = |namespace: Option<&str>| match namespace {
            Some(namespace) => Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource),
            None => Api::all_with(client.clone(), &resource),
        };
        let listed = list::<_, DynamicObject>(within(namespace), which).await;
        let mut objects = listed.or_else(|error| if is_not_found(&error) { Ok(Vec::new()) } else { Err(error) })?;
        objects.retain(|object| object.metadata.namespace.as_deref() != Some(NAMESPACE));
        deleted += objects.len();
        if !options.dry_run {
            let deletions =
                each(&objects, |object| delete_now(within(object.metadata.namespace.as_deref()), object.name_any()));
            deletions.await.into_iter().collect::<Result<()>>()?;
        }
    }
    if deleted > 0 {
        summary.did(format!("delete {} outside that namespace", count(deleted, "object")));
    }
    Ok(())
}

async fn delete_namespace(client: &Client, options: Options, summary: &Summary) -> Result<()> {
    let (namespaces, away) = (Api::<Namespace>::all(client.clone()), BTreeSet::from_iter(summary.troubled()));
    until("the admission policy against removal to go", options.patience(), async || {
        match namespaces.delete_opt(NAMESPACE, &DeleteParams::background()).await {
            Err(error) if guard::is_refusal(&error) => Ok(None),
            deleted => Ok(Some(deleted?)),
        }
    })
    .await?;
    until(&format!("the namespace {NAMESPACE} to go"), options.patience(), async || {
        // No kubelet confirms the end of a pod on a node that is away, and the namespace would wait for ever.
        for pod in list(api::<Pod>(client, NAMESPACE), ListParams::default()).await? {
            if node_of(&pod).is_some_and(|node| away.contains(node)) {
                delete_now(dynamic::<Pod>(client, NAMESPACE), pod.name_any()).await?;
            }
        }
        Ok(namespaces.get_opt(NAMESPACE).await?.is_none().then_some(()))
    })
    .await
}

/// Without waiting for a pod's kubelet, and as a kubelet would, which the policy on mirror pods allows.
async fn delete_now(api: Api<DynamicObject>, name: String) -> Result<()> {
    Ok(api.delete_opt(&name, &DeleteParams::default().grace_period(0)).await.map(drop)?)
}
