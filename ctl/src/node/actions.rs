//! The commands that change a node. Each prints one line, or for programs the status afterwards.

use std::{convert::Infallible, process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use jiff::Timestamp;
use kproxy_gate::Layout;
use kproxy_node::local_flag;
use kproxy_proto::{
    MAX_REASON_BYTES, ManageRequest, RestartRequest, RetryRequest, RollbackRequest, Status, UnmanageRequest,
    WatchStatusRequest,
};

use super::{
    access::{AgentClient, NodeAccess, answer},
    status,
};
use crate::output::{Format, Spinner, Text};

pub fn reason(text: &str) -> Result<String, String> {
    if text.len() <= MAX_REASON_BYTES { Ok(text.into()) } else { Err(format!("keep it to {MAX_REASON_BYTES} bytes")) }
}

pub async fn restart(format: Format, agent: AgentClient, force: bool) -> Result<ExitCode> {
    let (mut client, node) = (agent.client.clone(), &agent.status.node);
    let call = client.restart(RestartRequest { force });
    let after = answer(with_progress(&agent, format!("Restarting kube-proxy on {node}"), call).await)?.status;
    report(format, after, |after| {
        let pid = after.kube_proxy.as_ref().map_or(0, |proxy| proxy.pid);
        Text::of(match force && !after.api_server_reachable {
            true => format!("{node}: restarted kube-proxy; it cannot sync until the API server answers"),
            false => format!("{node}: restarted kube-proxy, which has synced as pid {pid}"),
        })
    })
}

pub async fn rollback(format: Format, agent: AgentClient) -> Result<ExitCode> {
    let (mut client, node) = (agent.client.clone(), &agent.status.node);
    let call = client.rollback(RollbackRequest {});
    let after = answer(with_progress(&agent, format!("Rolling {node} back"), call).await)?.status;
    report(format, after, |Status { revision, image, .. }| {
        let mut text = Text::of(format!("{node}: rolled back to revision {revision} ({image})"));
        text.line("This lasts until the desired revision changes, or until `kproxyctl retry`.");
        text
    })
}

pub async fn retry(format: Format, mut agent: AgentClient) -> Result<ExitCode> {
    let after = answer(agent.client.retry(RetryRequest {}).await)?.status;
    report(format, after, |Status { node, desired_revision, .. }| {
        Text::of(format!(
            "{node}: revision {desired_revision} is tried again; follow it with `kproxyctl status --watch`"
        ))
    })
}

pub async fn unmanage(
    format: Format,
    mut access: NodeAccess,
    reason: String,
    duration: Option<Duration>,
) -> Result<ExitCode> {
    let after = match &mut access {
        NodeAccess::Agent(agent) => {
            let request = UnmanageRequest { reason, duration: duration.map(TryInto::try_into).transpose()? };
            answer(agent.client.unmanage(request).await)?.status
        }
        NodeAccess::DiskOnly { layout, .. } => {
            let caller = format!("uid {} on the host, with no agent", nix::unistd::getuid());
            local_flag::set(layout, reason, duration, caller).with_context(|| flag_failure(layout))?;
            Some(access.status().await?)
        }
    };
    report(format, after, |after| with_holds(format!("{}: unmanaged; kube-proxy is left alone", after.node), after))
}

pub async fn manage(format: Format, mut access: NodeAccess) -> Result<ExitCode> {
    let after = match &mut access {
        NodeAccess::Agent(agent) => answer(agent.client.manage(ManageRequest {}).await)?.status,
        NodeAccess::DiskOnly { layout, .. } => {
            local_flag::clear(layout).with_context(|| flag_failure(layout))?;
            Some(access.status().await?)
        }
    };
    report(format, after, |after| {
        let outcome = if !after.unmanaged.is_empty() {
            "but the node stays unmanaged".into()
        } else if after.agent_version.is_empty() {
            "and the agent takes it from there when it is back".into()
        } else {
            format!("and the node is {}", after.mode().name())
        };
        with_holds(format!("{}: `kproxyctl unmanage` is lifted, {outcome}", after.node), after)
    })
}

fn flag_failure(layout: &Layout) -> String {
    format!("cannot change {}", layout.unmanaged_flag().display())
}

fn with_holds(headline: String, status: &Status) -> Text {
    let mut text = Text::of(headline);
    for hold in &status.unmanaged {
        text.line(format!("  by {}", status::hold(hold, Timestamp::now())));
    }
    text
}

pub fn report(format: Format, after: Option<Status>, text: impl FnOnce(&Status) -> Text) -> Result<ExitCode> {
    let after = after.unwrap_or_default();
    format.print(&status::data(&after), || text(&after)).map(|_| ExitCode::SUCCESS)
}

/// Shows what the node is doing for as long as `action` takes.
pub async fn with_progress<T>(agent: &AgentClient, title: String, action: impl Future<Output = T>) -> T {
    let spinner = Spinner::start(&title);
    let narrate = async {
        if let Ok(mut stream) = answer(agent.client.clone().watch_status(WatchStatusRequest {}).await) {
            while let Ok(Some(message)) = stream.message().await {
                let pending = message.status.and_then(|status| status.pending);
                if let Some(change) = pending.filter(|change| agent.status.pending.as_ref() != Some(change)) {
                    spinner.update(format!("{title}: {}", status::pending_line(&change)));
                }
            }
        }
        std::future::pending::<Infallible>().await
    };
    tokio::select! {
        result = action => result,
        never = narrate => match never {},
    }
}
