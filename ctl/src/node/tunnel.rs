//! Carries the control socket to a workstation, over the standard streams of an exec in the agent's pod.
//!
//! The pod's end only copies bytes. So a command is the same code with and without `--node`, and the far end goes
//! away with the connection.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::core::v1::{Node, Pod};
use kproxy_gate::Layout;
use kproxy_policy::names::NAMESPACE;
use kube::{
    Api, Client, ResourceExt,
    api::{AttachParams, AttachedProcess},
};
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt, DuplexStream},
    net::UnixStream,
    time::timeout,
};

use crate::{
    cluster::{
        agents::{AgentState, agent_pods, obstacle_on},
        api,
    },
    failure::{causes, hinted},
};

const CONTAINER: &str = "agent";
const RELAY: [&str; 2] = ["/usr/local/bin/kproxyctl", "relay"];
/// The relay's first byte. It tells a connected relay from one that has only an error to give.
const CONNECTED: u8 = b'\n';
const START_PATIENCE: Duration = Duration::from_secs(30);
const BUFFER: usize = 64 << 10;

/// The pod's end.
pub async fn relay(layout: &Layout) -> Result<ExitCode> {
    let path = layout.control_socket();
    let mut socket =
        UnixStream::connect(&path).await.with_context(|| format!("the agent does not listen on {}", path.display()))?;
    let (mut from_agent, mut to_agent) = socket.split();
    let (mut stdin, mut stdout) = (io::stdin(), io::stdout());
    stdout.write_all(&[CONNECTED]).await?;
    stdout.flush().await?;
    tokio::select! {
        copied = io::copy(&mut stdin, &mut to_agent) => copied?,
        copied = io::copy(&mut from_agent, &mut stdout) => copied?,
    };
    Ok(ExitCode::SUCCESS)
}

/// The workstation's end.
pub async fn open(client: &Client, node: &str) -> Result<DuplexStream> {
    let pod = agent_pod(client, node).await?;
    let connect = async {
        let options = AttachParams::default().container(CONTAINER).stdin(true);
        let process = api::<Pod>(client, NAMESPACE).exec(&pod, RELAY, &options).await?;
        timeout(START_PATIENCE, attach(process)).await.context("the relay has not started")?
    };
    let connected: Result<DuplexStream> = connect.await;
    match connected {
        Ok(stream) => Ok(stream),
        Err(error) => Err(not_running(client, node).await.unwrap_or_else(|| {
            unreachable(format!("cannot exec into {NAMESPACE}/{pod} on {node}: {}", causes(error.as_ref())))
        })),
    }
}

async fn not_running(client: &Client, node: &str) -> Option<anyhow::Error> {
    Some(anyhow!("no agent pod runs on {node}: {}", obstacle_on(client, node).await?))
}

async fn attach(mut process: AttachedProcess) -> Result<DuplexStream> {
    let streams = process.stdin().zip(process.stdout()).zip(process.stderr()).zip(process.take_status());
    let (((mut stdin, mut stdout), mut stderr), exit) = streams.context("the exec has no streams")?;
    let mut complaint = String::new();
    let first_byte = tokio::select! {
        byte = stdout.read_u8() => byte.ok(),
        _ = stderr.read_to_string(&mut complaint) => None,
    };
    if first_byte != Some(CONNECTED) {
        stderr.read_to_string(&mut complaint).await?;
        return Err(match complaint.lines().next() {
            Some(line) => anyhow!("{}", line.trim_start_matches("error: ")),
            None => anyhow!("{}", exit.await.and_then(|status| status.message).unwrap_or("it ended at once".into())),
        });
    }
    let (near, far) = io::duplex(BUFFER);
    tokio::spawn(async move {
        let _ends_with_this_task = process;
        let (mut requests, mut replies) = io::split(far);
        tokio::select! {
            _ = io::copy(&mut requests, &mut stdin) => {}
            _ = io::copy(&mut stdout, &mut replies) => {}
        }
    });
    Ok(near)
}

async fn agent_pod(client: &Client, node: &str) -> Result<String> {
    let pods = agent_pods(client, Some(node)).await?;
    // In a surge upgrade there are two pods. They share the socket's folder, so any that runs will do.
    let running =
        pods.iter().filter(|pod| pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Running")));
    match running.min_by_key(|pod| AgentState::of_pod(pod)) {
        Some(pod) => Ok(pod.name_any()),
        None if pods.is_empty() && Api::<Node>::all(client.clone()).get_metadata_opt(node).await?.is_none() => {
            Err(hinted(format!("there is no node `{node}`"), "`kproxyctl nodes` lists them"))
        }
        None => {
            Err(not_running(client, node).await.unwrap_or_else(|| unreachable(format!("no agent pod runs on {node}"))))
        }
    }
}

fn unreachable(cause: String) -> anyhow::Error {
    let on_host = Layout::default().ctl();
    hinted(
        cause,
        format!("check that `kubectl -n {NAMESPACE} exec` works for that node, or run {} on it", on_host.display()),
    )
}
