//! `images`: what a mirror must hold. [`needs`] works that out from a plan, and [`registry`] asks whether it does.

mod needs;
mod registry;

use std::{collections::BTreeMap, process::ExitCode};

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use kproxy_policy::{Login, Logins, names::NAMESPACE};
use kproxy_proto::ListImagesRequest;
use kube::Client;
use serde_json::{Value, json};

use self::needs::Need;
use crate::{
    cluster::{api, each},
    failure::{causes, exit_status},
    globals::Globals,
    node::{NodeAccess, answer},
    output::{self, Format, Spinner, Text, bad, count, good},
    plan,
};

#[derive(clap::Args)]
#[group(id = "images")]
pub struct Options {
    #[command(flatten)]
    plan: plan::Options,
    /// Ask the registries, with the cluster's pull secrets; exit 1 if an image is missing or lacks a node's architecture
    #[arg(long)]
    check: bool,
    /// Trust any certificate, and use plain HTTP beyond loopback and private addresses
    #[arg(long, requires = "check")]
    insecure: bool,
}

pub async fn run(globals: &Globals, options: Options) -> Result<ExitCode> {
    let Options { plan, check, insecure } = options;
    let may_be_local = plan.are_empty() && globals.node.is_none() && !globals.connection.is_named();
    if may_be_local && globals.layout().control_socket().exists() && globals.connection.open().await.is_err() {
        return of_this_node(globals, check).await;
    }
    let planned = plan::make(globals, plan).await?;
    let is_sound = planned.show_errors();
    let own = planned.files.own_images.as_ref().or(planned.inventory.own_images.as_ref());
    if own.is_none() {
        output::warning(
            "kproxy's own image is left out, as its DaemonSet is not there; add `helm template`'s output as a FILE",
        );
    }
    let needs = needs::of(&planned.plan, &planned.inventory, own);
    let mut problems = vec![None; needs.len()];
    if check {
        let _spinner = Spinner::unlogged("Asking the registries");
        problems = each(&needs, |need| problem_with(need, planned.client.as_ref(), insecure)).await;
    }
    let is_whole = print(globals.output, &needs.into_iter().zip(problems).collect::<Vec<_>>(), check)?;
    Ok(exit_status(is_sound && is_whole))
}

/// The node's runtime knows its architecture, its mirrors and its certificates, so it does the asking.
async fn of_this_node(globals: &Globals, check: bool) -> Result<ExitCode> {
    let mut agent = NodeAccess::local(globals.layout()).await?.agent()?;
    output::warning(format!("with no kubeconfig, these are only the images of {}", agent.status.node));
    let images = answer(agent.client.list_images(ListImagesRequest { check }).await)?.images;
    let found = images.into_iter().map(|image| {
        let need = Need { image: image.reference, nodes: [agent.status.node.clone()].into(), ..Need::default() };
        (need, Some(image.problem).filter(|problem| !problem.is_empty()))
    });
    print(globals.output, &found.collect::<Vec<_>>(), check).map(exit_status)
}

/// Nodes with other pull secrets may get another answer, so each set of them is asked for.
async fn problem_with(need: &Need, client: Option<&Client>, insecure: bool) -> Option<String> {
    for (secrets, architectures) in &need.architectures {
        let mut logins = Logins::default();
        for secret in secrets {
            logins.add(secret, logins_in(client, secret, &need.image).await);
        }
        if let Err(error) = registry::check(&need.image, architectures, &logins.found, insecure).await {
            return Some(causes(error.as_ref()) + &logins.remarks);
        }
    }
    None
}

async fn logins_in(client: Option<&Client>, secret: &str, image: &str) -> Result<Vec<Login>, String> {
    let secret = api::<Secret>(client.ok_or("it cannot be read offline")?, NAMESPACE).get(secret).await;
    let data: BTreeMap<_, _> = secret.map_err(|error| causes(&error))?.data.unwrap_or_default();
    Login::in_secret(|key| Some(data.get(key)?.0.as_slice()), image)
}

/// Only references go to standard output. Returns whether none has a problem.
fn print(format: Format, images: &[(Need, Option<String>)], is_checked: bool) -> Result<bool> {
    let data = images.iter().map(|(need, problem)| {
        json!({
            "image": need.image,
            "nodes": need.nodes,
            "architectures": need.all_architectures(),
            "available": is_checked.then_some(problem.is_none()),
            "problem": problem,
        })
    });
    format.print(&json!({"images": Value::from_iter(data)}), || {
        let mut text = Text::default();
        images.iter().for_each(|(need, _)| _ = text.line(&need.image));
        text
    })?;
    let problems: Vec<_> = images.iter().filter_map(|(need, problem)| Some((need, problem.as_ref()?))).collect();
    for (need, problem) in &problems {
        output::tell(Text::default().spans([bad("error: "), format!("{}: {problem}", need.image).into()]));
    }
    if is_checked && problems.is_empty() {
        output::tell(&Text::of(good(format!("Checked {}: none is missing", count(images.len(), "image")))));
    }
    Ok(problems.is_empty())
}
