//! Saves the provider's objects where discovery goes on reading them and deletes them, and brings them back.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use kproxy_policy::{
    config_maps_of, covers, is_provider,
    names::{KUBE_SYSTEM, NAMESPACE, RETIRED_PROVIDER, RETIRED_PROVIDER_KEY},
};
use serde_json::{Value, json};

use super::{
    Options,
    account::Account,
    provider,
    scene::{self, DAEMON_SETS, Scene},
    waves::set_label,
};
use crate::{
    cluster::{Cluster, Collection, name_of},
    failure::hinted,
    own_key::new_config_map,
};

const OURS: Collection = Collection::CONFIG_MAPS.within(NAMESPACE);
const THEIRS: Collection = Collection::CONFIG_MAPS.within(KUBE_SYSTEM);
/// Kubernetes keeps this in every namespace, for every pod.
const ROOT_CA: &str = "kube-root-ca.crt";

pub async fn saved(cluster: &Cluster) -> Result<Option<Vec<Value>>> {
    cluster.get(OURS, RETIRED_PROVIDER).await?.as_ref().map(items).transpose()
}

fn items(config_map: &Value) -> Result<Vec<Value>> {
    #[derive(serde::Deserialize)]
    struct List {
        items: Vec<serde_json::Map<String, Value>>,
    }
    let text = config_map["data"][RETIRED_PROVIDER_KEY].as_str().unwrap_or_default();
    let list: List = serde_json::from_str(text).map_err(|error| {
        let cause = format!("the provider saved in {NAMESPACE}/{RETIRED_PROVIDER} is damaged: {error}");
        hinted(cause, "create the provider's DaemonSet again, then delete that ConfigMap")
    })?;
    Ok(list.items.into_iter().map(Value::Object).collect())
}

/// Before any node is moved.
pub fn check(scene: &Scene) -> Result<()> {
    match scene.providers.iter().find_map(|daemon_set| Some((name_of(daemon_set), provider::recreator(daemon_set)?))) {
        None => Ok(()),
        Some((name, tool)) => Err(hinted(
            format!("DaemonSet {KUBE_SYSTEM}/{name} would be created again by {tool}"),
            "turn that off first, or adopt without `--retire-provider`",
        )),
    }
}

pub async fn run(cluster: &Cluster, options: Options, account: &mut Account) -> Result<()> {
    let (providers, others): (Vec<_>, Vec<_>) = scene::daemon_sets(cluster).await?.into_iter().partition(is_provider);
    let earlier = saved(cluster).await?.unwrap_or_default();
    let is_daemon_set = |object: &&Value| object["kind"] == "DaemonSet";
    // Those of an earlier run too, which may have been interrupted between the deletions.
    let mut names: BTreeSet<_> =
        providers.iter().chain(earlier.iter().filter(is_daemon_set)).flat_map(config_maps_of).collect();
    names.remove(ROOT_CA);
    let mut live: Vec<Value> = providers.iter().map(as_provider_made_it).collect();
    for name in &names {
        live.extend(cluster.get(THEIRS, name).await?.map(|object| portable(&object, "v1", "ConfigMap")));
    }
    let shared: BTreeSet<_> = others.iter().flat_map(config_maps_of).collect();
    let doomed: Vec<_> =
        live.iter().filter(|object| is_daemon_set(object) || !shared.contains(name_of(object))).collect();
    if doomed.is_empty() {
        return Ok(());
    }

    if !options.dry_run {
        let by_name: BTreeMap<_, _> =
            earlier.iter().chain(&live).map(|object| ((object["kind"].as_str(), name_of(object)), object)).collect();
        let list = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(by_name.into_values())});
        let save = cluster.update(OURS, RETIRED_PROVIDER, |object| {
            let config_map = object.get_or_insert_with(|| new_config_map(RETIRED_PROVIDER));
            config_map["data"][RETIRED_PROVIDER_KEY] = list.to_string().into();
            Ok(())
        });
        save.await.context("the provider is not retired")?;
    }
    for object in doomed {
        if !options.dry_run {
            cluster.delete(collection_of(object), name_of(object)).await?;
        }
        account.did(format!("save {} in {NAMESPACE}/{RETIRED_PROVIDER}, and delete it", title(object)));
    }
    Ok(())
}

/// Creates the saved objects such that the DaemonSet starts on no node that kproxy serves. They are released after.
pub async fn bring_back(cluster: &Cluster, scene: &Scene, options: Options, account: &mut Account) -> Result<()> {
    let config_maps = scene.retired.iter().flatten().filter(|object| object["kind"] == "ConfigMap");
    if options.dry_run {
        scene.absent_providers().for_each(|object| account.did(format!("bring back {}", title(object))));
        return Ok(());
    }
    // Nodes that joined after the retirement have never had the label.
    let newcomers = scene.nodes.values().filter(|node| !node.labelled && node.is_ours());
    let newcomers: Vec<_> =
        newcomers.filter(|node| scene.absent_providers().any(|set| covers(set, &node.facts))).collect();
    set_label(cluster, &newcomers, true).await?;
    for saved in config_maps.chain(scene.absent_providers()) {
        let mut object = saved.clone();
        if object["kind"] == "DaemonSet" {
            provider::avoid_label(&mut object);
        }
        let create = cluster.update(collection_of(saved), name_of(saved), |live| {
            live.get_or_insert_with(|| object.clone());
            Ok(())
        });
        if create.await? {
            account.did(format!("bring back {}", title(saved)));
        }
    }
    cluster.delete(OURS, RETIRED_PROVIDER).await.map(drop)
}

fn collection_of(object: &Value) -> Collection<'static> {
    if object["kind"] == "DaemonSet" { DAEMON_SETS } else { THEIRS }
}

fn title(object: &Value) -> String {
    format!("{} {KUBE_SYSTEM}/{}", object["kind"].as_str().unwrap_or_default(), name_of(object))
}

fn as_provider_made_it(daemon_set: &Value) -> Value {
    let mut daemon_set = portable(daemon_set, "apps/v1", "DaemonSet");
    provider::restore_template(&mut daemon_set);
    provider::restore_strategy(&mut daemon_set);
    daemon_set
}

/// The object without what the server has added, so that it can be created again.
fn portable(object: &Value, api_version: &str, kind: &str) -> Value {
    let mut object = object.clone();
    (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
    object.as_object_mut().map(|fields| fields.remove("status"));
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|field, _| ["name", "namespace", "labels", "annotations"].contains(&field.as_str()));
    }
    object
}
