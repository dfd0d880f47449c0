//! Saves the provider's objects where discovery goes on reading them and deletes them, and brings them back.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::ConfigMap};
use kproxy_policy::{
    config_maps_of, covers, is_provider,
    names::{KUBE_SYSTEM, NAMESPACE, RETIRED_PROVIDER, RETIRED_PROVIDER_KEY},
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, DynamicObject},
};
use serde_json::{Value, json};

use super::{
    guard,
    options::Options,
    provider,
    snapshot::{self, Snapshot},
    summary::Summary,
    waves::set_label,
};
use crate::{
    cluster::{api, dynamic, name_of, update},
    config_map::new_config_map,
    failure::hinted,
};

/// Kubernetes keeps this in every namespace, for every pod.
const ROOT_CA: &str = "kube-root-ca.crt";

/// Before any node is moved.
pub fn check(snapshot: &Snapshot) -> Result<()> {
    match snapshot.providers.iter().find_map(|daemon_set| Some((name_of(daemon_set), provider::recreator(daemon_set)?)))
    {
        None => Ok(()),
        Some((name, tool)) => Err(hinted(
            format!("DaemonSet {KUBE_SYSTEM}/{name} would be created again by {tool}"),
            "turn that off first, or adopt without `--retire-provider`",
        )),
    }
}

pub async fn run(client: &Client, options: Options, summary: &mut Summary) -> Result<()> {
    let (providers, others): (Vec<_>, Vec<_>) = snapshot::daemon_sets(client).await?.into_iter().partition(is_provider);
    let earlier = snapshot::saved(client).await?.unwrap_or_default();
    let is_daemon_set = |object: &&Value| object["kind"] == "DaemonSet";
    // Those of an earlier run too, which may have been interrupted between the deletions.
    let mut names: BTreeSet<_> =
        providers.iter().chain(earlier.iter().filter(is_daemon_set)).flat_map(config_maps_of).collect();
    names.remove(ROOT_CA);
    let mut live: Vec<Value> = providers.iter().map(as_provider_made_it).collect();
    for name in &names {
        live.extend(
            dynamic::<ConfigMap>(client, KUBE_SYSTEM)
                .get_opt(name)
                .await?
                .map(|object| portable(&json!(object), "v1", "ConfigMap")),
        );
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
        let save = update(api(client, NAMESPACE), RETIRED_PROVIDER, |object| {
            let config_map = object.get_or_insert_with(|| new_config_map(RETIRED_PROVIDER));
            config_map.annotations_mut().remove(guard::ALLOW_DELETION);
            config_map.data.get_or_insert_default().insert(RETIRED_PROVIDER_KEY.into(), list.to_string());
            Ok(())
        });
        save.await.context("the provider is not retired")?;
    }
    for object in doomed {
        if !options.dry_run {
            api_of(client, object).delete_opt(name_of(object), &DeleteParams::background()).await?;
        }
        summary.did(format!("save {} in {NAMESPACE}/{RETIRED_PROVIDER}, and delete it", title(object)));
    }
    Ok(())
}

/// Creates the saved objects such that the DaemonSet starts on no node that kproxy serves. They are released after.
/// `edit` makes it avoid the label.
pub async fn bring_back(
    client: &Client,
    snapshot: &Snapshot,
    edit: fn(&mut Value),
    options: Options,
    summary: &mut Summary,
) -> Result<()> {
    let config_maps = snapshot.retired.iter().flatten().filter(|object| object["kind"] == "ConfigMap");
    if options.dry_run {
        snapshot.absent_providers().for_each(|object| summary.did(format!("bring back {}", title(object))));
        return Ok(());
    }
    // Nodes that joined after the retirement have never had the label.
    let newcomers = snapshot.nodes.values().filter(|node| !node.labelled && node.is_ours());
    let newcomers: Vec<_> =
        newcomers.filter(|node| snapshot.absent_providers().any(|set| covers(set, &node.facts))).collect();
    set_label(client, &newcomers, true).await?;
    for saved in config_maps.chain(snapshot.absent_providers()) {
        let mut object = saved.clone();
        if object["kind"] == "DaemonSet" {
            edit(&mut object);
        }
        let create = update(api_of(client, saved), name_of(saved), |live| {
            live.get_or_insert(serde_json::from_value(object.clone())?);
            Ok(())
        });
        if create.await? {
            summary.did(format!("bring back {}", title(saved)));
        }
    }
    guard::delete_saved_provider(client).await
}

fn api_of(client: &Client, object: &Value) -> Api<DynamicObject> {
    let api = if object["kind"] == "DaemonSet" { dynamic::<DaemonSet> } else { dynamic::<ConfigMap> };
    api(client, KUBE_SYSTEM)
}

fn title(object: &Value) -> String {
    format!("{} {KUBE_SYSTEM}/{}", object["kind"].as_str().unwrap_or_default(), name_of(object))
}

fn as_provider_made_it(daemon_set: &Value) -> Value {
    let mut daemon_set = portable(daemon_set, "apps/v1", "DaemonSet");
    provider::keep_new_nodes(&mut daemon_set);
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
