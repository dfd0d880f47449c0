//! The images that this node needs, and whether its runtime can pull them.

use k8s_openapi::api::apps::v1::DaemonSet;
use kproxy_policy::{
    PodImages,
    names::{AGENT_DAEMON_SET, NAMESPACE},
};
use kproxy_proto::{GetConfigResponse, Image};
use serde_json::json;

use super::tasks::pull_with;
use crate::{
    cluster::{Api, call},
    host::Host,
};

pub async fn list(
    api: &Api,
    host: &impl Host,
    config: Option<&GetConfigResponse>,
    check: bool,
) -> Result<Vec<Image>, String> {
    let config = config.ok_or("the node does not know yet what it should run: the status says why")?;
    let agents = call(kube::Api::<DaemonSet>::namespaced(api.client(), NAMESPACE).get(AGENT_DAEMON_SET)).await;
    let agents = agents.map_err(|error| format!("cannot read kproxy's own image from its DaemonSet: {error}"))?;
    let proxy = PodImages { images: vec![config.image.clone()], pull_secrets: config.pull_secrets.clone() };
    let mut listed = Vec::new();
    for PodImages { images, pull_secrets } in [proxy, PodImages::of(&json!(agents))] {
        for reference in images {
            let pulled = if check { pull_with(api, host, &reference, &pull_secrets).await } else { Ok(()) };
            listed.push(Image { reference, problem: pulled.err().map(|failure| failure.cause).unwrap_or_default() });
        }
    }
    Ok(listed)
}
