//! Leaves the cluster: releases every node, has each agent remove its files, then deletes every object of ours.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use kproxy_gate::layout::{MANIFEST_PREFIX, RUN_DIR, STATE_DIR};
use kproxy_policy::names::{
    AGENT_DAEMON_SET, KUBE_SYSTEM, MANAGED_LABEL, NAMESPACE, PREPARE_ANNOTATION, REVISION_LABEL, UNMANAGED_ANNOTATION,
};
use kproxy_proto::PurgeRequest;
use kube::api::ListParams;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    Options,
    account::{Account, Fate},
    decide::{self, Direction, Verdict},
    restore,
    scene::{Node, Scene},
    waves::patch_all,
};
use crate::{
    cluster::{Cluster, Collection, each, is_not_found, name_of, node_of, until},
    failure::causes,
    node::{Agent, answer},
    output::{Progress, count},
    selection::Selection,
};

const NAMESPACES: Collection = Collection::of("v1", "namespaces");
const PART_OF_KPROXY: &str = "app.kubernetes.io/part-of=kproxy";
/// What the chart and its monitoring can put outside our namespace.
const OUTSIDE: [Collection; 10] = [
    Collection::of("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations"),
    Collection::of("admissionregistration.k8s.io/v1", "validatingadmissionpolicybindings"),
    Collection::of("admissionregistration.k8s.io/v1", "validatingadmissionpolicies"),
    Collection::of("rbac.authorization.k8s.io/v1", "clusterrolebindings"),
    Collection::of("rbac.authorization.k8s.io/v1", "clusterroles"),
    Collection::of("rbac.authorization.k8s.io/v1", "rolebindings"),
    Collection::of("rbac.authorization.k8s.io/v1", "roles"),
    Collection::of("monitoring.coreos.com/v1", "podmonitors"),
    Collection::of("monitoring.coreos.com/v1", "prometheusrules"),
    Collection::CONFIG_MAPS,
];
/// An agent refuses to purge until its kube-proxy has stepped aside.
const PURGE_PATIENCE: Duration = Duration::from_secs(60);

const STAYS: &str =
    "kproxy stays installed, as the nodes named may need it; put that right and run this again, or add `--force`";

pub async fn run(cluster: &Cluster, force: bool, options: Options) -> Result<Account> {
    let (scene, all) = (Scene::read(cluster).await?, Selection::all());
    let mut verdicts = decide::verdicts(&scene, &all, Direction::Release)?;
    verdicts.retain(|(_, verdict)| matches!(verdict, Verdict::Refuse(_)));
    let mut account = match verdicts.is_empty() || force {
        true => super::release(cluster, &all, options).await?,
        false => Account::new(options.dry_run, Direction::Release, &verdicts),
    };
    if !account.is_fine() && !force {
        account.warn(STAYS.into());
        return Ok(account);
    }

    let nodes: Vec<&Node> = scene.nodes.values().collect();
    if !options.dry_run {
        let marked = Scene::read(cluster).await?;
        let is_marked = |node: &&Node| node.labelled || node.preparing.is_some() || node.facts.unmanaged;
        let annotations = json!({PREPARE_ANNOTATION: null, UNMANAGED_ANNOTATION: null});
        let unmark = json!({"metadata": {"labels": {MANAGED_LABEL: null}, "annotations": annotations}});
        patch_all(cluster, &Vec::from_iter(marked.nodes.values().filter(is_marked)), unmark).await?;
        restore::where_unneeded(cluster, &Scene::read(cluster).await?, &[], options, &mut account).await?;
    }
    let refusals = purge_nodes(cluster, &nodes, options, &mut account).await?;
    if refusals > 0 && !force {
        account.warn(STAYS.into());
    } else {
        delete_objects(cluster, options, &mut account).await?;
    }
    Ok(account)
}

