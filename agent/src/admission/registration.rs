//! Keeps our certificate in the ValidatingWebhookConfiguration, which Helm and GitOps tools reset.

use std::{pin::pin, time::Duration};

use futures::StreamExt;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
    runtime::{WatchStreamExt, watcher::watch_object},
};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::NAME;

const PATCH_TIMEOUT: Duration = Duration::from_secs(10);
/// Between patches, so that a fight with another writer stays slow.
const PAUSE: Duration = Duration::from_secs(1);

pub async fn keep_trusted(client: Client, ca_bundle: &str, trusted: watch::Sender<bool>) {
    let kind = GroupVersionKind::gvk("admissionregistration.k8s.io", "v1", "ValidatingWebhookConfiguration");
    let api = Api::<DynamicObject>::all_with(client, &ApiResource::from_gvk(&kind));
    // A failed patch starts the watch afresh, and so is tried again on the object as it then is.
    loop {
        if let Err(error) = follow(&api, ca_bundle, &trusted).await {
            tracing::warn!("cannot patch the caBundle of {NAME}, so overrides are admitted unchecked: {error:#}");
        }
        sleep(PAUSE).await;
    }
}

async fn follow(api: &Api<DynamicObject>, ca_bundle: &str, trusted: &watch::Sender<bool>) -> anyhow::Result<()> {
    let mut versions = pin!(watch_object(api.clone(), NAME).default_backoff());
    while let Some(version) = versions.next().await {
        match version {
            Ok(Some(configuration)) => {
                let patch = patch_for(&configuration, ca_bundle);
                trusted.send_replace(patch.is_none());
                if let Some(patch) = patch {
                    timeout(PATCH_TIMEOUT, api.patch(NAME, &PatchParams::default(), &Patch::Strategic(patch)))
                        .await??;
                    trusted.send_replace(true);
                    tracing::info!("patched the caBundle of {NAME}");
                    sleep(PAUSE).await;
                }
            }
            Ok(None) => {
                trusted.send_replace(false);
                tracing::warn!("there is no ValidatingWebhookConfiguration {NAME}: install the chart again");
            }
            Err(error) => tracing::warn!("cannot watch the ValidatingWebhookConfiguration {NAME}: {error}"),
        }
    }
    Ok(())
}

/// `None` if every webhook has the bundle already.
fn patch_for(configuration: &DynamicObject, ca_bundle: &str) -> Option<Value> {
    let stale: Vec<_> = (configuration.data["webhooks"].as_array()?.iter())
        .filter(|webhook| webhook["clientConfig"]["caBundle"] != ca_bundle)
        .map(|webhook| json!({"name": webhook["name"], "clientConfig": {"caBundle": ca_bundle}}))
        .collect();
    (!stale.is_empty()).then(|| json!({"webhooks": stale}))
}
