//! kube-proxy's credentials on the disk: a token bound to the Node, the cluster's CA, and a kubeconfig that names both.

use std::{fs, io, path::Path};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;
use kproxy_gate::{Layout, files};
use kproxy_reconciler::Token;
use serde_json::{Value, json};

use crate::route::Route;

/// `None` unless it is bound to a Node.
pub fn parse_token(secret: String) -> Option<Token> {
    let claims: Value = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(secret.split('.').nth(1)?).ok()?).ok()?;
    let time = |claim: &str| Timestamp::from_second(claims[claim].as_i64()?).ok();
    let node_uid = claims["kubernetes.io"]["node"]["uid"].as_str()?.into();
    Some(Token { node_uid, issued: time("iat")?, expires: time("exp")?, secret })
}

pub fn read_token(layout: &Layout) -> Option<Token> {
    parse_token(fs::read_to_string(layout.token()).ok()?)
}

/// The one that kube-proxy has been given.
pub fn read_route(layout: &Layout) -> Option<Route> {
    Route::in_kubeconfig(&fs::read_to_string(layout.kubeconfig()).ok()?, "kube-proxy's kubeconfig").ok()
}

/// Writes only what is not right already. With no `route`, kube-proxy keeps the one that it has.
pub fn write(layout: &Layout, token: &Token, route: Option<&Route>, ca_file: &Path) -> io::Result<()> {
    let route = route.cloned().or_else(|| read_route(layout));
    let mut cluster = route.ok_or_else(|| io::Error::other("the API server's address is not known"))?.to_cluster();
    cluster["certificate-authority"] = layout.ca().to_string_lossy().into();
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "default",
        "clusters": [{"name": "default", "cluster": cluster}],
        "users": [{"name": "default", "user": {"tokenFile": layout.token()}}],
        "contexts": [{"name": "default", "context": {"cluster": "default", "user": "default"}}],
    });
    files::ensure(&layout.token(), token.secret.as_bytes(), files::PRIVATE)?;
    files::ensure(&layout.ca(), &fs::read(ca_file)?, files::PRIVATE)?;
    files::ensure(&layout.kubeconfig(), kubeconfig.to_string().as_bytes(), files::PRIVATE)
}
