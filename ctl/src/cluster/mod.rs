//! The API server. Objects are plain JSON, so that no field is lost, and every call has a deadline.

mod connection;
mod object;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
pub use connection::Connection;
use futures::{StreamExt, stream};
use kproxy_policy::names::{AGENT_DAEMON_SET, NAMESPACE};
use kube::{
    Client,
    api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams},
    core::Request,
};
pub use object::*;
use serde_json::Value;

use crate::failure::{causes, hinted};

const FIELD_MANAGER: &str = "kproxyctl";
const PAGE: u32 = 500;
const CALLS_AT_ONCE: usize = 16;
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const UPDATE_ATTEMPTS: u32 = 30;

/// The objects of one kind, in one namespace or in the whole cluster.
#[derive(Clone, Copy, Debug)]
pub struct Collection<'a> {
    pub api_version: &'a str,
    pub plural: &'a str,
    pub namespace: Option<&'a str>,
}

impl<'a> Collection<'a> {
    pub const NODES: Self = Self::of("v1", "nodes");
    pub const PODS: Self = Self::of("v1", "pods");
    pub const CONFIG_MAPS: Self = Self::of("v1", "configmaps");
    pub const DAEMON_SETS: Self = Self::of("apps/v1", "daemonsets");

    pub const fn of(api_version: &'a str, plural: &'a str) -> Self {
        Self { api_version, plural, namespace: None }
    }

    pub const fn within(self, namespace: &'a str) -> Self {
        Self { namespace: Some(namespace), ..self }
    }

    pub fn requests(self) -> Request {
        let root = if self.api_version.contains('/') { "apis" } else { "api" };
        let scope = self.namespace.map(|namespace| format!("namespaces/{namespace}/")).unwrap_or_default();
        Request::new(format!("/{root}/{}/{scope}{}", self.api_version, self.plural))
    }

    fn describe(self, verb: &str, name: &str) -> String {
        let scope = self.namespace.map(|namespace| format!(" in {namespace}")).unwrap_or_default();
        format!("cannot {verb} {}{}{name}{scope}", self.plural, if name.is_empty() { "" } else { "/" })
    }
}

/// The API server answered, and the answer is no.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.message)]
struct Refusal(Box<kube::core::Status>);

fn refused_with(error: &anyhow::Error, code: u16) -> bool {
    error.downcast_ref().is_some_and(|Refusal(status)| status.code == code)
}

pub fn is_not_found(error: &anyhow::Error) -> bool {
    refused_with(error, 404)
}

fn unless_absent(answer: Result<Value>) -> Result<Option<Value>> {
    answer.map(Some).or_else(|error| if is_not_found(&error) { Ok(None) } else { Err(error) })
}

/// Calls for each item, a few at a time, and gives the outcomes in order.
pub async fn each<'a, T, F: Future>(items: &'a [T], call: impl FnMut(&'a T) -> F) -> Vec<F::Output> {
    stream::iter(items).map(call).buffered(CALLS_AT_ONCE).collect().await
}

