//! Why a node has no running agent, and what to do. Only its pod and the kubelet's events can tell.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Event, Node, Pod};
use kproxy_policy::names::{AGENT_DAEMON_SET, NAMESPACE};
use kube::{Client, ResourceExt, api::ListParams};

use super::calls::{api, list};

/// A pod that starts well often has a warning or two in its first seconds.
const PATIENCE: SignedDuration = SignedDuration::from_secs(60);
/// The labels by which the chart keeps the agent off nodes that are no machines.
const VIRTUAL: [(&str, &str); 3] =
    [("eks.amazonaws.com/compute-type", "fargate"), ("type", "virtual-kubelet"), ("liqo.io/type", "virtual-node")];

/// The last warning about each object in our namespace, by its name.
#[derive(Default)]
pub struct Warnings(BTreeMap<String, Event>);

impl Warnings {
    /// Whoever may not read events gets a shorter explanation.
    pub async fn read(client: &Client) -> Self {
        let which = ListParams::default().fields("type=Warning");
        let mut events: Vec<Event> = list(api::<Event>(client, NAMESPACE), which).await.unwrap_or_default();
        events.sort_by_key(|event| event.last_timestamp.as_ref().map(|time| time.0));
        Self(events.into_iter().filter_map(|event| Some((event.involved_object.name.clone()?, event))).collect())
    }

    fn about(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.message.as_deref()
    }

    pub fn of_node_without_pod(&self, node: &Node) -> String {
        let label = |name: &str| node.labels().get(name).map(String::as_str);
        if VIRTUAL.iter().any(|(name, value)| label(name) == Some(value)) {
            "it is a virtual node, which needs none".into()
        } else if label("kubernetes.io/os").is_some_and(|os| os != "linux") {
            "kproxy runs only on Linux".into()
        } else if let Some(refusal) = self.about(AGENT_DAEMON_SET) {
            format!("its pod was refused: {refusal}; allow privileged, node-critical pods in {NAMESPACE}")
        } else {
            "install the chart, or check its `nodeSelector` and `affinity`".into()
        }
    }

    /// `None` if it runs, or may yet start by itself.
    pub fn of_pod(&self, pod: &Pod, now: Timestamp) -> Option<String> {
        let (name, status) = (pod.name_any(), pod.status.as_ref()?);
        let describe = format!("see `kubectl -n {NAMESPACE} describe pod {name}`");
        let container = status.container_statuses.iter().flatten().next();
        let state = container.and_then(|it| it.state.as_ref());
        let waiting = state.and_then(|it| it.waiting.as_ref());
        let last_run = container.and_then(|it| it.last_state.as_ref());
        let exit = state.into_iter().chain(last_run).find_map(|it| it.terminated.as_ref());
        let unscheduled =
            status.conditions.iter().flatten().find(|it| it.type_ == "PodScheduled" && it.status == "False");
        let message = waiting.and_then(|it| it.message.as_deref()).or(status.message.as_deref()).unwrap_or_default();

        let (cause, remedy) = match (waiting.and_then(|it| it.reason.as_deref()), unscheduled, exit) {
            _ if pod.metadata.deletion_timestamp.is_some() || state.is_some_and(|it| it.running.is_some()) => {
                return None;
            }
            (_, Some(condition), _) => (
                format!("its pod cannot be scheduled: {}", condition.message.as_deref().unwrap_or_default()),
                "make room on the node, or free the chart's `http.port` there".into(),
            ),
            (Some(reason), ..) if reason.contains("Image") => (
                format!("its image cannot be pulled: {message}"),
                "check the chart's `image` and `imagePullSecrets`".into(),
            ),
            (None | Some("CrashLoopBackOff"), _, Some(exit)) => {
                let last_line =
                    exit.message.as_deref().and_then(|log| log.lines().next_back()).or(exit.reason.as_deref());
                let cause = format!("it exits with status {}: {}", exit.exit_code, last_line.unwrap_or_default());
                (cause, format!("see `kubectl -n {NAMESPACE} logs {name} --previous`"))
            }
            _ => {
                let is_late = pod.creation_timestamp().is_some_and(|created| now.duration_since(created.0) > PATIENCE);
                let cause = Some(message).filter(|it| !it.is_empty()).or(self.about(&name).filter(|_| is_late))?;
                let remedy = match cause {
                    _ if cause.contains("hostPath") => {
                        "unset the chart's `paths`, so that each node finds its own".into()
                    }
                    _ if cause.contains("shared or slave") => "run `mount --make-rshared /` on the node".into(),
                    _ => describe,
                };
                (format!("its pod cannot start: {cause}"), remedy)
            }
        };
        Some(format!("{}; {remedy}", cause.trim_end_matches('.')))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn each_obstacle_comes_with_its_remedy_and_a_young_pod_gets_time() {
        let event = json!({"metadata": {}, "involvedObject": {}, "message": "hostPath type check failed"});
        let warnings = Warnings([("a".into(), from_value(event).unwrap())].into());
        let told = |status: Value, age| {
            let pod = json!({"metadata": {"name": "a", "creationTimestamp": "1970-01-01T00:00:00Z"}, "status": status});
            warnings.of_pod(&from_value(pod).unwrap(), Timestamp::from_second(age).unwrap()).unwrap_or_default()
        };
        let waiting = |reason: &str, message: &str| {
            let exit = json!({"terminated": {"exitCode": 1, "message": "starting\ncannot listen\n"}});
            json!({"containerStatuses": [{"state": {"waiting": {"reason": reason, "message": message}}, "lastState": exit}]})
        };
        assert_eq!(told(waiting("ContainerCreating", ""), 30), "");
        assert_eq!(told(json!({"containerStatuses": [{"state": {"running": {}}}]}), 90), "");
        for (status, words) in [
            (waiting("ContainerCreating", ""), "check failed; unset the chart's `paths`"),
            (waiting("ImagePullBackOff", "no such tag"), "no such tag; check the chart's `image`"),
            (waiting("CrashLoopBackOff", "back-off"), "status 1: cannot listen; see `kubectl"),
            (waiting("CreateContainerError", "not a shared or slave mount"), "--make-rshared"),
            (json!({"phase": "Failed", "message": "Pod was rejected."}), "rejected; see `kubectl"),
        ] {
            let told = told(status, 90);
            assert!(told.contains(words), "{told}");
        }
    }
}
