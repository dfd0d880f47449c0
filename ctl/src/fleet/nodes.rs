//! `kproxyctl nodes`.

use std::{collections::BTreeMap, process::ExitCode};

use anyhow::Result;
use kproxy_fleet::{Ledger, Progress, Report};
use kube::{Client, api::ListParams};
use serde_json::{Value, json};

use super::state::{halt, ledger_with_all_halts};
use crate::{
    cluster::agents::{AgentState, Agents, Row, watch_reports},
    handover,
    output::{self, Format, Span, Text, bad, dim, good, some_of, warn},
};

pub async fn run(client: &Client, format: Format, label_selector: Option<String>) -> Result<ExitCode> {
    let is_every_node = label_selector.is_none();
    let agents = Agents::read(client, ListParams { label_selector, ..ListParams::default() }).await?;
    let (reports, mut warnings) = tokio::try_join!(watch_reports(client), handover::held_back_updates(client))?;
    let rows: Vec<Row> = agents.rows(reports.fleet()).collect();
    warnings.extend(handover::undone_adoption(&rows, is_every_node));
    let ledger = ledger_with_all_halts(reports.fleet());
    let data = json!({"nodes": rows.iter().map(|row| status(row, &ledger)).collect::<Vec<_>>(), "warnings": warnings});
    format.print(&data, || {
        let mut text = Text::default();
        text.table(
            &["NODE", "MODE", "HEALTHY", "IMAGE", "SOURCE", "REVISION", "PROXY", "PENDING"],
            rows.iter().map(|row| cells(row, &ledger)),
        );
        text.append(&health_notes(&rows));
        text
    })?;
    warnings.iter().for_each(output::warning);
    Ok(ExitCode::SUCCESS)
}

fn status(row: &Row, ledger: &Ledger) -> Value {
    let none = Report { mode: "Unknown".into(), reason: no_report(row), ..Report::default() };
    let report = row.lease.map_or(&none, |lease| &lease.report);
    let current = row.agent == AgentState::Running;
    json!({
        "node": row.node,
        "mode": report.mode,
        "reason": report.reason,
        "healthy": report.healthy && current,
        "image": report.image,
        "desiredImage": report.desired_image,
        "imageSource": report.image_source,
        "revision": report.revision,
        "proxyMode": report.proxy_mode,
        "pending": pending(row, ledger),
        "debug": report.debug.as_ref().map(|it| json!({"changes": it.changes, "until": format!("{:.0}", it.until)})),
        "agent": row.agent,
        "agentObstacle": row.obstacle,
        "stale": row.lease.is_some() && !current,
    })
}

fn cells(row: &Row, ledger: &Ledger) -> Vec<Span> {
    let Some(report) = row.lease.map(|lease| &lease.report) else {
        return [row.node.into()].into_iter().chain(["-"; 6].map(dim)).collect();
    };
    let (healthy, pending) = match row.agent {
        AgentState::Running => (if report.healthy { good("yes") } else { bad("no") }, pending(row, ledger)),
        _ => (warn("unknown"), String::new()),
    };
    let cell = |text: &str| if text.is_empty() { dim("-") } else { text.into() };
    let (image, source) = (cell(&report.image), cell(&report.image_source));
    vec![
        row.node.into(),
        cell(&report.mode),
        healthy,
        image,
        source,
        cell(&report.revision),
        cell(&report.proxy_mode),
        pending.into(),
    ]
}

fn pending(row: &Row, ledger: &Ledger) -> String {
    let Some(report) = row.lease.map(|lease| &lease.report) else { return String::new() };
    match (&report.progress, halt(row, ledger)) {
        // The node itself may not have heard yet.
        (Progress::Preparing | Progress::Ready { .. }, Some(halt)) => halt.to_string(),
        (Progress::Failed { cause, .. }, _) if report.pending.is_empty() => cause.clone(),
        _ => report.pending.clone(),
    }
}

/// Why each node that is not known to be healthy is not, in a line for each cause.
fn health_notes(rows: &[Row]) -> Text {
    let mut by_cause: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for row in rows {
        let cause = match (row.lease.map(|lease| &lease.report), row.agent) {
            (None, _) => no_report(row),
            (Some(report), AgentState::Running) if report.healthy => continue,
            (Some(report), AgentState::Running) => format!("unhealthy: {}", report.reason),
            _ => format!("stale report: {}", row.absence().unwrap_or("its agent is not ready".into())),
        };
        by_cause.entry(cause).or_default().push(row.node);
    }
    let mut text = Text::default();
    if !by_cause.is_empty() {
        text.line("");
    }
    for (cause, nodes) in by_cause {
        text.line(warn(format!("{}: {cause}", some_of(&nodes))));
    }
    text
}

fn no_report(row: &Row) -> String {
    match row.absence() {
        Some(absence) => format!("no report: {absence}"),
        None if row.agent == AgentState::Starting => "no report yet: its agent's pod is starting".into(),
        None => "no report yet; if that lasts, `kproxyctl status --node NODE` says why".into(),
    }
}
