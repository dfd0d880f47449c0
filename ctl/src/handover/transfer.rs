//! The steps of `adopt` and `release`, in order.

use anyhow::Result;
use kproxy_policy::{Mode, names::KUBE_SYSTEM};
use kube::Client;
use serde_json::Value;

use super::{
    decide::{self, Decision, Direction},
    new_nodes,
    options::Options,
    provider, restore, retire,
    snapshot::{self, Snapshot},
    summary::{NodeResult, Summary},
    waves,
};
use crate::{
    arguments::Selection,
    cluster::{agents::Row, name_of},
    output::{count, some_of},
};

pub async fn adopt(client: &Client, selection: &Selection, retire: bool, options: Options) -> Result<Summary> {
    let snapshot = Snapshot::read(client).await?;
    if retire {
        retire::check(&snapshot)?;
    }
    let decisions = decide::decisions(&snapshot, selection, Direction::Adopt)?;
    let mut summary = Summary::new(options.dry_run, Direction::Adopt, &decisions);
    if !options.dry_run {
        waves::run(client, &snapshot, Direction::Adopt, &decisions, options, &mut summary).await?;
    } else {
        let moving = decisions.iter().filter(|(_, decision)| matches!(decision, Decision::Move { .. }));
        let moving: Vec<_> = moving.map(|(node, _)| *node).collect();
        for daemon_set in snapshot.yet_to_avoid(&moving) {
            summary.did(waves::avoidance(daemon_set));
        }
    }

    if retire && summary.is_fine() {
        retire::run(client, options, &mut summary).await?;
    } else {
        if retire {
            summary.warn("the provider is not retired, as not every node has moved".into());
        }
        if summary.has(NodeResult::Failed) {
            restore::where_unneeded(client, &Snapshot::read(client).await?, &[], options, &mut summary).await?;
        } else if selection.names().is_none() || new_nodes::were_ours(&snapshot) {
            let after = if options.dry_run { None } else { Some(Snapshot::read(client).await?) };
            let snapshot = after.as_ref().unwrap_or(&snapshot);
            if summary.has(NodeResult::Adopted) || snapshot.nodes.values().any(|node| node.labelled) {
                new_nodes::adopt(client, snapshot, options, &mut summary).await?;
            }
            if selection.names().is_none() {
                new_nodes::forget_exemptions(client, snapshot, options).await?;
            }
        }
        held_back_updates(client).await?.into_iter().for_each(|warning| summary.warn(warning));
    }
    Ok(summary)
}

pub async fn release(client: &Client, selection: &Selection, options: Options) -> Result<Summary> {
    let before = Snapshot::read(client).await?;
    let decisions = decide::decisions(&before, selection, Direction::Release)?;
    let mut summary = Summary::new(options.dry_run, Direction::Release, &decisions);
    let leaving =
        decisions.iter().filter(|(_, decision)| matches!(decision, Decision::Move { .. } | Decision::Unlabel));
    let leaving: Vec<&str> = leaving.map(|(node, _)| node.name()).collect();
    let is_all = selection.names().is_none();
    let revives = before.retired.is_some() && (is_all || !leaving.is_empty());
    if revives {
        // Nodes that joined have been kproxy's since the retirement.
        let edit = if is_all { provider::avoid_label } else { provider::give_up_new_nodes };
        retire::bring_back(client, &before, edit, options, &mut summary).await?;
    }
    if options.dry_run {
        restore::where_unneeded(client, &before, &leaving, options, &mut summary).await?;
    } else {
        // First, or a node could adopt itself meanwhile.
        let ends_adoption = is_all && before.providers.iter().any(provider::gives_up_new_nodes);
        if ends_adoption {
            new_nodes::leave(client, &before, options, &mut summary).await?;
        }
        let afresh = if revives || ends_adoption { Some(Snapshot::read(client).await?) } else { None };
        let snapshot = afresh.as_ref().unwrap_or(&before);
        let decisions = decide::decisions(snapshot, selection, Direction::Release)?;
        let given_back = decisions.iter().filter(|(_, decision)| !matches!(decision, Decision::Refuse(_)));
        new_nodes::exempt(client, snapshot, &Vec::from_iter(given_back.map(|(node, _)| *node))).await?;
        waves::run(client, snapshot, Direction::Release, &decisions, options, &mut summary).await?;
        restore::where_unneeded(client, &Snapshot::read(client).await?, &[], options, &mut summary).await?;
    }
    Ok(summary)
}

/// One warning for each provider DaemonSet whose updates `adopt` holds back from nodes that it still serves.
pub async fn held_back_updates(client: &Client) -> Result<Vec<String>> {
    let warning = |daemon_set: &Value| {
        let served = daemon_set["status"]["desiredNumberScheduled"].as_u64().filter(|nodes| *nodes > 0)?;
        provider::holds_back_updates(daemon_set).then(|| {
            format!(
                "DaemonSet {KUBE_SYSTEM}/{} is OnDelete since `adopt`, so its updates do not reach the {} that it \
                 still serves; `adopt ALL` or `release ALL` ends that",
                name_of(daemon_set),
                count(served as usize, "node"),
            )
        })
    };
    Ok(snapshot::daemon_sets(client).await?.iter().filter_map(warning).collect())
}

/// The warning about nodes that the provider has taken back, with the command that adopts just those again.
pub fn undone_adoption(rows: &[Row], is_every_node: bool) -> Option<String> {
    let reports = rows.iter().filter_map(|row| Some((row.node, &row.lease?.report)));
    let (undone, others): (Vec<_>, Vec<_>) = reports.partition(|(_, report)| report.adoption_undone);
    let names: Vec<_> = undone.iter().map(|(node, _)| *node).collect();
    let is_all = is_every_node && others.iter().all(|(_, report)| report.mode != Mode::Yielded.to_string());
    (!names.is_empty()).then(|| {
        format!(
            "the adoption of {} was undone: the provider's DaemonSet has been put back, and its kube-proxy follows no \
             override; run `kproxyctl adopt {}`",
            some_of(&names),
            if is_all { "ALL".into() } else { names.join(" ") },
        )
    })
}
