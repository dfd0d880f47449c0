//! `debug`: an override for one node that ends by itself.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use clap::ArgGroup;
use kproxy_policy::Overrides;
use kproxy_proto::{EndDebugRequest, LONGEST_DEBUG, MAX_DEBUG_BYTES, StartDebugRequest, Status};

use super::{
    access::{AgentClient, NodeAccess, answer},
    actions::{report, with_progress},
    time::exact,
};
use crate::{
    arguments,
    failure::hinted,
    input,
    output::{Format, Text, count},
};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("what").required(true))]
pub struct Options {
    /// For how long from now, such as 10m; at most 7 days
    #[arg(long = "for", value_name = "TIME", value_parser = duration, required_unless_present = "end", conflicts_with = "end")]
    duration: Option<Duration>,
    /// kube-proxy's verbosity
    #[arg(long = "v", short = 'v', value_name = "LEVEL", group = "what", value_parser = clap::value_parser!(u8))]
    level: Option<u8>,
    /// Override documents, with `images` and `kubeProxy`; `-` is standard input
    #[arg(value_name = "FILE", group = "what")]
    file: Option<PathBuf>,
    /// End the override now
    #[arg(long, group = "what")]
    end: bool,
}

fn duration(text: &str) -> Result<Duration, String> {
    Some(arguments::duration(text)?).filter(|it| *it <= LONGEST_DEBUG).ok_or("it may last 7 days at most".into())
}

pub async fn run(
    format: Format,
    access: impl Future<Output = Result<NodeAccess>>,
    options: Options,
) -> Result<ExitCode> {
    let documents = match (options.level, &options.file) {
        (Some(level), _) => format!("kubeProxy: {{extraArgs: [--v={level}]}}"),
        (None, Some(file)) => read(file)?,
        (None, None) => return end(format, access.await?.agent()?).await,
    };
    let agent = access.await?.agent()?;
    let (mut client, node) = (agent.client.clone(), &agent.status.node);
    let duration = options.duration.map(TryInto::try_into).transpose()?;
    let call = client.start_debug(StartDebugRequest { documents, duration });
    let after = answer(with_progress(&agent, format!("Trying the override on {node}"), call).await)?.status;
    report(format, after, |after| {
        let debug = after.debug.clone().unwrap_or_default();
        let until = exact(debug.until).unwrap_or_default();
        let mut text = Text::of(format!("{node}: debugging until {until}, with {}", debug.changes));
        text.line("Read the output with `kproxyctl logs -f`, and end early with `kproxyctl debug --end`.");
        text
    })
}

async fn end(format: Format, agent: AgentClient) -> Result<ExitCode> {
    let (mut client, before) = (agent.client.clone(), &agent.status);
    let call = client.end_debug(EndDebugRequest {});
    let after = answer(with_progress(&agent, format!("Ending the override on {}", before.node), call).await)?.status;
    report(format, after, |Status { node, revision, api_server_reachable, .. }| {
        Text::of(match before.debug {
            None if before.revision == *revision => format!("{node}: there is no debug override to end"),
            _ if *api_server_reachable => format!("{node}: back on revision {revision}"),
            _ => format!("{node}: back on revision {revision}, which cannot sync until the API server answers"),
        })
    })
}

/// What is wrong whatever the node is shown here, with its lines.
fn read(path: &Path) -> Result<String> {
    let files = input::read(&[path.into()])?;
    let overrides = Overrides::parse(&files.keys);
    let errors = [input::faults(&files), overrides.diagnostics().to_vec()].concat();
    input::show(&files, &overrides, &errors);
    if !errors.is_empty() {
        bail!("{} has {}, and nothing was changed", path.display(), count(errors.len(), "error"));
    }
    let documents = files.keys.into_values().reduce(|all, next| format!("{all}\n---\n{next}"));
    let documents = documents.with_context(|| format!("{} holds no override document", path.display()))?;
    if documents.len() > MAX_DEBUG_BYTES {
        let cause = format!("{} is over {} KiB", path.display(), MAX_DEBUG_BYTES >> 10);
        return Err(hinted(cause, "keep only what is to differ from what the node runs"));
    }
    Ok(documents)
}