/// Returns how many agents answered and refused.
async fn purge_nodes(cluster: &Cluster, nodes: &[&Node], options: Options, account: &mut Account) -> Result<usize> {
    let pods = cluster.agent_pods(None).await?;
    let with_pod: BTreeSet<_> = pods.iter().filter_map(node_of).collect();
    let has_files = |node: &&Node| node.report.is_some() || with_pod.contains(node.name());
    let nodes: Vec<&Node> = nodes.iter().copied().filter(has_files).collect();
    let _progress = (!options.dry_run).then(|| Progress::start(format!("Cleaning {}", count(nodes.len(), "node"))));
    let purge = async |node: &Node| if options.dry_run { Ok(None) } else { purge(cluster, node.name(), options).await };
    let mut refusals = 0;
    for (node, outcome) in nodes.iter().zip(each(&nodes, |node| purge(node)).await) {
        match outcome {
            Ok(None) if options.dry_run && !account.nodes.get(node.name()).is_none_or(|(fate, _)| fate.is_fine()) => {}
            Ok(None) => account.settle(node.name(), Fate::Cleaned, ""),
            Ok(Some(refusal)) => {
                refusals += 1;
                account.settle(node.name(), Fate::Refused, refusal);
            }
            Err(error) => {
                let by_hand =
                    format!("on the node, remove the static pods {MANIFEST_PREFIX}*.yaml, {STATE_DIR} and {RUN_DIR}");
                account.settle(node.name(), Fate::Failed, format!("{}; {by_hand}", causes(error.as_ref())));
            }
        }
    }
    Ok(refusals)
}

/// Returns the agent's refusal, if it keeps to it.
async fn purge(cluster: &Cluster, node: &str, options: Options) -> Result<Option<String>> {
    let mut agent = Agent::remote(cluster, node).await?;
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
async fn delete_objects(cluster: &Cluster, options: Options, account: &mut Account) -> Result<()> {
    let progress = Progress::unlogged("Deleting kproxy's objects");
    if let Some(agent) = cluster.get(Collection::DAEMON_SETS.within(NAMESPACE), AGENT_DAEMON_SET).await?
        && let annotations = &agent["metadata"]["annotations"]
        && let Some(release) = annotations["meta.helm.sh/release-name"].as_str()
        && let Some(namespace) =
            annotations["meta.helm.sh/release-namespace"].as_str().filter(|name| *name != NAMESPACE)
    {
        account.warn(format!(
            "Helm keeps its record of the release; drop it with `helm uninstall {release} -n {namespace}`"
        ));
    }
    if cluster.get(NAMESPACES, NAMESPACE).await?.is_some() {
        if !options.dry_run {
            progress.update(format!("Deleting the namespace {NAMESPACE}"));
            delete_namespace(cluster, options, account).await?;
        }
        account.did(format!("delete the namespace {NAMESPACE}, with the overrides and every token"));
    }

    let labelled = ListParams::default().labels(PART_OF_KPROXY);
    let leftovers = [
        (Collection::PODS.within(KUBE_SYSTEM), ListParams::default().labels(REVISION_LABEL)),
        (
            Collection::of("v1", "events").within("default"),
            ListParams::default().fields(&format!("source={AGENT_DAEMON_SET}")),
        ),
    ];
    let mut deleted = 0;
    for (kind, which) in OUTSIDE.map(|kind| (kind, labelled.clone())).into_iter().chain(leftovers) {
        let listed = cluster.list(kind, &which).await;
        let mut objects = listed.or_else(|error| if is_not_found(&error) { Ok(Vec::new()) } else { Err(error) })?;
        objects.retain(|object| object["metadata"]["namespace"] != NAMESPACE);
        deleted += objects.len();
        if !options.dry_run {
            let deletions = each(&objects, |object| {
                cluster.delete_now(
                    Collection { namespace: object["metadata"]["namespace"].as_str(), ..kind },
                    name_of(object),
                )
            });
            deletions.await.into_iter().try_for_each(|outcome| outcome.map(drop))?;
        }
    }
    if deleted > 0 {
        account.did(format!("delete {} outside that namespace", count(deleted, "object")));
    }
    Ok(())
}

async fn delete_namespace(cluster: &Cluster, options: Options, account: &Account) -> Result<()> {
    let (pods, away) = (Collection::PODS.within(NAMESPACE), BTreeSet::from_iter(account.troubled()));
    cluster.delete(NAMESPACES, NAMESPACE).await?;
    until(&format!("the namespace {NAMESPACE} to go"), options.patience(), async || {
        // No kubelet confirms the end of a pod on a node that is away, and the namespace would wait for ever.
        for pod in cluster.list(pods, &ListParams::default()).await? {
            if node_of(&pod).is_some_and(|node| away.contains(node)) {
                cluster.delete_now(pods, name_of(&pod)).await?;
            }
        }
        Ok(cluster.get(NAMESPACES, NAMESPACE).await?.is_none().then_some(()))
    })
    .await
}
