//! The registry logins in `images.pullSecrets` that apply to an image.

use std::collections::BTreeMap;

use anyhow::{Context, anyhow};
use base64::{Engine, engine::general_purpose::STANDARD};
use kproxy_policy::names;
use serde::Deserialize;
use serde_json::Value;

use super::Api;
use crate::host::Login;

const DOCKER_HUB: &str = "docker.io";

#[derive(Deserialize)]
struct DockerConfig {
    auths: BTreeMap<String, Login>,
}

/// The logins in one Secret, the most specific first.
pub async fn read(api: &Api, secret: &str, image: &str) -> anyhow::Result<Vec<Login>> {
    let object: Value = api.get(&format!("/api/v1/namespaces/{}/secrets/{secret}", names::NAMESPACE)).await?;
    let encoded = object["data"][".dockerconfigjson"].as_str().context("it has no key .dockerconfigjson")?;
    // A parser's error could quote a password.
    let config = STANDARD.decode(encoded).ok().and_then(|json| serde_json::from_slice::<DockerConfig>(&json).ok());
    let auths = config.ok_or_else(|| anyhow!("its .dockerconfigjson is not a Docker configuration"))?.auths;
    Ok(auths.into_iter().rev().filter(|(scope, _)| applies(scope, image)).map(|(_, login)| login).collect())
}

/// A scope is a host, perhaps with `*` for some of its labels, a scheme in front and a path behind.
fn applies(scope: &str, image: &str) -> bool {
    let scope = scope.split_once("://").map_or(scope, |(_, rest)| rest).trim_end_matches('/');
    let (host, path) = scope.split_once('/').unwrap_or((scope, ""));
    let path = if ["v1", "v2"].contains(&path) { "" } else { path };
    let (image_host, image_path) = match image.split_once('/') {
        Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
        _ => (DOCKER_HUB, image),
    };
    let labels = |host: &str| -> Vec<String> {
        let host = if host == "index.docker.io" { DOCKER_HUB } else { host };
        host.split('.').map(str::to_ascii_lowercase).collect()
    };
    let (wanted, given) = (labels(host), labels(image_host));
    wanted.len() == given.len()
        && wanted.iter().zip(&given).all(|(wanted, given)| wanted == "*" || wanted == given)
        && image_path.strip_prefix(path).is_some_and(|rest| path.is_empty() || rest.starts_with(['/', ':', '@']))
}

#[cfg(test)]
mod tests {
    use super::applies;

    #[test]
    fn a_login_goes_only_to_its_own_registry() {
        for (scope, image, expected) in [
            ("r.example:5001", "r.example:5001/kube-proxy:v1", true),
            ("https://r.example/v2/", "r.example/a/kube-proxy:v1", true),
            ("*.example", "r.example/kube-proxy:v1", true),
            ("r.example/team", "r.example/team/kube-proxy:v1", true),
            ("https://index.docker.io/v1/", "acme/kube-proxy:v1", true),
            ("r.example", "r.example:5001/kube-proxy:v1", false),
            ("r.example", "r.example.org/kube-proxy:v1", false),
            ("r.example/team", "r.example/teammate/kube-proxy:v1", false),
            ("*.example", "a.b.example/kube-proxy:v1", false),
        ] {
            assert_eq!(applies(scope, image), expected, "{scope} for {image}");
        }
    }
}
