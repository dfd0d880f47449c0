//! The edits to the provider's DaemonSet, and how they are undone.
//!
//! Its pods must avoid our label. That changes the template, which would roll every pod, so the same write sets
//! `OnDelete`. An annotation records what was there.

use kproxy_policy::names::{ADOPT_NEW_NODES_ANNOTATION, MANAGED_LABEL};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const RECORD: &str = "kproxy/before-adopt";
const AFFINITY: &str = "/spec/template/spec/affinity";
/// From an affinity to its terms, of which a node must match one.
const TERMS: [&str; 3] = ["nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms"];

/// Labels and annotations of the tools that put a DaemonSet back as they know it, and those tools.
const MANAGERS: [(&str, &str); 7] = [
    ("resources.gardener.cloud/origin", "Gardener"),
    ("resources.gardener.cloud/managed-by", "Gardener"),
    ("k0s.k0sproject.io/stack", "k0s"),
    ("argocd.argoproj.io/tracking-id", "Argo CD"),
    ("argocd.argoproj.io/instance", "Argo CD"),
    ("kustomize.toolkit.fluxcd.io/name", "Flux"),
    ("helm.toolkit.fluxcd.io/name", "Flux"),
];
const ADDON_MODE: &str = "addonmanager.kubernetes.io/mode";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct BeforeAdopt {
    update_strategy: Value,
    affinity: Value,
}

fn record(daemon_set: &Value) -> Option<BeforeAdopt> {
    serde_json::from_str(daemon_set["metadata"]["annotations"][RECORD].as_str()?).ok()
}

pub fn is_patched(daemon_set: &Value) -> bool {
    record(daemon_set).is_some()
}

fn is_on_delete(strategy: &Value) -> bool {
    strategy["type"] == "OnDelete"
}

pub fn holds_back_updates(daemon_set: &Value) -> bool {
    is_on_delete(&daemon_set["spec"]["updateStrategy"])
        && record(daemon_set).is_some_and(|record| !is_on_delete(&record.update_strategy))
}

/// Who would undo an edit, and the sign of it.
pub fn manager(daemon_set: &Value) -> Option<String> {
    let metadata = &daemon_set["metadata"];
    let marked = |key: &str| !(metadata["labels"][key].is_null() && metadata["annotations"][key].is_null());
    let entries = |field: &str| metadata[field].as_array().into_iter().flatten();
    if metadata["labels"][ADDON_MODE] == "Reconcile" {
        Some(format!("the add-on manager ({ADDON_MODE}=Reconcile)"))
    } else if let Some((key, tool)) = MANAGERS.iter().find(|(key, _)| marked(key)) {
        Some(format!("{tool} ({key})"))
    } else if entries("managedFields").any(|entry| entry["manager"] == "eks" && entry["operation"] == "Apply") {
        Some("the EKS add-on (field manager `eks`)".into())
    } else {
        let owner = entries("ownerReferences").find(|owner| owner["controller"] == true)?;
        Some(format!("its owner, {} {}", owner["kind"].as_str()?, owner["name"].as_str()?))
    }
}

/// Who would create it again once it is deleted.
pub fn recreator(daemon_set: &Value) -> Option<String> {
    let ensured = daemon_set["metadata"]["labels"][ADDON_MODE] == "EnsureExists";
    manager(daemon_set).or_else(|| ensured.then(|| format!("the add-on manager ({ADDON_MODE}=EnsureExists)")))
}

fn avoidance() -> Value {
    json!({"key": MANAGED_LABEL, "operator": "NotIn", "values": ["true"]})
}

fn affinity(daemon_set: &Value) -> &Value {
    daemon_set.pointer(AFFINITY).unwrap_or(&Value::Null)
}

fn terms(affinity: &Value) -> &[Value] {
    TERMS.iter().fold(affinity, |value, field| &value[field]).as_array().map_or(&[], Vec::as_slice)
}

fn expressions(term: &Value) -> &[Value] {
    term["matchExpressions"].as_array().map_or(&[], Vec::as_slice)
}

