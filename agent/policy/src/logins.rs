//! The registry logins in a pull secret that apply to an image.

use std::{collections::BTreeMap, path::Path};

use glob::Pattern;
use serde::Deserialize;

use crate::reference::Reference;

const DOCKER_HUB: &str = "docker.io";
const KEY: &str = ".dockerconfigjson";

/// An entry of a Docker configuration. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Login {
    pub username: String,
    pub password: String,
    pub auth: String,
    #[serde(rename = "identitytoken")]
    pub identity_token: String,
}

#[derive(Deserialize)]
struct DockerConfig {
    auths: BTreeMap<String, Login>,
}

/// The logins that some pull secrets hold for an image.
#[derive(Default)]
pub struct Logins {
    pub found: Vec<Login>,
    /// About each secret that gave none, to follow the cause of a failed pull.
    pub remarks: String,
}

impl Logins {
    pub fn add(&mut self, secret: &str, read: Result<Vec<Login>, impl std::fmt::Display>) {
        match read {
            Ok(found) if found.is_empty() => {
                self.remarks += &format!("; pull secret {secret} has no login for that registry")
            }
            Ok(found) => self.found.extend(found),
            Err(cause) => self.remarks += &format!("; pull secret {secret}: {cause}"),
        }
    }
}

impl Login {
    /// The most specific first. `value_of` gives what a key of the Secret holds.
    pub fn in_secret<'a>(value_of: impl Fn(&str) -> Option<&'a [u8]>, image: &str) -> Result<Vec<Self>, String> {
        let json = value_of(KEY).ok_or(format!("it has no key {KEY}"))?;
        // A parser's error could quote a password.
        let DockerConfig { auths } =
            serde_json::from_slice(json).map_err(|_| format!("its {KEY} is not a Docker configuration"))?;
        Ok(auths.into_iter().rev().filter(|(scope, _)| applies(scope, image)).map(|(_, login)| login).collect())
    }
}

/// As the kubelet reads it, a scope is a host whose labels may be patterns, perhaps with a scheme in front and a path
/// behind. Here that path must end where a part of the image's does, so `team` is not for `teammate`.
fn applies(scope: &str, image: &str) -> bool {
    let Ok(image) = Reference::parse(image) else { return false };
    let scope = scope.split_once("://").map_or(scope, |(_, rest)| rest);
    let (host, path) = scope.split_once('/').unwrap_or((scope, ""));
    let path = Path::new(path);
    let path = path.strip_prefix("v1").or(path.strip_prefix("v2")).unwrap_or(path);
    let (patterns, port) = labels_and_port(host);
    let (labels, image_port) = labels_and_port(image.host.as_deref().unwrap_or(DOCKER_HUB));
    let fits = |(pattern, label): (&String, &String)| {
        pattern == label || Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(label))
    };
    (port, patterns.len()) == (image_port, labels.len())
        && patterns.iter().zip(&labels).all(fits)
        && Path::new(&image.path).starts_with(path)
}

fn labels_and_port(host: &str) -> (Vec<String>, &str) {
    let (name, port) = host.rsplit_once(':').filter(|_| !host.ends_with(']')).unwrap_or((host, ""));
    let name = if name == "index.docker.io" { DOCKER_HUB } else { name };
    (name.split('.').map(str::to_ascii_lowercase).collect(), port)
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
            ("*-docker.pkg.dev", "europe-docker.pkg.dev/a/kube-proxy:v1", true),
            ("https://r.example/v2/team/", "r.example/team/kube-proxy:v1", true),
            ("r.*:5001", "r.example:5001/kube-proxy:v1", true),
            ("[fd00::1]:5001", "[fd00::1]:5001/kube-proxy:v1", true),
            ("r.*", "r.example:5001/kube-proxy:v1", false),
            ("r.example", "r.example:5001/kube-proxy:v1", false),
            ("r.example", "r.example.org/kube-proxy:v1", false),
            ("r.example/team", "r.example/teammate/kube-proxy:v1", false),
            ("*.example", "a.b.example/kube-proxy:v1", false),
        ] {
            assert_eq!(applies(scope, image), expected, "{scope} for {image}");
        }
    }
}
