//! Moves nodes in waves: prepare, change the label, wait for the successor, and go back if it does not come.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{Node, Pod},
};
use kproxy_fleet::{FleetWatch, Report};
use kproxy_policy::names::{KUBE_SYSTEM, MANAGED_LABEL, PREPARE_ANNOTATION, RELEASED_ANNOTATION};
use kube::{Api, Client, ResourceExt, api::ListParams};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{
    decide::{self, Answer, Decision, Decisions, Direction},
    options::Options,
    provider,
    snapshot::{NodeInfo, Snapshot},
    summary::{NodeResult, Summary},
};
use crate::{
    cluster::{
        agents::{has_condition, watch_reports},
        api, dynamic, each, list, name_of, patch_each, update,
    },
    failure::causes,
    output::{Spinner, count, some_of},
};

/// Beyond the trial: for one pod to end and the other to be noticed.
const SWITCH_SLACK: Duration = Duration::from_secs(90);

pub fn avoidance(daemon_set: &Value) -> String {
    format!(
        "keep DaemonSet {KUBE_SYSTEM}/{} off nodes labelled {MANAGED_LABEL}, and set it to OnDelete",
        name_of(daemon_set)
    )
}

pub async fn set_label(client: &Client, nodes: &[&NodeInfo], labelled: bool) -> Result<()> {
    let metadata = match labelled {
        true => json!({"labels": {MANAGED_LABEL: "true"}, "annotations": {RELEASED_ANNOTATION: null}}),
        false => json!({"labels": {MANAGED_LABEL: null}}),
    };
    patch_all(client, nodes, metadata).await
}

async fn ask_to_prepare(client: &Client, nodes: &[&NodeInfo], direction: Option<Direction>) -> Result<()> {
    patch_all(client, nodes, json!({"annotations": {PREPARE_ANNOTATION: direction.map(Direction::name)}})).await
}

pub async fn patch_all(client: &Client, nodes: &[&NodeInfo], metadata: Value) -> Result<()> {
    let names: Vec<_> = nodes.iter().map(|node| node.name()).collect();
    patch_each(Api::<Node>::all(client.clone()), &names, metadata).await
}

/// False if that changed nothing, or the DaemonSet is gone.
pub async fn edit_provider(client: &Client, name: &str, edit: fn(&mut Value)) -> Result<bool> {
    let edited = update(dynamic::<DaemonSet>(client, KUBE_SYSTEM), name, |object| {
        let mut fields = object.as_ref().map(|object| json!(object));
        fields.iter_mut().for_each(edit);
        *object = fields.map(serde_json::from_value).transpose()?;
        Ok(())
    });
    edited.await
}

/// Stops after the first wave in which a node fails.
pub async fn run(
    client: &Client,
    snapshot: &Snapshot,
    direction: Direction,
    decisions: &Decisions<'_>,
    options: Options,
    summary: &mut Summary,
) -> Result<()> {
    let those = |which: &dyn Fn(&NodeInfo, &Decision) -> bool| -> Vec<&NodeInfo> {
        decisions.iter().filter(|(node, decision)| which(node, decision)).map(|(node, _)| *node).collect()
    };
    let idle = those(&|_, decision| *decision == Decision::Unlabel);
    set_label(client, &idle, false).await?;
    idle.iter().for_each(|node| summary.record(node.name(), NodeResult::Released, ""));
    let left_over =
        those(&|node, decision| node.preparing.is_some() && matches!(decision, Decision::Unlabel | Decision::Leave(_)));
    ask_to_prepare(client, &left_over, None).await?;

    // A node that an interrupted run left in mid-switch may have no kube-proxy, so it goes first.
    let unprepared = those(&|_, decision| *decision == Decision::Move { prepare: false });
    let moving = [unprepared.clone(), those(&|_, decision| *decision == Decision::Move { prepare: true })].concat();
    if moving.is_empty() {
        return Ok(());
    }
    let spinner = Spinner::start(format!("{} to {}", count(moving.len(), "node"), direction.name()));
    let mut mover = Mover { client, snapshot, direction, options, spinner, summary };
    if direction == Direction::Adopt {
        mover.drop_stale_labels().await?;
    }
    for wave in decide::waves(&moving, snapshot.rollout.max_unavailable.of(snapshot.nodes.len())) {
        let needs_preparing = |node: &&NodeInfo| !unprepared.iter().any(|other| other.name() == node.name());
        mover.move_wave(wave, &wave.iter().copied().filter(needs_preparing).collect::<Vec<_>>()).await?;
        if mover.summary.has(NodeResult::Failed) {
            break;
        }
    }
    Ok(())
}

struct Mover<'a> {
    client: &'a Client,
    snapshot: &'a Snapshot,
    direction: Direction,
    options: Options,
    spinner: Spinner,
    summary: &'a mut Summary,
}