/// An empty term matches no node, and would match most with our expression added.
fn admits_label(term: &Value) -> bool {
    let excludes = |expression: &Value| {
        *expression == avoidance() || (expression["key"] == MANAGED_LABEL && expression["operator"] == "DoesNotExist")
    };
    let is_empty = expressions(term).is_empty() && term["matchFields"].as_array().is_none_or(Vec::is_empty);
    !is_empty && !expressions(term).iter().any(excludes)
}

pub fn avoids_label(daemon_set: &Value) -> bool {
    let terms = terms(affinity(daemon_set));
    !terms.is_empty() && !terms.iter().any(admits_label)
}

fn with_terms(affinity: &Value, terms: Vec<Value>) -> Value {
    let mut affinity = affinity.clone();
    *TERMS.iter().fold(&mut affinity, |value, field| &mut value[field]) = terms.into();
    affinity
}

fn avoiding(affinity: &Value) -> Value {
    let narrowed = |term: &Value| {
        let mut term = term.clone();
        term["matchExpressions"] = expressions(&term).iter().cloned().chain([avoidance()]).collect();
        term
    };
    let terms = match terms(affinity) {
        [] => vec![narrowed(&json!({}))],
        terms => terms.iter().map(|term| if admits_label(term) { narrowed(term) } else { term.clone() }).collect(),
    };
    with_terms(affinity, terms)
}

/// For an affinity that the provider has changed since we did.
fn without_avoidance(affinity: &Value) -> Value {
    let widened = |term: &Value| {
        let mut term = term.clone();
        term["matchExpressions"] = expressions(&term).iter().filter(|other| **other != avoidance()).cloned().collect();
        term
    };
    let only_ours = |term: &Value| *term == json!({"matchExpressions": [avoidance()]});
    let mut affinity = affinity.clone();
    if terms(&affinity).iter().any(only_ours) {
        affinity[TERMS[0]][TERMS[1]] = Value::Null;
    } else if !terms(&affinity).is_empty() {
        affinity = with_terms(&affinity, terms(&affinity).iter().map(widened).collect());
    }
    affinity
}

fn set_affinity(template: &mut Value, affinity: Value) {
    if let Some(spec) = template["spec"].as_object_mut() {
        if affinity.is_null() {
            spec.remove("affinity")
        } else {
            spec.insert("affinity".into(), affinity)
        };
    }
}

/// Makes the DaemonSet keep off labelled nodes, without restarting a pod on any other.
pub fn avoid_label(daemon_set: &mut Value) {
    if avoids_label(daemon_set) {
        return;
    }
    // The nodes that joined while it did not avoid the label are to move in waves.
    keep_new_nodes(daemon_set);
    let mut update_strategy = daemon_set["spec"]["updateStrategy"].clone();
    if let Some(earlier) = record(daemon_set).filter(|_| is_on_delete(&update_strategy)) {
        update_strategy = earlier.update_strategy;
    }
    let record = BeforeAdopt { update_strategy, affinity: affinity(daemon_set).clone() };
    set_affinity(&mut daemon_set["spec"]["template"], avoiding(&record.affinity));
    daemon_set["spec"]["updateStrategy"] = json!({"type": "OnDelete"});
    daemon_set["metadata"]["annotations"][RECORD] = json!(record).to_string().into();
}

pub fn gives_up_new_nodes(daemon_set: &Value) -> bool {
    daemon_set["metadata"]["annotations"][ADOPT_NEW_NODES_ANNOTATION] == "true"
}

/// Has the agent of each node that joins adopt it.
pub fn give_up_new_nodes(daemon_set: &mut Value) {
    avoid_label(daemon_set);
    daemon_set["metadata"]["annotations"][ADOPT_NEW_NODES_ANNOTATION] = "true".into();
}

pub fn keep_new_nodes(daemon_set: &mut Value) {
    if let Some(Value::Object(annotations)) = daemon_set.pointer_mut("/metadata/annotations") {
        annotations.remove(ADOPT_NEW_NODES_ANNOTATION);
    }
}

/// The first half of the way back. The strategy follows once the pods count as up to date.
pub fn restore_template(daemon_set: &mut Value) {
    let Some(record) = record(daemon_set) else { return };
    let now = affinity(daemon_set);
    if *now != record.affinity {
        let restored = if *now == avoiding(&record.affinity) { record.affinity } else { without_avoidance(now) };
        set_affinity(&mut daemon_set["spec"]["template"], restored);
    }
}

