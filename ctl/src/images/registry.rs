//! Asks a registry for an image's manifests, by the OCI distribution protocol. No layer is fetched.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{
    Request, Response, StatusCode, Uri,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderName, LOCATION, USER_AGENT, WWW_AUTHENTICATE},
};
use http_body_util::{BodyExt, Limited};
use kproxy_policy::{Login, Reference};
use kube::{Client, Config, config::KubeConfigOptions};
use serde_json::{Value, json};

use crate::failure::causes;

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";
const PATIENCE: Duration = Duration::from_secs(20);
/// Registries refuse larger manifests.
const LARGEST_ANSWER: usize = 4 << 20;
const MOST_REDIRECTS: usize = 5;

struct Repository<'a> {
    /// Scheme and host.
    origin: String,
    path: String,
    login: Option<&'a Login>,
    /// With the origin that asked for it.
    authorization: Option<(String, String)>,
    insecure: bool,
}

/// As the agent does, it tries each login in turn. With no `architectures`, the image need only be there.
pub async fn check(image: &str, architectures: &BTreeSet<String>, logins: &[Login], insecure: bool) -> Result<()> {
    let Reference { host, path, tag, digest } = Reference::parse(image).map_err(|error| anyhow!("{error}"))?;
    let (host, path) = match host.as_deref() {
        None | Some("docker.io" | "index.docker.io") => {
            ("registry-1.docker.io", if path.contains('/') { path } else { format!("library/{path}") })
        }
        Some(host) => (host, path),
    };
    let (origin, version) = (origin_of(host, insecure).await?, digest.or(tag).unwrap_or("latest".into()));
    let attempt = async |login| {
        let mut repository =
            Repository { origin: origin.clone(), path: path.clone(), login, authorization: None, insecure };
        repository.check(&version, architectures).await
    };
    let mut outcome = attempt(logins.first()).await;
    for login in logins.iter().skip(1) {
        if outcome.as_ref().is_err_and(|error| error.is::<Denied>()) {
            outcome = attempt(Some(login)).await;
        }
    }
    outcome
}

#[derive(Debug, thiserror::Error)]
#[error("the registry refuses access ({0}): the image is private or missing, or the login is wrong")]
struct Denied(StatusCode);

async fn origin_of(host: &str, insecure: bool) -> Result<String> {
    let ping = async |scheme: &str| {
        let origin = format!("{scheme}://{host}");
        send(Request::get(format!("{origin}/v2/")).body(Vec::new())?, insecure).await.map(|_| origin)
    };
    match ping("https").await {
        Err(error) if insecure || is_private(host) => match ping("http").await {
            // A server with a certificate speaks TLS, whatever it answers here.
            Ok(origin) if !causes(error.as_ref()).contains("certificate") => Ok(origin),
            _ => Err(error),
        },
        answered => answered,
    }
}

/// Where crane, too, falls back on plain HTTP.
fn is_private(host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|_| !host.ends_with(']')).map_or(host, |(name, _)| name);
    match name.trim_matches(['[', ']']).parse() {
        Ok(IpAddr::V4(address)) => address.is_loopback() || address.is_private(),
        Ok(IpAddr::V6(address)) => address.is_loopback() || address.is_unique_local(),
        Err(_) => name == "localhost" || name.ends_with(".localhost"),
    }
}

