//! Reaches one node's agent: over its socket on this host, or through a tunnel from a workstation.

use std::{io, time::Duration};

use anyhow::{Context, Result, anyhow};
use hyper_util::rt::TokioIo;
use kproxy_gate::Layout;
use kproxy_proto::{GetStatusRequest, Status, agent_service_client::AgentServiceClient};
use kube::Client;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::UnixStream,
    time::timeout,
};
use tonic::{
    Code,
    transport::{Channel, Endpoint},
};

use super::tunnel;
use crate::failure::{causes, hinted};

/// The agent answers from a snapshot, so one that takes longer than this is frozen.
const LOCAL_PATIENCE: Duration = Duration::from_secs(3);
const REMOTE_PATIENCE: Duration = Duration::from_secs(20);

/// An agent that has answered.
pub struct AgentClient {
    pub client: AgentServiceClient<Channel>,
    /// Its status when it first answered.
    pub status: Status,
}

/// What there is on a node.
pub enum NodeAccess {
    Agent(Box<AgentClient>),
    /// This host has kproxy's files, and no agent that answers.
    DiskOnly {
        layout: Layout,
        why: String,
    },
}

impl NodeAccess {
    pub async fn local(layout: Layout) -> Result<Self> {
        let socket = layout.control_socket();
        let why = match UnixStream::connect(&socket).await {
            Ok(stream) => match AgentClient::over(stream, LOCAL_PATIENCE).await {
                Ok(agent) => return Ok(Self::Agent(Box::new(agent))),
                Err(error) => causes(error.as_ref()),
            },
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                return Err(hinted(format!("cannot open {}: {error}", socket.display()), "run this as root"));
            }
            Err(_) if !layout.state.exists() => {
                return Err(hinted(
                    format!("kproxy does not run on this machine: there is no {}", layout.state.display()),
                    "from a workstation, add `--node NAME`; `kproxyctl nodes` lists the nodes",
                ));
            }
            Err(error) => format!("nothing listens on {}: {error}", socket.display()),
        };
        Ok(Self::DiskOnly { layout, why })
    }

    pub async fn status(&self) -> Result<Status> {
        match self {
            Self::Agent(agent) => Ok(agent.status.clone()),
            Self::DiskOnly { layout, .. } => kproxy_node::status_from_disk(layout)
                .await
                .with_context(|| format!("no agent answers, and {} cannot be read", layout.state.display())),
        }
    }

    pub fn client(&self) -> Result<AgentServiceClient<Channel>> {
        match self {
            Self::Agent(agent) => Ok(agent.client.clone()),
            Self::DiskOnly { why, .. } => Err(anyhow!("that needs the agent, and {why}")),
        }
    }

    pub fn agent(self) -> Result<AgentClient> {
        match self {
            Self::Agent(agent) => Ok(*agent),
            Self::DiskOnly { why, .. } => Err(hinted(
                format!("this command needs the agent, and {why}"),
                "`status`, `doctor`, `logs`, `bundle`, `unmanage` and `manage` work without it",
            )),
        }
    }
}

impl AgentClient {
    pub async fn remote(client: &Client, node: &str) -> Result<Self> {
        Self::over(tunnel::open(client, node).await?, REMOTE_PATIENCE).await
    }

    async fn over(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, patience: Duration) -> Result<Self> {
        let mut stream = Some(TokioIo::new(stream));
        let connector = tower::service_fn(move |_| {
            std::future::ready(stream.take().ok_or_else(|| io::Error::other("the agent has hung up")))
        });
        // An action may take as long as its trial, so pings stand in for a deadline.
        let endpoint = Endpoint::from_static("http://localhost")
            .http2_keep_alive_interval(REMOTE_PATIENCE)
            .keep_alive_timeout(REMOTE_PATIENCE);
        let greeting = async {
            let mut client = AgentServiceClient::new(endpoint.connect_with_connector(connector).await?);
            let status = answer(client.get_status(GetStatusRequest {}).await)?.status.unwrap_or_default();
            Ok(Self { client, status })
        };
        timeout(patience, greeting).await.map_err(|_| anyhow!("the agent has not answered within {patience:?}"))?
    }
}

/// The agent's own messages give cause and remedy. Those of the transport need ours.
pub fn answer<T>(reply: Result<tonic::Response<T>, tonic::Status>) -> Result<T> {
    reply.map(tonic::Response::into_inner).map_err(|status| {
        if std::error::Error::source(&status).is_some() {
            hinted(
                format!("lost the connection to the agent: {}", status.message()),
                "an action that has begun runs to its end; see `kproxyctl status` and `kproxyctl history`",
            )
        } else if status.code() == Code::Unimplemented {
            hinted("this agent does not know that call", "use the kproxyctl of the agent's version")
        } else {
            anyhow!("{}", status.message())
        }
    })
}
