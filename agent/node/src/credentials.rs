//! kube-proxy's credentials on the disk: a token bound to the Node, the cluster's CA, and a kubeconfig that names both.

use std::{fs, io, path::Path};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;
use kproxy_gate::{Layout, Route, files};
use kproxy_reconciler::Token;
use serde_json::{Value, json};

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

/// From a kubeconfig. An error never quotes the file.
pub fn parse_route(text: &str, source: impl Into<String>) -> Result<Route, String> {
    Route::of(&serde_saphyr::from_str(text).map_err(|_| "it is no kubeconfig")?, source)
}

/// The one that kube-proxy has been given.
pub fn read_route(layout: &Layout) -> Option<Route> {
    parse_route(&fs::read_to_string(layout.kubeconfig()).ok()?, "kube-proxy's kubeconfig").ok()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_current_context_is_followed_and_a_password_is_written_but_never_shown() {
        let text = "\u{feff}current-context: b\r\ncontexts: [{name: b, context: {cluster: two}}]\r\nclusters:\r\n\
            - {name: one, cluster: {server: 'https://one'}}\r\n\
            - {name: two, cluster: {server: 'https://[fd00::1]:6443', tls-server-name: api, proxy-url: 'http://me:s%40fe@proxy'}}";
        let route = parse_route(text, "").unwrap();
        assert_eq!(route.to_string(), "https://[fd00::1]:6443 as api through the proxy proxy:80");
        assert!(!format!("{route:?}").contains("fe@"));
        assert_eq!(route.proxy.as_ref().unwrap().login(), Some(("me".into(), "s@fe".into())));
        let written = json!({"clusters": [{"cluster": route.to_cluster()}]}).to_string();
        assert_eq!(parse_route(&written, ""), Ok(route));
    }

    #[test]
    fn an_error_does_not_quote_the_file() {
        let error = |text| parse_route(text, "").unwrap_err();
        assert_eq!(error("clusters: secret"), "it is no kubeconfig");
        assert_eq!(error("clusters: null"), "it names no server");
        assert_eq!(error("clusters: [{cluster: {server: 'http://secret'}}]"), "its server is no HTTPS URL");
        assert_eq!(error("clusters: [{cluster: {server: 'unix:///run/api'}}]"), "its server is no HTTPS URL");
        assert!(!error("clusters: [{cluster: {server: a, proxy-url: 'ftp://me:secret@b'}}]").contains("secret"));
    }
}