impl Repository<'_> {
    async fn check(&mut self, version: &str, architectures: &BTreeSet<String>) -> Result<()> {
        let manifest = self.get("manifests", version).await?.context("the registry does not have it")?;
        let linux = |platform: &Value| {
            platform["architecture"].as_str().filter(|_| platform["os"] == "linux").map(str::to_owned)
        };
        let mut present = BTreeSet::<String>::new();
        if let Some(entries) = manifest["manifests"].as_array() {
            for (architecture, entry) in entries.iter().filter_map(|entry| Some((linux(&entry["platform"])?, entry))) {
                // A partial copy keeps the whole index.
                let digest = entry["digest"].as_str().unwrap_or_default();
                if !architectures.contains(&architecture) || self.get("manifests", digest).await?.is_some() {
                    present.insert(architecture);
                }
            }
        } else {
            let digest = manifest["config"]["digest"].as_str().context("the registry's answer is no image manifest")?;
            present.extend(linux(&self.get("blobs", digest).await?.context("the registry lacks its configuration")?));
        }
        let list =
            |names: Vec<&String>| names.iter().map(|name| format!("linux/{name}")).collect::<Vec<_>>().join(", ");
        let (lacking, present) = (list(architectures.difference(&present).collect()), list(present.iter().collect()));
        ensure!(
            lacking.is_empty(),
            "it lacks {lacking}, and has {}; `crane copy` copies every architecture",
            if present.is_empty() { "none for Linux" } else { &present }
        );
        Ok(())
    }

    /// `None` if the registry has no such thing.
    async fn get(&mut self, kind: &str, name: &str) -> Result<Option<Value>> {
        let url = format!("{}/v2/{}/{kind}/{name}", self.origin, self.path);
        let (mut response, answerer) = self.follow(&url).await?;
        if response.status() == StatusCode::UNAUTHORIZED && self.authorization.is_none() {
            // A login is for its own registry, and not for where that leads.
            let login = self.login.filter(|_| answerer == self.origin);
            let authorization = self.answer(&header(&response, WWW_AUTHENTICATE), login).await?;
            self.authorization = authorization.map(|authorization| (answerer, authorization));
            response = self.follow(&url).await?.0;
        }
        match response.status() {
            StatusCode::NOT_FOUND => Ok(None),
            _ => json_of(response).map(Some),
        }
    }

    /// Also gives the origin that answered.
    async fn follow(&self, url: &str) -> Result<(Response<Vec<u8>>, String)> {
        let mut url = url.to_owned();
        for _ in 0..=MOST_REDIRECTS {
            let (origin, mut request) = (origin_in(&url.parse()?)?, Request::get(&url).header(ACCEPT, MANIFEST_TYPES));
            if let Some((_, authorization)) = self.authorization.as_ref().filter(|(asker, _)| *asker == origin) {
                request = request.header(AUTHORIZATION, authorization);
            }
            let response = send(request.body(Vec::new())?, self.insecure).await?;
            if !response.status().is_redirection() {
                return Ok((response, origin));
            }
            let location = header(&response, LOCATION);
            url = if location.starts_with('/') { origin + &location } else { location };
        }
        bail!("the registry redirects more than {MOST_REDIRECTS} times")
    }

    /// The `Authorization` that a challenge asks for.
    async fn answer(&self, challenge: &str, login: Option<&Login>) -> Result<Option<String>> {
        let basic = login.map(|Login { username, password, auth, .. }| match auth.as_str() {
            "" => format!("Basic {}", BASE64_STANDARD.encode(format!("{username}:{password}"))),
            auth => format!("Basic {}", auth.trim()),
        });
        if !challenge.to_ascii_lowercase().starts_with("bearer ") {
            return Ok(basic);
        }
        let parameter = |name: &str| challenge.split_once(&format!("{name}=\""))?.1.split('"').next();
        let realm = parameter("realm").context("the registry asks for a token, and does not say from where")?;
        let is_safe = realm.starts_with("https://") || self.origin.starts_with("http://") || self.insecure;
        ensure!(is_safe, "the registry asks for a login over plain HTTP; `--insecure` allows that");
        let scope = parameter("scope").map_or_else(|| format!("repository:{}:pull", self.path), Into::into);
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("scope", &scope).extend_pairs(parameter("service").map(|service| ("service", service)));
        let request = match login.map(|login| login.identity_token.as_str()).filter(|token| !token.is_empty()) {
            Some(token) => {
                form.extend_pairs([
                    ("grant_type", "refresh_token"),
                    ("client_id", "kproxyctl"),
                    ("refresh_token", token),
                ]);
                Request::post(realm)
                    .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
                    .body(form.finish().into())
            }
            None => {
                let request =
                    Request::get(format!("{realm}{}{}", if realm.contains('?') { '&' } else { '?' }, form.finish()));
                basic.iter().fold(request, |request, basic| request.header(AUTHORIZATION, basic)).body(Vec::new())
            }
        };
        let granted = json_of(send(request?, self.insecure).await?)?;
        let token =
            granted["token"].as_str().or(granted["access_token"].as_str()).context("the registry gave no token")?;
        Ok(Some(format!("Bearer {token}")))
    }
}

fn header(response: &Response<Vec<u8>>, name: HeaderName) -> String {
    response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().into()
}

fn json_of(response: Response<Vec<u8>>) -> Result<Value> {
    match response.status() {
        StatusCode::OK => serde_json::from_slice(response.body()).ok().context("the answer is not a registry's"),
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => Err(Denied(status).into()),
        status => bail!("the registry answers {status}"),
    }
}

fn origin_in(url: &Uri) -> Result<String> {
    let (scheme, host) = url.scheme().zip(url.authority()).context("the registry names an address with no host")?;
    Ok(format!("{scheme}://{host}"))
}

/// Through kube's client, which brings the system's certificates, `HTTPS_PROXY` and `NO_PROXY` at no cost in size.
async fn send(mut request: Request<Vec<u8>>, insecure: bool) -> Result<Response<Vec<u8>>> {
    let origin = origin_in(request.uri())?;
    *request.uri_mut() = request.uri().path_and_query().map_or("/", |path| path.as_str()).parse()?;
    request.headers_mut().insert(USER_AGENT, concat!("kproxyctl/", env!("CARGO_PKG_VERSION")).parse()?);
    // Plain HTTP must work on a machine with no certificates.
    let cluster = json!({"server": origin, "insecure-skip-tls-verify": insecure || origin.starts_with("http://")});
    let kubeconfig = serde_json::from_value(json!({
        "clusters": [{"name": "registry", "cluster": cluster}],
        "contexts": [{"name": "registry", "context": {"cluster": "registry"}}],
        "current-context": "registry",
    }))?;
    let exchange = async {
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        config.default_retry = false;
        let (head, body) = Client::try_from(config)?.send(request.map(Into::into)).await?.into_parts();
        let body = Limited::new(body, LARGEST_ANSWER).collect().await.map_err(|error| anyhow!(error))?;
        anyhow::Ok(Response::from_parts(head, body.to_bytes().into()))
    };
    let answered =
        tokio::time::timeout(PATIENCE, exchange).await.unwrap_or_else(|_| Err(anyhow!("it took over {PATIENCE:?}")));
    answered.with_context(|| format!("no answer from {origin}"))
}