/// A strategy that someone has set since is theirs, and stays.
pub fn restore_strategy(daemon_set: &mut Value) {
    let Some(record) = record(daemon_set) else { return };
    if is_on_delete(&daemon_set["spec"]["updateStrategy"]) {
        daemon_set["spec"]["updateStrategy"] = record.update_strategy;
    }
    daemon_set["metadata"]["annotations"].as_object_mut().map(|annotations| annotations.remove(RECORD));
}

/// Whether two templates give the same pod. The controller replaces the required node affinity of each pod with one
/// that names its node, so that part makes no difference.
pub fn gives_same_pod(one: &Value, other: &Value) -> bool {
    let essence = |template: &Value| {
        let mut spec = template["spec"].clone();
        spec["affinity"] = with_terms(&spec["affinity"], Vec::new());
        (spec, template["metadata"]["labels"].clone(), template["metadata"]["annotations"].clone())
    };
    essence(one) == essence(other)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn daemon_set(affinity: Value) -> Value {
        let mut template = json!({"spec": {"containers": [{"name": "kube-proxy", "image": "kube-proxy:v1.34.3"}]}});
        set_affinity(&mut template, affinity);
        let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "7%"}});
        json!({"metadata": {"annotations": {}}, "spec": {"updateStrategy": strategy, "template": template}})
    }

    fn term(key: &str) -> Value {
        json!({"matchExpressions": [{"key": key, "operator": "Exists"}]})
    }

    fn restored(mut daemon_set: Value) -> Value {
        restore_template(&mut daemon_set);
        restore_template(&mut daemon_set);
        restore_strategy(&mut daemon_set);
        daemon_set
    }

    #[test]
    fn any_affinity_comes_to_avoid_the_label_and_is_restored_exactly() {
        let by_name = json!({"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["a"]}]});
        let several = with_terms(&Value::Null, vec![term("a"), term("b"), by_name, json!({})]);
        for affinity in [Value::Null, json!({}), json!({"podAntiAffinity": {}}), several] {
            let original = daemon_set(affinity);
            let mut patched = original.clone();
            avoid_label(&mut patched);
            avoid_label(&mut patched);
            assert!(!avoids_label(&original) && avoids_label(&patched) && holds_back_updates(&patched));
            assert!(gives_same_pod(&original["spec"]["template"], &patched["spec"]["template"]));
            assert_eq!(restored(patched), original);
        }
    }

    #[test]
    fn a_term_that_matches_nothing_stays_so() {
        assert_eq!(terms(&avoiding(&with_terms(&Value::Null, vec![json!({}), term("a")])))[0], json!({}));
    }

    #[test]
    fn what_the_provider_changes_meanwhile_is_kept() {
        let mut patched = daemon_set(with_terms(&Value::Null, vec![term("a")]));
        avoid_label(&mut patched);
        set_affinity(&mut patched["spec"]["template"], avoiding(&with_terms(&Value::Null, vec![term("b")])));
        assert_eq!(restored(patched), daemon_set(with_terms(&Value::Null, vec![term("b")])));
    }

    #[test]
    fn a_second_patch_does_not_take_our_own_strategy_for_the_original() {
        let mut patched = daemon_set(Value::Null);
        avoid_label(&mut patched);
        restore_template(&mut patched);
        avoid_label(&mut patched);
        assert_eq!(restored(patched), daemon_set(Value::Null));
    }

    #[test]
    fn an_affinity_that_its_owner_wrote_is_neither_patched_nor_restored() {
        let original = daemon_set(avoiding(&Value::Null));
        let mut patched = original.clone();
        avoid_label(&mut patched);
        assert_eq!((&patched, &restored(patched.clone())), (&original, &original));
    }

    #[test]
    fn a_new_image_is_a_different_pod() {
        let old = &daemon_set(Value::Null)["spec"]["template"];
        let mut new = old.clone();
        new["spec"]["containers"][0]["image"] = "kube-proxy:v1.35.0".into();
        assert!(!gives_same_pod(old, &new));
    }
}