impl Mover<'_> {
    async fn drop_stale_labels(&mut self) -> Result<()> {
        let stale = decide::stale_labels(self.snapshot);
        if !stale.is_empty() {
            set_label(self.client, &stale, false).await?;
            let names: Vec<_> = stale.iter().map(|node| node.name()).collect();
            self.summary.did(format!("drop the label from {}, where the provider had come back", some_of(&names)));
        }
        Ok(())
    }

    async fn move_wave(&mut self, wave: &[&NodeInfo], preparing: &[&NodeInfo]) -> Result<()> {
        let (client, direction) = (self.client, self.direction);
        let adopts = direction == Direction::Adopt;
        ask_to_prepare(client, preparing, Some(direction)).await?;
        let task =
            if adopts { "Pulling, parking and checking kproxy's kube-proxy" } else { "Pulling the provider's image" };
        let unready = self.wait(task, preparing, self.options.patience(), async |node, report| {
            Ok(decide::is_prepared(direction, node.report.as_ref(), report))
        });
        let unready = unready.await;
        for (node, why) in &unready {
            self.summary.record(node.name(), NodeResult::Failed, format!("{why}; its kube-proxy was not touched"));
        }

        let ready = without(wave, &unready);
        if adopts {
            self.make_provider_avoid(&ready).await?;
        }
        set_label(client, &ready, adopts).await?;
        let rollout = &self.snapshot.rollout;
        let limit = self.options.timeout.unwrap_or(rollout.trial_timeout + rollout.soak + SWITCH_SLACK);
        let failed =
            self.wait("Switching", &ready, limit, async |node, report| self.has_moved(node, report).await).await;
        for (node, why) in &failed {
            // After a release, ours gets the node back only if it had worked.
            let goes_back = adopts || preparing.iter().any(|other| other.name() == node.name());
            if goes_back {
                set_label(client, &[node], !adopts).await?;
            }
            let now = if adopts || !goes_back { "the provider's DaemonSet" } else { "kproxy" };
            self.summary.record(node.name(), NodeResult::Failed, format!("{why}; it is left to {now}"));
        }
        for node in without(&ready, &failed) {
            self.summary.record(node.name(), NodeResult::after(direction), "");
            self.spinner.log(format!(
                "{}: now served by {}",
                node.name(),
                if adopts { "kproxy" } else { "the provider" }
            ));
        }
        ask_to_prepare(client, wave, None).await
    }

    async fn make_provider_avoid(&mut self, nodes: &[&NodeInfo]) -> Result<()> {
        for daemon_set in self.snapshot.yet_to_avoid(nodes) {
            if edit_provider(self.client, name_of(daemon_set), provider::avoid_label).await? {
                self.summary.did(avoidance(daemon_set));
            }
        }
        Ok(())
    }

    async fn has_moved(&self, node: &NodeInfo, report: &Report) -> Result<Answer> {
        if self.direction == Direction::Adopt {
            return Ok(decide::has_arrived(report));
        }
        let on_node = ListParams::default().fields(&format!("spec.nodeName={}", node.name()));
        let pods: Vec<Pod> = list(api::<Pod>(self.client, KUBE_SYSTEM), on_node).await?;
        let ready =
            pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none() && has_condition(pod, "Ready", "True"));
        let is_provider = |uid: &str| self.snapshot.providers.iter().any(|set| set["metadata"]["uid"] == uid);
        Ok(decide::has_left(report, ready.flat_map(Pod::owner_references).any(|owner| is_provider(&owner.uid))))
    }

    /// Returns the nodes that said no or ran out of time, each with the cause.
    async fn wait<'n>(
        &self,
        task: &str,
        nodes: &[&'n NodeInfo],
        limit: Duration,
        ask: impl AsyncFn(&NodeInfo, &Report) -> Result<Answer>,
    ) -> Vec<(&'n NodeInfo, String)> {
        let (start, mut waiting, mut failed) = (Instant::now(), nodes.to_vec(), Vec::new());
        let mut reports = Err(anyhow!("the reports have not been read"));
        while !waiting.is_empty() {
            if reports.is_err() {
                reports = watch_reports(self.client).await;
            }
            let answer = async |node: &NodeInfo| {
                let fleet = reports.as_ref().map_err(|error| anyhow!("{error:#}"))?.fleet();
                ask(node, &fleet.leases.get(node.name()).context("its agent has not reported")?.report).await
            };
            let answers = each(&waiting, |node| answer(node)).await;
            let mut first_reason = None;
            for (node, answer) in std::mem::take(&mut waiting).into_iter().zip(answers) {
                // An API server that is away for a moment is no reason to give up in mid-switch.
                match answer.unwrap_or_else(|error| Answer::NotYet(causes(error.as_ref()))) {
                    Answer::Yes => {}
                    Answer::No(why) => failed.push((node, why)),
                    Answer::NotYet(why) if start.elapsed() > limit => {
                        failed.push((node, format!("after {limit:?}: {why}")))
                    }
                    Answer::NotYet(why) => {
                        first_reason.get_or_insert(why);
                        waiting.push(node);
                    }
                }
            }
            if let Some(why) = first_reason {
                let names: Vec<_> = waiting.iter().map(|node| node.name()).collect();
                self.spinner.update(format!("{task} on {} ({why})", some_of(&names)));
                follow(&mut reports, Duration::from_millis(250 + 20 * waiting.len() as u64)).await;
            }
        }
        failed
    }
}

/// Takes in reports for a while.
async fn follow(reports: &mut Result<FleetWatch>, pause: Duration) {
    let end = Instant::now() + pause;
    while let Ok(watch) = reports
        && let Ok(changed) = timeout_at(end, watch.changed()).await
    {
        if let Err(error) = changed {
            *reports = Err(error.into());
        }
    }
    sleep_until(end).await;
}

fn without<'n>(nodes: &[&'n NodeInfo], failed: &[(&NodeInfo, String)]) -> Vec<&'n NodeInfo> {
    nodes.iter().copied().filter(|node| failed.iter().all(|(other, _)| other.name() != node.name())).collect()
}
