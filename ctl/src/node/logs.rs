//! `logs`: what kube-proxy has printed. Only its own lines go to standard output.

use std::process::ExitCode;

use anyhow::Result;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, LocalBoxStream},
};
use kproxy_proto::{GetLogsRequest, GetLogsResponse, LogRun, get_logs_request::Runs};
use serde_json::{Value, json};

use super::{
    access::{NodeAccess, answer},
    time::exact,
};
use crate::output::{self, Format, Reader, Text, dim};

#[derive(clap::Args)]
pub struct Options {
    /// The run that ended last: before a crash or a switch, or of a revision that was rejected
    #[arg(short, long)]
    previous: bool,
    /// Every run that is kept, oldest first
    #[arg(long, conflicts_with = "previous")]
    all: bool,
    /// Go on, through crashes and switches
    #[arg(short, long)]
    follow: bool,
}

pub async fn run(format: Format, access: NodeAccess, Options { previous, all, follow }: Options) -> Result<ExitCode> {
    let runs = match (previous, all) {
        (true, _) => Runs::Previous,
        (_, true) => Runs::All,
        _ => Runs::Unspecified,
    };
    let request = GetLogsRequest { runs: runs.into(), follow };
    if format != Format::Text && !follow {
        let runs = whole_runs(&access, request).await?;
        return format
            .print(&json!({"runs": Value::from_iter(runs.iter().map(data))}), Text::default)
            .map(|_| ExitCode::SUCCESS);
    }
    let (mut pieces, mut last) = (pieces(&access, request).await?, None);
    while let Some(piece) = pieces.try_next().await? {
        let run = piece.run.clone().unwrap_or_default();
        match format {
            Format::Text => {
                if last.replace(run.id.clone()) != Some(run.id.clone()) {
                    output::tell(&Text::of(dim(format!("==> {} <==", title(&run)))));
                }
                if !piece.gap.is_empty() {
                    output::warning(&piece.gap);
                }
            }
            Format::Yaml => _ = output::print_bytes(b"---\n")?,
            Format::Json => {}
        }
        if format.print(&data(&piece), || std::mem::take(Text::default().block(0, &piece.text)))? == Reader::Gone {
            break;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn pieces(
    access: &NodeAccess,
    request: GetLogsRequest,
) -> Result<LocalBoxStream<'static, Result<GetLogsResponse>>> {
    Ok(match access {
        NodeAccess::Agent(agent) => {
            let pieces = answer(agent.client.clone().get_logs(request).await)?;
            pieces.map(|piece| answer(piece.map(tonic::Response::new))).boxed_local()
        }
        NodeAccess::DiskOnly { layout, .. } => {
            let reader = kproxy_node::logs::Reader::open(layout.clone(), request)?;
            stream::unfold(reader, |mut reader| async move { Some((Ok(reader.next().await?), reader)) }).boxed_local()
        }
    })
}

/// Each run in one piece.
pub async fn whole_runs(access: &NodeAccess, request: GetLogsRequest) -> Result<Vec<GetLogsResponse>> {
    let (mut pieces, mut runs) = (pieces(access, request).await?, Vec::<GetLogsResponse>::new());
    let id = |piece: &GetLogsResponse| piece.run.as_ref().map(|run| run.id.clone());
    while let Some(piece) = pieces.try_next().await? {
        match runs.last_mut().filter(|last| id(last) == id(&piece)) {
            Some(last) => {
                last.text += &piece.text;
                last.gap = std::mem::take(&mut last.gap).max(piece.gap);
            }
            None => runs.push(piece),
        }
    }
    Ok(runs)
}

pub fn title(run: &LogRun) -> String {
    format!("revision {}, {}, {}", run.revision, run.job, exact(run.started_at).unwrap_or_default())
}

fn data(piece: &GetLogsResponse) -> Value {
    let run = piece.run.clone().unwrap_or_default();
    json!({
        "id": run.id,
        "revision": run.revision,
        "job": run.job,
        "startedAt": exact(run.started_at),
        "gap": piece.gap,
        "lines": Value::from_iter(piece.text.lines()),
    })
}
