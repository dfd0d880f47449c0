//! The first container of the slots' pod. It needs no agent, so a deleted pod's successor comes back by itself.

use std::{collections::BTreeMap, env, fs, path::Path};

use anyhow::Context;
use kproxy_gate::{Layout, files, layout::GATE_NAME, slot::IMAGE_VARIABLE};
use kproxy_node::{credentials::read_route, slots::assignments};
use kproxy_reconciler::SlotImages;
use tokio::sync::watch;
use tracing::info;

use crate::cluster::{Api, slots};

/// After a reboot the images are right already, and the API server is not asked.
pub async fn run(pod: &str, programs: &Path, layout: &Layout, config: &kube::Config) -> anyhow::Result<()> {
    let gate = fs::read(env::current_exe()?.with_file_name(GATE_NAME)).context("cannot read the gate")?;
    files::ensure(&programs.join(GATE_NAME), &gate, files::PROGRAM)?;

    let assigned = assignments(layout)?.into_iter().map(|(slot, assignment)| (slot, assignment.image));
    let images: BTreeMap<_, _> = assigned
        .filter(|(slot, image)| env::var(format!("{IMAGE_VARIABLE}_{slot}")).ok().as_ref() != Some(image))
        .collect();
    if !images.is_empty() {
        info!(?images, "giving the slots their images");
        let route = read_route(layout).context("the agent has yet to write kube-proxy's kubeconfig")?;
        slots::set_images(&Api::new(config, watch::channel(Ok(route)).1)?, &SlotImages { pod: pod.into(), images })
            .await
            .context("cannot set the slots' images")?;
    }
    Ok(())
}
