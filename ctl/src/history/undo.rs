//! `rollout undo`.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kproxy_fleet::history::{Ending, History, State, changed_keys, overrides_of};
use kproxy_policy::{ClusterSnapshot, Overrides};
use kube::Client;
use serde_json::json;

use super::{list, restore::restore, source};
use crate::{
    cluster::agents::watch_reports,
    config_map,
    failure::{causes, hinted},
    output::{self, Format, Text},
    plan::{Inventory, Plan},
};

const ELSEWHERE: &str = "the provider's kube-proxy DaemonSet or its ConfigMap, the chart's values, or a Node's labels";

pub async fn run(client: &Client, format: Format, to: Option<u64>, dry_run: bool) -> Result<ExitCode> {
    let history = History::new(client.clone());
    let (states, present) = tokio::try_join!(list::states(&history), config_map::read(client))?;
    list::warn_if_unrecorded(&states, &present);
    let state = match to {
        Some(number) => list::find(&states, number)?,
        None => before_last_change(client, &history, &states, &present).await?,
    };
    let earlier = list::content(&history, state).await?;
    let restored = with_present_controls(&earlier, &present)?;
    let keys = changed_keys(&present, &restored);
    let (was, will_be) = (overrides_of(&present), overrides_of(&restored));
    if let Some(error) = will_be.diagnostics().iter().find(|error| !was.diagnostics().contains(error)) {
        let hint = "choose another with `--to N`; `kproxyctl rollout history` lists them";
        return Err(hinted(
            format!("nothing was written, as state {} would bring an error: {error}", state.number),
            hint,
        ));
    }
    if !dry_run && !keys.is_empty() {
        let write = |object: &mut ConfigMap| {
            // What was chosen as the last change would no longer be that.
            ensure!(
                changed_keys(object, &present).is_empty(),
                "nothing was written, as someone has just edited the overrides"
            );
            (object.data, object.binary_data) = (restored.data.clone(), restored.binary_data.clone());
            Ok(())
        };
        config_map::edit_object(client, write).await?;
    }

    let undone = &states[states.partition_point(|other| other.number <= state.number)..];
    let mut warnings = Vec::new();
    for key in &keys {
        let tool = source::tool_behind(&present, undone, key);
        warnings.extend(
            tool.map(|tool| {
                format!("the key `{key}` comes from {tool}: revert it at the source, or it will be put back")
            }),
        );
    }
    for key in changed_keys(&earlier, &restored) {
        warnings.push(format!(
            "the key `{key}` differs from that state, as `paused`, `restartedAt` and unmanaged entries stay as they are"
        ));
    }
    // Only now, as an undo is urgent, and each node checks again before it stops anything.
    match Inventory::of(client).await {
        Ok(inventory) => {
            let with =
                |overrides: &Overrides| ClusterSnapshot { overrides: overrides.clone(), ..inventory.snapshot.clone() };
            for error in Plan::new(&with(&was), &with(&will_be), &inventory.nodes, &[]).errors() {
                warnings.push(format!("the nodes that this concerns keep what they run: {}", error.one_line()));
            }
            for object in source::provider_edits(&inventory, undone.first().unwrap_or(state).edit.time) {
                warnings.push(format!("{object} has changed too; if the trouble came with that, revert it there"));
            }
        }
        Err(error) => {
            warnings.push(format!("that state is not checked against the cluster: {}", causes(error.as_ref())))
        }
    }
    if matches!(state.ending, Ending::Halted | Ending::Failed) {
        let complete = states.iter().rfind(|other| other.ending == Ending::Complete && other.number < state.number);
        let remedy = complete.map(|other| format!("; `--to {}` is the last one before it that did", other.number));
        warnings.push(format!("the rollout of state {} did not complete{}", state.number, remedy.unwrap_or_default()));
    }
    if will_be.rollout().paused {
        warnings.push("the rollout is paused: no node switches before `kproxyctl rollout resume`".into());
    }

    let (number, diff) = (state.number, list::diff(&present, &restored));
    format.print(
        &json!({"dryRun": dry_run, "to": number, "keys": keys, "diff": diff, "warnings": warnings}),
        || {
            let said = match (keys.is_empty(), dry_run) {
                (true, _) => format!("The overrides are as in state {number} already."),
                (false, true) => format!("Would go back to state {number}."),
                (false, false) => format!("Back to state {number}. Follow it with `kproxyctl rollout status`."),
            };
            list::coloured(&diff).append(&Text::of(said)).clone()
        },
    )?;
    warnings.iter().for_each(output::warning);
    Ok(ExitCode::SUCCESS)
}

fn with_present_controls(earlier: &ConfigMap, present: &ConfigMap) -> Result<ConfigMap> {
    let keys = |object: &ConfigMap| object.data.clone().unwrap_or_default();
    Ok(ConfigMap { data: Some(restore(&keys(earlier), &keys(present))?), ..earlier.clone() })
}

/// The newest state that an undo would change anything for. A pause after a bad change is not the last change.
async fn before_last_change<'a>(
    client: &Client,
    history: &History,
    states: &'a [State],
    present: &ConfigMap,
) -> Result<&'a State> {
    let (mut found, mut complete, mut since) = (None, None, jiff::Timestamp::now());
    for state in states.iter().rev() {
        if !changed_keys(present, &with_present_controls(&list::content(history, state).await?, present)?).is_empty() {
            found = Some(state);
            break;
        }
        (complete, since) = (complete.or((state.ending == Ending::Complete).then_some(state)), state.edit.time);
    }
    let mut cause = "the history has no earlier state to go back to".to_owned();
    if let Some(complete) = complete
        && let reports = watch_reports(client).await?
        && let Some(trouble) = source::trouble_from_elsewhere(reports.fleet(), overrides_of(present).digest(), complete)
    {
        cause = format!(
            "nothing was written, as the overrides were complete in state {} and the trouble came later, on {trouble}",
            complete.number
        );
    } else if let Some(state) = found {
        return Ok(state);
    }
    let edits = source::provider_edits(&Inventory::of(client).await?, since);
    let sources = if edits.is_empty() { ELSEWHERE.into() } else { edits.join(", ") };
    let anyway =
        found.map(|state| format!("; `--to {}` undoes the last edit of the overrides all the same", state.number));
    Err(hinted(cause, format!("revert the change at its source: {sources}{}", anyway.unwrap_or_default())))
}
