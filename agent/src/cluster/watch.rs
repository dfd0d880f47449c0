//! Following a few objects.

use std::{collections::BTreeMap, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use kproxy_fleet::backoff;
use kproxy_policy::names::{NAMESPACE, READY_CONDITION, SLOTS_DAEMON_SET};
use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::watcher::{self, Event, watcher},
};
use serde_json::Value;

use super::client::{Api, cause};

const LIST_TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_WAIT: Duration = Duration::from_secs(16);
/// A watch that lasted this long has recovered from whatever came before.
const RECOVERED_AFTER: Duration = Duration::from_secs(30);
const PAGE: u32 = 20;
/// On average.
const SEARCH_INTERVAL: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    Node(String),
    /// A provider's DaemonSet.
    Provider {
        namespace: String,
        name: String,
    },
    /// They are listed now and then, as a watch would bring every agent each update of every DaemonSet.
    Providers {
        namespace: String,
    },
    /// Of this node.
    SlotsPod(String),
    ConfigMap {
        namespace: String,
        name: String,
    },
}

/// All the objects that matter, or why they cannot be had.
pub type Update = Result<Vec<Value>, String>;

/// An update after every listing, and after every change that matters. An error is followed by a new listing, since
/// only that shows that the watch is well again.
pub fn follow(api: &Api, subject: Subject) -> BoxStream<'static, Update> {
    let (group, kind, namespace, name) = match &subject {
        Subject::Node(name) => ("", "Node", None, Some(name)),
        Subject::Provider { namespace, name } => ("apps", "DaemonSet", Some(namespace.as_str()), Some(name)),
        Subject::Providers { namespace } => ("apps", "DaemonSet", Some(namespace.as_str()), None),
        Subject::SlotsPod(_) => ("", "Pod", Some(NAMESPACE), None),
        Subject::ConfigMap { namespace, name } => ("", "ConfigMap", Some(namespace.as_str()), Some(name)),
    };
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
    let objects = match namespace {
        Some(namespace) => kube::Api::namespaced_with(api.client(), namespace, &resource),
        None => kube::Api::all_with(api.client(), &resource),
    };
    let field_selector = match &subject {
        Subject::SlotsPod(node) => Some(format!("spec.nodeName={node},spec.serviceAccountName={SLOTS_DAEMON_SET}")),
        _ => name.map(|name| format!("metadata.name={name}")),
    };
    let config = watcher::Config { field_selector, page_size: name.is_none().then_some(PAGE), ..Default::default() };
    let follower = Follower {
        objects,
        config,
        resource,
        only_lists: matches!(subject, Subject::Providers { .. }),
        session: None,
        wait: Box::new(backoff(LONGEST_WAIT)),
        pause: Duration::ZERO,
    };
    futures::stream::unfold(follower, async |mut follower| Some((follower.next().await, follower))).boxed()
}

struct Follower {
    objects: kube::Api<DynamicObject>,
    config: watcher::Config,
    resource: ApiResource,
    only_lists: bool,
    session: Option<Session>,
    wait: Box<dyn FnMut() -> Duration + Send>,
    pause: Duration,
}

struct Session {
    events: BoxStream<'static, watcher::Result<Event<DynamicObject>>>,
    began: tokio::time::Instant,
    listed: bool,
    known: BTreeMap<String, Value>,
}

impl Follower {
    async fn next(&mut self) -> Update {
        loop {
            let mut session = match self.session.take() {
                Some(session) => session,
                None => {
                    tokio::time::sleep(self.pause).await;
                    let events = watcher(self.objects.clone(), self.config.clone()).boxed();
                    Session { events, began: tokio::time::Instant::now(), listed: false, known: BTreeMap::new() }
                }
            };
            match session.next_change(&self.resource).await {
                Ok(()) if self.only_lists => {
                    self.wait = Box::new(backoff(LONGEST_WAIT));
                    self.pause = SEARCH_INTERVAL.mul_f64(0.5 + fastrand::f64());
                    return Ok(session.known.into_values().collect());
                }
                Ok(()) => return Ok(self.session.insert(session).known.values().cloned().collect()),
                Err(trouble) => {
                    if session.listed && session.began.elapsed() > RECOVERED_AFTER {
                        self.wait = Box::new(backoff(LONGEST_WAIT));
                    }
                    self.pause = (self.wait)();
                    if let Some(trouble) = trouble {
                        return Err(trouble);
                    }
                }
            }
        }
    }
}

impl Session {
    /// `Err(None)` if the watch has merely grown too old to go on.
    async fn next_change(&mut self, resource: &ApiResource) -> Result<(), Option<String>> {
        loop {
            let patience = if self.listed { Duration::MAX } else { LIST_TIMEOUT };
            let event = tokio::time::timeout(patience, self.events.next()).await.ok().flatten();
            let changed = match event.ok_or_else(|| "the API server did not answer in time".to_owned())? {
                Err(watcher::Error::WatchError(status)) if status.code == 410 => return Err(None),
                Err(error) => return Err(Some(cause(&error))),
                Ok(Event::Init) => false,
                Ok(Event::InitDone) => !std::mem::replace(&mut self.listed, true),
                Ok(Event::Delete(object)) => self.known.remove(&object.name_any()).is_some(),
                Ok(Event::Apply(object) | Event::InitApply(object)) => {
                    let (name, now) = (object.name_any(), essence(object, resource));
                    let before = self.known.remove(&name);
                    let changed = before != now;
                    self.known.extend(now.map(|now| (name, now)));
                    changed
                }
            };
            if changed && self.listed {
                return Ok(());
            }
        }
    }
}

/// The object without what changes at rest, or `None` if it does not matter.
fn essence(mut object: DynamicObject, resource: &ApiResource) -> Option<Value> {
    (object.metadata.managed_fields, object.metadata.resource_version) = (None, None);
    object.annotations_mut().remove("kubectl.kubernetes.io/last-applied-configuration");
    // Items of a list come without their kind.
    object.types = Some(kube::api::TypeMeta { api_version: resource.api_version.clone(), kind: resource.kind.clone() });
    let mut object = serde_json::to_value(object).ok()?;
    if let Some(status) = object.get_mut("status").and_then(Value::as_object_mut).filter(|_| resource.kind != "Pod") {
        status.retain(|field, _| ["addresses", "allocatable", "conditions", "nodeInfo"].contains(&field.as_str()));
        if let Some(conditions) = status.get_mut("conditions").and_then(Value::as_array_mut) {
            conditions.retain(|condition| condition["type"] == READY_CONDITION);
        }
    }
    (resource.kind != "DaemonSet" || kproxy_policy::is_kube_proxy_daemon_set(&object)).then_some(object)
}
