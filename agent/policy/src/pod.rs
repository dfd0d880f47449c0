//! The pod that every source is laid over, and the checks that span several of its fields.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    claim::{Claim, POD, PROGRAM, Path, Source, Step},
    compose::{Composed, Fault},
    diagnostic::{Diagnostic, quoted},
    json,
    names::CONTAINER,
    units, variables,
};

/// The volumes that kube-proxy needs from the host: name, and path in the container.
pub(crate) const XTABLES_LOCK: (&str, &str) = ("xtables-lock", "/run/xtables.lock");
pub(crate) const MODULES: (&str, &str) = ("lib-modules", "/lib/modules");
/// kube-proxy exits at once when told to, and leaves its rules in place.
const GRACE_SECONDS: u32 = 5;

fn mount(path: &str) -> Path {
    Path::container().join("volumeMounts").item("mountPath", path)
}

pub(crate) fn default_claims() -> Vec<Claim> {
    let mut claims = vec![
        (Path::of(PROGRAM), json!("/usr/local/bin/kube-proxy")),
        (Path::of(POD).join("spec.terminationGracePeriodSeconds"), json!(GRACE_SECONDS)),
        // The Services' variables would only grow the environment, and make the kubelet wait for the API server.
        (Path::of(POD).join("spec.enableServiceLinks"), json!(false)),
        (Path::volume(XTABLES_LOCK.0).join("hostPath.type"), json!("FileOrCreate")),
        (mount(MODULES.1).join("readOnly"), json!(true)),
    ];
    for (name, path) in [XTABLES_LOCK, MODULES] {
        claims.push((Path::volume(name).join("hostPath.path"), json!(path)));
        claims.push((mount(path).join("name"), json!(name)));
    }
    claims.into_iter().map(|(path, value)| Claim::new(path, value, Source::Default)).collect()
}

/// What existing dashboards select kube-proxy by, when no provider says otherwise.
pub(crate) fn default_label() -> Claim {
    Claim::new(Path::of(POD).join("metadata.labels.k8s-app"), "kube-proxy", Source::Default)
}

/// What is wrong within one value that is claimed whole.
pub(crate) fn contradictions(claim: &Claim) -> Option<Diagnostic> {
    let value = &claim.value;
    let is_primary = |range: &Value| range == "primary";
    let bad_toleration = |toleration: &Value| match toleration["operator"] == "Exists" {
        true => !json::text(&toleration["value"]).is_empty(),
        false => toleration["key"].is_null(),
    };
    let fault = match claim.path.0.as_slice() {
        [.., Step::Field(list), Step::Item(..)] if list == "env" && value["valueFrom"].is_object() => {
            let sources =
                json::fields(&value["valueFrom"]).count() + usize::from(!json::text(&value["value"]).is_empty());
            (sources != 1).then_some("needs either `value` or one source under `valueFrom`")
        }
        [.., Step::Field(name)] if name == "seccompProfile" || name == "appArmorProfile" => {
            ((value["type"] == "Localhost") != value["localhostProfile"].is_string())
                .then_some("takes `localhostProfile` with the type Localhost, and only then")
        }
        [.., Step::Field(name)] if name == "tolerations" && json::items(value).iter().any(bad_toleration) => {
            Some("needs a `key` with the operator Equal, and no `value` with Exists")
        }
        _ if claim.path.is("kubeProxy.config.nodePortAddresses") => {
            let ranges = json::items(value);
            (ranges.len() > 1 && ranges.iter().any(is_primary)).then_some("takes `primary` alone, or CIDRs")
        }
        _ => None,
    };
    fault.map(|fault| claim.error(format!("`{}` {fault}", claim.path)))
}

pub(crate) fn is_storage(claim: &Claim) -> bool {
    claim.path.0.iter().any(|step| matches!(step, Step::Field(name) if name == "volumes" || name == "volumeMounts"))
}

/// What a claim on a mount or volume lacks, where `has` tells which other paths are set.
pub(crate) fn loose_end(claim: &Claim, has: impl Fn(&Path) -> bool) -> Option<Diagnostic> {
    let is_volume =
        |name: &str| has(&Path::volume(name).join("hostPath.path")) || has(&Path::volume(name).join("emptyDir"));
    let message = match claim.path.under(POD)? {
        _ if claim.value.is_null() => return None,
        [_, _, Step::Item(..), Step::Field(list), Step::Item(_, path), Step::Field(field)]
            if list == "volumeMounts" =>
        {
            match json::text(&claim.value) {
                name if field == "name" && !is_volume(name) => format!("there is no volume {} to mount", quoted(name)),
                _ if !has(&mount(path).join("name")) => format!("the mount at {} names no volume", quoted(path)),
                _ => return None,
            }
        }
        [_, Step::Field(list), Step::Item(_, name), ..] if list == "volumes" && !is_volume(name) => {
            format!("the volume {} has no `hostPath.path` or `emptyDir`", quoted(name))
        }
        _ => return None,
    };
    Some(claim.error(message).with_hint("give each mount a `name`, and a volume of that name under `spec.volumes`"))
}

