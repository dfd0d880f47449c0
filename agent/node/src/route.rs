//! One way to the API server. The `kubernetes` Service is none, as it needs a working kube-proxy.

use std::{fmt, net::IpAddr, str::FromStr};

use http::Uri;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub server: Uri,
    /// What the server's certificate must name, in place of its host.
    pub tls_name: Option<String>,
    pub proxy: Option<Proxy>,
    /// Where it was found, for people.
    pub source: String,
}

/// Its URL may hold a password, which it never shows.
#[derive(Clone, PartialEq, Eq)]
pub struct Proxy(Uri);

/// The users, and so the keys, are left unread.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Kubeconfig {
    current_context: Option<String>,
    contexts: Option<Vec<Value>>,
    clusters: Option<Vec<Value>>,
}

impl Route {
    pub fn direct(server: Uri, source: impl Into<String>) -> Self {
        Self { server, tls_name: None, proxy: None, source: source.into() }
    }

    /// The route of the current context. An error never quotes the file.
    pub fn in_kubeconfig(text: &str, source: impl Into<String>) -> Result<Self, String> {
        let config: Kubeconfig = serde_saphyr::from_str(text).map_err(|_| "it is no kubeconfig")?;
        let context =
            config.contexts.iter().flatten().find(|it| it["name"].as_str() == config.current_context.as_deref());
        let is_chosen = |cluster: &&Value| context.is_none_or(|it| it["context"]["cluster"] == cluster["name"]);
        let cluster = config.clusters.iter().flatten().find(is_chosen);
        let field = |name: &str| cluster?["cluster"][name].as_str().filter(|text| !text.is_empty());
        let server = with_scheme(field("server").ok_or("it names no server")?, "https");
        let server = server.filter(|url| url.scheme_str() == Some("https")).ok_or("its server is no HTTPS URL")?;
        let proxy = field("proxy-url").map(str::parse).transpose().map_err(|cause| format!("its proxy-url {cause}"))?;
        Ok(Self { server, tls_name: field("tls-server-name").map(Into::into), proxy, source: source.into() })
    }

    /// As a kubeconfig's `cluster`.
    pub(crate) fn to_cluster(&self) -> Value {
        let mut cluster = json!({"server": self.url()});
        if let Some(name) = &self.tls_name {
            cluster["tls-server-name"] = name.as_str().into();
        }
        if let Some(Proxy(url)) = &self.proxy {
            cluster["proxy-url"] = url.to_string().trim_end_matches('/').into();
        }
        cluster
    }

    /// With no slash at the end.
    pub fn url(&self) -> String {
        self.server.to_string().trim_end_matches('/').into()
    }

    /// With no brackets.
    pub fn host(&self) -> &str {
        self.server.host().unwrap_or_default().trim_matches(['[', ']'])
    }

    pub fn port(&self) -> u16 {
        self.server.port_u16().unwrap_or(443)
    }

    pub fn is_loopback(&self) -> bool {
        self.host() == "localhost" || self.host().parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }

    /// The host and port that a connection is made to.
    pub fn first_hop(&self) -> String {
        let server = || format!("{}:{}", self.server.host().unwrap_or_default(), self.port());
        self.proxy.as_ref().map_or_else(server, Proxy::address)
    }
}

impl fmt::Display for Route {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.url())?;
        self.tls_name.iter().try_for_each(|name| write!(out, " as {name}"))?;
        self.proxy.iter().try_for_each(|proxy| write!(out, " through the proxy {proxy:?}"))
    }
}

impl Proxy {
    pub fn is_socks(&self) -> bool {
        self.0.scheme_str() == Some("socks5")
    }

    /// Host and port.
    pub fn address(&self) -> String {
        let port = self.0.port_u16().unwrap_or(if self.is_socks() { 1080 } else { 80 });
        format!("{}:{port}", self.0.host().unwrap_or_default())
    }

    /// User and password.
    pub fn login(&self) -> Option<(String, String)> {
        let (login, _) = self.0.authority()?.as_str().rsplit_once('@')?;
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Some((decode(user), decode(password)))
    }
}

impl FromStr for Proxy {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = with_scheme(text, "http").filter(|url| matches!(url.scheme_str(), Some("http" | "socks5")));
        url.map(Self).ok_or("is no http:// or socks5:// URL, and kproxy can use no other proxy")
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.address())
    }
}

/// Go takes `host:port` for a URL.
fn with_scheme(text: &str, default: &str) -> Option<Uri> {
    if text.contains("://") { text.parse().ok() } else { format!("{default}://{text}").parse().ok() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_current_context_is_followed_and_a_password_is_written_but_never_shown() {
        let text = "\u{feff}current-context: b\r\ncontexts: [{name: b, context: {cluster: two}}]\r\nclusters:\r\n\
            - {name: one, cluster: {server: 'https://one'}}\r\n\
            - {name: two, cluster: {server: 'https://[fd00::1]:6443', tls-server-name: api, proxy-url: 'http://me:s%40fe@proxy'}}";
        let route = Route::in_kubeconfig(text, "").unwrap();
        assert_eq!(route.to_string(), "https://[fd00::1]:6443 as api through the proxy proxy:80");
        assert!(!format!("{route:?}").contains("fe@"));
        assert_eq!(route.proxy.as_ref().unwrap().login(), Some(("me".into(), "s@fe".into())));
        let written = json!({"clusters": [{"cluster": route.to_cluster()}]}).to_string();
        assert_eq!(Route::in_kubeconfig(&written, ""), Ok(route));
    }

    #[test]
    fn an_error_does_not_quote_the_file() {
        let error = |text| Route::in_kubeconfig(text, "").unwrap_err();
        assert_eq!(error("clusters: secret"), "it is no kubeconfig");
        assert_eq!(error("clusters: null"), "it names no server");
        assert_eq!(error("clusters: [{cluster: {server: 'http://secret'}}]"), "its server is no HTTPS URL");
        assert!(!error("clusters: [{cluster: {server: a, proxy-url: 'ftp://me:secret@b'}}]").contains("secret"));
    }
}
