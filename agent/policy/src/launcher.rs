//! Whether a node's kube-proxy can be a static pod, and what a slot makes of one where it cannot.

use std::collections::{BTreeMap, BTreeSet};

use kproxy_gate::{PodId, slot::Assignment};
use serde_json::Value;

use crate::{
    diagnostic::Diagnostic, effective::EffectiveConfig, json, names::CONTAINER, node::StaticPodLimits, variables,
};

const NODE_NAME: &str = "spec.nodeName";

/// What the kubelet would start for this static pod.
pub fn assignment(id: &PodId, pod: &Value, node: &str, manifest: &str) -> Assignment {
    let (container, mut env) = (&pod["spec"]["containers"][0], BTreeMap::<String, String>::new());
    for variable in json::items(&container["env"]) {
        let value = match &variable["valueFrom"] {
            Value::Null => variables::expand(json::text(&variable["value"]), |name| env.get(name).cloned()),
            source if source["fieldRef"]["fieldPath"] == NODE_NAME => node.into(),
            _ => continue,
        };
        env.insert(json::plain(&variable["name"]), value);
    }
    let expand = |word| variables::expand(json::text(word), |name| env.get(name).cloned());
    let command = json::items(&container["command"]).iter().map(expand).collect();
    Assignment { pod: id.clone(), image: json::plain(&container["image"]), command, env, manifest: manifest.into() }
}

/// The overrides that need a pod of their own, on a node that has only slots for this revision.
pub(crate) fn errors(effective: &EffectiveConfig, limits: &StaticPodLimits) -> Vec<Diagnostic> {
    let Some(why) = limits.why_slots(&effective.revision.image) else { return Vec::new() };
    let variable = format!("pod.spec.containers[{CONTAINER}].env");
    let fits = |path: &str, value: &Value| {
        let source = &value["valueFrom"];
        path.starts_with(&variable) && (source.is_null() || source["fieldRef"]["fieldPath"] == NODE_NAME)
    };
    let mut seen = BTreeSet::new();
    let unfit = effective.settings.iter().filter(|it| it.path.starts_with("pod.") && !fits(&it.path, &it.value));
    let errors = unfit.filter_map(|setting| {
        let place = setting.source.place().filter(|place| seen.insert(place.clone()))?;
        let message = format!("`{}` cannot be set where kube-proxy runs in a slot, whose pod is fixed", setting.path);
        let hint = "there a `podPatch` can set only the image, flags and plain variables; give this document a \
                    `nodeSelector` that leaves such nodes out";
        Some(Diagnostic::new(message).with_detail(why.clone()).with_hint(hint).at(Some(place)))
    });
    errors.collect()
}
