//! Takes what is kproxy's off the Nodes, once no agent is left to write it again.

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use kproxy_policy::names::{NOT_READY_TAINT, READY_CONDITION};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};

use super::{options::Options, summary::Summary};
use crate::{
    cluster::{each, is_not_found, list, update},
    output::count,
};

const PREFIX: &str = "kproxy/";

pub async fn remove(client: &Client, options: Options, summary: &mut Summary) -> Result<()> {
    let api = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::erase::<Node>(&()));
    let mut nodes: Vec<DynamicObject> = list(api.clone(), ListParams::default()).await?;
    nodes.retain(|node| has_condition(node) || unmarked(node) != *node);
    if nodes.is_empty() {
        return Ok(());
    }
    if !options.dry_run {
        let mut outcomes = each(&nodes, |node| clean(&api, node)).await.into_iter().filter_map(Result::err);
        outcomes.find(|error| !is_not_found(error)).map_or(Ok(()), Err)?;
    }
    summary.did(format!("take kproxy's condition, taint and labels off {}", count(nodes.len(), "Node")));
    if nodes.iter().any(|node| unmarked(node).data != node.data) {
        summary.warn(format!("stop registering nodes with the taint {NOT_READY_TAINT}: nothing lifts it any more"));
    }
    Ok(())
}

async fn clean(api: &Api<DynamicObject>, node: &DynamicObject) -> Result<()> {
    let name = node.name_any();
    if has_condition(node) {
        let patch = json!({"status": {"conditions": [{"type": READY_CONDITION, "$patch": "delete"}]}});
        api.patch_status(&name, &PatchParams::default(), &Patch::Strategic(patch)).await?;
    }
    if unmarked(node) != *node {
        let unmark = |node: &mut Option<DynamicObject>| {
            *node = node.as_ref().map(unmarked);
            Ok(())
        };
        update(api.clone(), &name, unmark).await?;
    }
    Ok(())
}

fn has_condition(node: &DynamicObject) -> bool {
    node.data["status"]["conditions"].as_array().into_iter().flatten().any(|it| it["type"] == READY_CONDITION)
}

fn unmarked(node: &DynamicObject) -> DynamicObject {
    let mut node = node.clone();
    for marks in [&mut node.metadata.labels, &mut node.metadata.annotations].into_iter().flatten() {
        marks.retain(|key, _| !key.starts_with(PREFIX));
    }
    if let Some(Value::Array(taints)) = node.data.pointer_mut("/spec/taints") {
        taints.retain(|taint| taint["key"] != NOT_READY_TAINT);
    }
    node
}
