//! One way to the API server. The `kubernetes` Service is none, as it needs a working kube-proxy.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use http::{Uri, uri::InvalidUri};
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
pub struct Kubeconfig {
    current_context: Option<String>,
    contexts: Option<Vec<Value>>,
    clusters: Option<Vec<Value>>,
}

impl Route {
    pub fn direct(server: Uri, source: impl Into<String>) -> Self {
        Self { server, tls_name: None, proxy: None, source: source.into() }
    }

    /// The route of the current context. An error never quotes the file.
    pub fn of(config: &Kubeconfig, source: impl Into<String>) -> Result<Self, String> {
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
    pub fn to_cluster(&self) -> Value {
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

    /// With `relay` in place of the first hop. TLS still runs from end to end, for the server's real name.
    pub fn through(&self, relay: SocketAddr) -> Result<Self, InvalidUri> {
        Ok(match &self.proxy {
            Some(Proxy(url)) => Self { proxy: Some(Proxy(moved(url, relay)?)), ..self.clone() },
            None => {
                let tls_name = self.tls_name.as_deref().unwrap_or(self.host());
                Self { server: moved(&self.server, relay)?, tls_name: Some(tls_name.into()), ..self.clone() }
            }
        })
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

/// Keeps any login.
fn moved(url: &Uri, to: SocketAddr) -> Result<Uri, InvalidUri> {
    let login = url.authority().and_then(|it| it.as_str().rsplit_once('@')).map(|(login, _)| format!("{login}@"));
    format!("{}://{}{to}{}", url.scheme_str().unwrap_or_default(), login.unwrap_or_default(), url.path()).parse()
}

/// Go takes `host:port` for a URL.
fn with_scheme(text: &str, default: &str) -> Option<Uri> {
    if text.contains("://") { text.parse().ok() } else { format!("{default}://{text}").parse().ok() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn relayed(cluster: Value) -> (String, Value) {
        let config = serde_json::from_value(json!({"clusters": [{"cluster": cluster}]})).unwrap();
        let route = Route::of(&config, "").unwrap();
        (route.first_hop(), route.through(([127, 0, 0, 1], 7).into()).unwrap().to_cluster())
    }

    #[test]
    fn a_relay_takes_the_servers_place_under_its_name() {
        let expected = |server, name| json!({"server": server, "tls-server-name": name});
        let direct = |server| relayed(json!({"server": server}));
        assert_eq!(
            direct("https://[fd00::1]:6443"),
            ("[fd00::1]:6443".into(), expected("https://127.0.0.1:7", "fd00::1"))
        );
        assert_eq!(direct("https://[fd00::1]"), ("[fd00::1]:443".into(), expected("https://127.0.0.1:7", "fd00::1")));
        assert_eq!(direct("https://api/k8s/c-1"), ("api:443".into(), expected("https://127.0.0.1:7/k8s/c-1", "api")));
    }

    #[test]
    fn with_a_proxy_it_takes_the_proxys_place() {
        let cluster = |proxy| json!({"server": "https://api", "proxy-url": proxy});
        let expected = ("proxy:80".into(), cluster("http://me:secret@127.0.0.1:7"));
        assert_eq!(relayed(cluster("http://me:secret@proxy")), expected);
    }
}