/// Asks until there is an answer.
pub async fn until<T>(what: &str, limit: Duration, mut ask: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    while start.elapsed() < limit {
        if let Some(answer) = ask().await? {
            return Ok(answer);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Err(hinted(format!("waited {limit:?} for {what}"), "run this again, or with a longer `--timeout`"))
}

#[derive(Clone)]
pub struct Cluster {
    client: Client,
    server: String,
    timeout: Duration,
}

impl Cluster {
    /// For watches and typed calls. Put each call through [`Self::call`].
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Gives a call its deadline, and its failure a remedy.
    pub async fn call<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T> {
        let check = "check that `kubectl get nodes` works with the same kubeconfig and context";
        match tokio::time::timeout(self.timeout, call).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(kube::Error::Api(status))) if status.code == 401 => {
                Err(hinted(format!("{} does not accept your credentials", self.server), check))
            }
            Ok(Err(kube::Error::Api(status))) => Err(Refusal(status).into()),
            Ok(Err(kube::Error::UpgradeConnection(error))) => Err(error.into()),
            Ok(Err(error)) => Err(hinted(format!("no answer from {}: {}", self.server, causes(&error)), check)),
            Err(_) => Err(hinted(format!("no answer from {} within {:?}", self.server, self.timeout), check)),
        }
    }

    async fn send(&self, request: Result<http::Request<Vec<u8>>, kube::core::request::Error>) -> Result<Value> {
        self.call(self.client.request(request?)).await
    }

    pub async fn version(&self) -> Result<String> {
        Ok(self.call(self.client.apiserver_version()).await.context("cannot read the server's version")?.git_version)
    }

    pub async fn get(&self, from: Collection<'_>, name: &str) -> Result<Option<Value>> {
        let answer = self.send(from.requests().get(name, &GetParams::default())).await;
        unless_absent(answer).with_context(|| from.describe("read", name))
    }

    /// Every page. As the server sends them, the items have no `kind`.
    pub async fn list(&self, from: Collection<'_>, which: &ListParams) -> Result<Vec<Value>> {
        let mut which = which.clone().limit(PAGE);
        let mut items = Vec::new();
        loop {
            let mut page = self.send(from.requests().list(&which)).await.with_context(|| from.describe("list", ""))?;
            items.extend(page["items"].as_array_mut().map(std::mem::take).unwrap_or_default());
            match page["metadata"]["continue"].as_str() {
                None | Some("") => return Ok(items),
                Some(token) => which = which.continue_token(token),
            }
        }
    }

    /// On one node, or on all.
    pub async fn agent_pods(&self, node: Option<&str>) -> Result<Vec<Value>> {
        let label_selector = Some(format!("app.kubernetes.io/name={AGENT_DAEMON_SET}"));
        let field_selector = node.map(|node| format!("spec.nodeName={node}"));
        self.list(
            Collection::PODS.within(NAMESPACE),
            &ListParams { label_selector, field_selector, ..Default::default() },
        )
        .await
    }

    /// A JSON merge patch. `None` if there is no such object.
    pub async fn patch(&self, within: Collection<'_>, name: &str, patch: &Value) -> Result<Option<Value>> {
        let options = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..Default::default() };
        let answer = self.send(within.requests().patch(name, &options, &Patch::Merge(patch))).await;
        unless_absent(answer).with_context(|| within.describe("change", name))
    }

    /// False if it was already gone.
    pub async fn delete(&self, from: Collection<'_>, name: &str) -> Result<bool> {
        self.delete_with(from, name, DeleteParams::background()).await
    }

    /// For a pod, without waiting for its kubelet.
    pub async fn delete_now(&self, from: Collection<'_>, name: &str) -> Result<bool> {
        self.delete_with(from, name, DeleteParams::background().grace_period(0)).await
    }

    async fn delete_with(&self, from: Collection<'_>, name: &str, options: DeleteParams) -> Result<bool> {
        let answer = self.send(from.requests().delete(name, &options)).await;
        Ok(unless_absent(answer).with_context(|| from.describe("delete", name))?.is_some())
    }

    /// [`Self::update`] for an object that is left alone if it is gone.
    pub async fn edit(&self, within: Collection<'_>, name: &str, edit: impl Fn(&mut Value)) -> Result<bool> {
        let edit_if_there = |object: &mut Option<Value>| {
            object.iter_mut().for_each(&edit);
            Ok(())
        };
        self.update(within, name, edit_if_there).await
    }

    /// Compare-and-swap. `edit` gets the object, or `None` if there is none, and whatever it leaves there is written.
    /// It is called again if someone else wrote first. False if it changed nothing.
    pub async fn update(
        &self,
        within: Collection<'_>,
        name: &str,
        mut edit: impl FnMut(&mut Option<Value>) -> Result<()>,
    ) -> Result<bool> {
        let options = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..Default::default() };
        for attempt in 1..=UPDATE_ATTEMPTS {
            let before = self.get(within, name).await?;
            let mut after = before.clone();
            edit(&mut after)?;
            let Some(after) = after.filter(|after| before.as_ref() != Some(after)) else { return Ok(false) };
            let body = serde_json::to_vec(&after)?;
            let request = match before {
                Some(_) => within.requests().replace(name, &options, body),
                None => within.requests().create(&options, body),
            };
            match self.send(request).await {
                Err(error) if refused_with(&error, 409) => {
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(..20 * u64::from(attempt)))).await;
                }
                written => return written.map(|_| true).with_context(|| within.describe("write", name)),
            }
        }
        bail!("{}: others keep changing it; try again", within.describe("write", name))
    }
}