/// What the kubelet would refuse in the composed pod.
pub(crate) fn faults<'a>(composed: &Composed<'a>) -> Vec<Fault<'a>> {
    let loose = |claim: &'a Claim| {
        let error = loose_end(claim, |path| composed.has(path))?;
        if error.place().is_some() {
            return Some(Fault { error, claims: vec![claim] });
        }
        // Our own mounts and volumes are whole, unless a patch removed a part.
        let claims: Vec<_> = composed.removals().filter(|removal| is_storage(removal)).collect();
        Some(Fault { error: error.at(claims.first().and_then(|removal| removal.source.place())), claims })
    };
    let mut faults: Vec<_> = composed.claims().filter_map(loose).collect();
    let mut clash = |claim: &'a Claim, other: Option<&'a Claim>, message: String| {
        let claims: Vec<_> = std::iter::once(claim).chain(other).collect();
        let error = claims.iter().fold(Diagnostic::new(message), |error, claim| error.at(claim.source.place()));
        faults.push(Fault { error, claims });
    };
    let has_name_servers = !json::items(composed.value("kubeProxy.podPatch.spec.dnsConfig.nameservers")).is_empty();
    let amount = |claim: &Claim| units::thousandths(&claim.value);
    for claim in composed.claims() {
        match claim.path.under(POD).unwrap_or_default() {
            [.., Step::Field(resources), Step::Field(kind), Step::Field(name)]
                if resources == "resources" && kind == "limits" =>
            {
                let request = composed.get(&Path::container().join("resources.requests").field(name));
                if let Some(request) = request.filter(|request| amount(request) > amount(claim)) {
                    let request_text = format!("{} ({})", json::plain(&request.value), request.source);
                    clash(claim, Some(request), format!("the limit on {name} is below its request, {request_text}"));
                }
            }
            [_, _, Step::Item(_, name), Step::Field(source)] if source == "emptyDir" => {
                if let Some(other) = composed.get(&Path::volume(name).join("hostPath.path")) {
                    let message = format!("the volume {} is also a hostPath; add `hostPath: null`", quoted(name));
                    clash(claim, Some(other), message);
                }
            }
            [_, Step::Field(name)] if name == "dnsPolicy" && claim.value == "None" && !has_name_servers => {
                clash(claim, None, "`dnsPolicy: None` needs `dnsConfig.nameservers`".into());
            }
            _ => {}
        }
    }
    faults
}

/// The composed pod, with what no source can change.
pub(crate) fn build(composed: &Composed) -> Value {
    let mut pod = composed.tree(POD);
    let spec = &mut pod["spec"];
    spec["hostNetwork"] = true.into();
    // The kubelet reads only the number, and the API server refuses a mirror pod whose class disagrees.
    spec["priorityClassName"] = "system-node-critical".into();
    spec["priority"] = 2_000_001_000.into();
    let (tolerations, everything) = (json::list_mut(&mut spec["tolerations"]), json!({ "operator": "Exists" }));
    if !tolerations.contains(&everything) {
        tolerations.push(everything);
    }
    let container = container_mut(&mut pod);
    container["imagePullPolicy"] = "IfNotPresent".into();
    container["securityContext"]["privileged"] = true.into();
    // Whatever user the image names.
    container["securityContext"]["runAsUser"] = 0.into();
    if let Some(Value::Array(env)) = container.get_mut("env") {
        *env = in_order_of_use(std::mem::take(env));
    }
    pod
}

pub(crate) fn container_mut(pod: &mut Value) -> &mut Value {
    let containers = json::list_mut(json::field_mut(json::field_mut(pod, "spec"), "containers"));
    containers.resize(1, json!({ "name": CONTAINER }));
    &mut containers[0]
}

/// The kubelet expands `$(VAR)` only from earlier variables, so each goes after those that it uses.
fn in_order_of_use(env: Vec<Value>) -> Vec<Value> {
    let names: Vec<_> = env.iter().map(|variable| json::plain(&variable["name"])).collect();
    let mut waiting: BTreeMap<_, _> = names.iter().cloned().zip(env).collect();
    let mut ordered = Vec::new();
    for name in names {
        let with_uses = |variable: Value| (variables::used_in(json::text(&variable["value"])), variable);
        let mut stack = Vec::from_iter(waiting.remove(&name).map(with_uses));
        while let Some((uses, _)) = stack.last_mut() {
            match uses.pop() {
                Some(used) => stack.extend(waiting.remove(&used).map(with_uses)),
                None => ordered.extend(stack.pop().map(|(_, variable)| variable)),
            }
        }
    }
    ordered
}
