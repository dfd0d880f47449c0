//! kube-proxy's credentials: a token bound to the Node, the cluster's CA, and a kubeconfig that names both.

use std::{fs, io, time::Duration};

use anyhow::Context;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;
use kproxy_gate::{BootTime, files};
use kproxy_policy::names;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Api, waits};
use crate::Settings;

const LONGEST_BETWEEN_RENEWALS: Duration = Duration::from_secs(24 * 3600);
/// A token that is refused although it is this new is not the cause.
const SHORTEST_BETWEEN_RENEWALS: Duration = Duration::from_secs(30);
/// The agent's own copy of the CA changes without an event that is worth watching for.
const CA_INTERVAL: Duration = Duration::from_secs(20);

/// What the owner asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Need {
    /// `None` while the node has no kube-proxy of ours, or its Node is not known.
    pub node_uid: Option<String>,
    pub refused: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Held {
    /// When a token that is good for this Node was written.
    pub since: Option<BootTime>,
    pub expires: Option<Timestamp>,
    pub trouble: Option<String>,
}

struct Token {
    secret: String,
    node_uid: String,
    expires: Timestamp,
    written: BootTime,
    renew_at: BootTime,
    dead_at: BootTime,
}

impl Token {
    /// Goes by the token's own claims, as the server may have shortened its life. A `fresh` one is as old as its
    /// answer, whatever this node's clock says.
    fn parse(secret: String, fresh: bool) -> Option<Self> {
        let claims: Value = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(secret.split('.').nth(1)?).ok()?).ok()?;
        let time = |claim: &str| Timestamp::from_second(claims[claim].as_i64()?).ok();
        let (issued, expires, now) = (time("iat")?, time("exp")?, BootTime::now());
        let lifetime = Duration::try_from(expires.duration_since(issued)).ok()?;
        let age = if fresh { Duration::ZERO } else { Timestamp::now().duration_since(issued).unsigned_abs() };
        let renewal = (lifetime / 2).min(LONGEST_BETWEEN_RENEWALS).mul_f64(0.9 + 0.1 * fastrand::f64());
        Some(Self {
            node_uid: claims["kubernetes.io"]["node"]["uid"].as_str()?.into(),
            written: if fresh { now } else { BootTime::default() },
            renew_at: now + renewal.saturating_sub(age),
            dead_at: now + lifetime.saturating_sub(age),
            secret,
            expires,
        })
    }

    fn is_good_for(&self, node_uid: &str) -> bool {
        self.node_uid == node_uid && BootTime::now() < self.dead_at
    }
}

/// Runs until dropped. It also puts the files right whenever `changes` says that some file has changed.
pub async fn keep(
    api: Api,
    settings: Settings,
    mut need: watch::Receiver<Need>,
    mut changes: watch::Receiver<()>,
    held: watch::Sender<Held>,
) {
    let mut token = fs::read_to_string(settings.layout.token()).ok().and_then(|secret| Token::parse(secret, false));
    let (mut wait, mut retry_at, mut failure) = (waits(Duration::from_secs(30)), BootTime::default(), None);
    loop {
        let Need { node_uid, refused } = need.borrow_and_update().clone();
        let mut state = Held::default();
        if let Some(uid) = &node_uid {
            let now = BootTime::now();
            let is_due = token.as_ref().is_none_or(|token| {
                let may_be_dead = refused && now.since(token.written) > SHORTEST_BETWEEN_RENEWALS;
                !token.is_good_for(uid) || now >= token.renew_at || may_be_dead
            });
            if !is_due {
                failure = None;
            } else if now >= retry_at {
                match request(&api, &settings, uid).await {
                    Ok(fresh) => (token, failure) = (Some(fresh), None),
                    Err(error) => (failure, retry_at) = (Some(format!("cannot renew it: {error}")), now + wait()),
                }
            }
            let written = token.as_ref().map(|token| write(&settings, &token.secret));
            let good = token.as_ref().filter(|token| token.is_good_for(uid) && matches!(written, Some(Ok(()))));
            state.since = good.map(|token| token.written);
            state.trouble = failure.clone().or(written.and_then(Result::err).map(|error| error.to_string()));
            state.expires = token.as_ref().map(|token| token.expires);
        }
        held.send_if_modified(|held| std::mem::replace(held, state.clone()) != state);
        let pause = if failure.is_some() { retry_at.since(BootTime::now()) } else { CA_INTERVAL };
        tokio::select! {
            Ok(()) = need.changed() => {}
            Ok(()) = changes.changed() => {}
            () = tokio::time::sleep(pause) => {}
        }
    }
}

async fn request(api: &Api, settings: &Settings, node_uid: &str) -> anyhow::Result<Token> {
    let path =
        format!("/api/v1/namespaces/{}/serviceaccounts/{}/token", names::NAMESPACE, names::PROXY_SERVICE_ACCOUNT);
    let spec = json!({
        "expirationSeconds": settings.token_lifetime.as_secs(),
        "boundObjectRef": {"apiVersion": "v1", "kind": "Node", "name": settings.node, "uid": node_uid},
    });
    let answer = api
        .post(&path, &json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec}))
        .await?;
    let token = answer["status"]["token"].as_str().and_then(|secret| Token::parse(secret.into(), true));
    token.context("the API server gave no token that is bound to the Node, which takes Kubernetes 1.31")
}

fn write(settings: &Settings, token: &str) -> io::Result<()> {
    let layout = &settings.layout;
    let server = settings.api.cluster_url.to_string();
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "default",
        "clusters": [{"name": "default", "cluster": {"server": server.trim_end_matches('/'), "certificate-authority": layout.ca()}}],
        "users": [{"name": "default", "user": {"tokenFile": layout.token()}}],
        "contexts": [{"name": "default", "context": {"cluster": "default", "user": "default"}}],
    });
    files::ensure(&layout.token(), token.as_bytes(), files::PRIVATE)?;
    files::ensure(&layout.ca(), &fs::read(&settings.ca_file)?, files::PRIVATE)?;
    files::ensure(&layout.kubeconfig(), kubeconfig.to_string().as_bytes(), files::PRIVATE)
}
