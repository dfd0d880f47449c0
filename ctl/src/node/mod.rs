//! The commands about one node.

mod access;
mod actions;
pub mod config;
mod debug;
pub mod doctor;
pub mod history;
pub mod logs;
pub mod status;
mod time;
mod tunnel;

use std::{process::ExitCode, time::Duration};

pub use access::{AgentClient, NodeAccess, answer};
use anyhow::Result;
use jiff::Timestamp;
use kproxy_proto::{GetConfigRequest, GetHistoryRequest, WatchStatusRequest};

use crate::{
    arguments,
    failure::{describe, exit_status},
    globals::Globals,
    output::{self, Format, Reader, Spinner},
};

const RECONNECT_DELAY: Duration = Duration::from_secs(2);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show whether kube-proxy works on a node, and if not, why and what to do
    ///
    /// Exits with 1 when the node is unhealthy. On a host it also works with no agent and no API server.
    #[command(after_help = "Examples:\n  kproxyctl status --node worker-1\n  kproxyctl status --watch -o json")]
    Status {
        /// Go on, and print each change
        #[arg(short, long)]
        watch: bool,
    },
    /// Show a node's image, flags, configuration and pod, with the source of each value
    #[command(after_help = "Examples:\n  kproxyctl config --node worker-1\n  kproxyctl config -o json | jq .config")]
    Config,
    /// Restart kube-proxy on a node, and wait for its first sync
    #[command(after_help = "Examples:\n  kproxyctl restart --node worker-1\n\nFor every node, use `rollout restart`.")]
    Restart {
        /// Restart although the API server is down; kube-proxy cannot sync until it is back
        #[arg(long)]
        force: bool,
    },
    /// Show a node's past revisions and actions
    #[command(after_help = "Examples:\n  kproxyctl history --node worker-1")]
    History,
    /// Print kube-proxy's output on a node
    ///
    /// The last few runs are kept until the node reboots, also those of pods that have gone. On a host it works with no
    /// agent.
    #[command(
        after_help = "Examples:\n  kproxyctl logs --node worker-1 --previous\n  kproxyctl logs --node worker-1 -f"
    )]
    Logs(logs::Options),
    /// Lay an override over what a node runs, for a time
    ///
    /// It has the checks, rehearsal and trial of any change, and the node takes no part in rollouts meanwhile. It
    /// survives a reboot and ends by itself, also with the API server away.
    #[command(
        after_help = "Examples:\n  kproxyctl debug --node worker-1 --for 10m --v 5\n  kproxyctl debug --node worker-1 --for 1h patched.yaml\n  kproxyctl debug --node worker-1 --end"
    )]
    Debug(debug::Options),
    /// Go back one revision on a node, until the desired revision changes
    #[command(after_help = "Examples:\n  kproxyctl rollback --node worker-1")]
    Rollback,
    /// Let a node try a revision again that was rejected or rolled back
    #[command(after_help = "Examples:\n  kproxyctl retry --node worker-1")]
    Retry,
    /// Make the agent leave kube-proxy alone on a node
    ///
    /// The flag is a file on the node. It survives reboots, and on the host it needs no agent and no API server.
    #[command(after_help = "Examples:\n  kproxyctl unmanage --reason 'testing a patched build' --for 2h")]
    Unmanage {
        /// Why, for whoever reads the status
        #[arg(long, value_name = "TEXT", value_parser = actions::reason)]
        reason: Option<String>,
        /// Expire after this long, such as 30m or 2h [default: until `manage`]
        #[arg(long = "for", value_name = "TIME", value_parser = arguments::duration)]
        duration: Option<Duration>,
    },
    /// Clear the flag that `unmanage` set
    #[command(after_help = "Examples:\n  kproxyctl manage --node worker-1")]
    Manage,
    /// Check everything that the agent relies on, with a remedy for each failure
    #[command(after_help = "Examples:\n  kproxyctl doctor --node worker-1")]
    Doctor,
    /// Copy the standard streams to and from the control socket, for `--node`
    #[command(hide = true)]
    Relay,
}

impl Command {
    pub async fn run(self, globals: &Globals) -> Result<ExitCode> {
        let (format, access) = (globals.output, connect(globals));
        match self {
            Self::Status { watch: true } => watch(globals, access.await?).await,
            Self::Status { watch: false } => {
                let status = access.await?.status().await?;
                let status = if is_read_on_the_node(globals) { status::with_local_remedies(status) } else { status };
                format.print(&status::data(&status), || status::screen(&status, Timestamp::now()))?;
                Ok(exit_status(status.healthy))
            }
            Self::Config => {
                let config = answer(access.await?.agent()?.client.get_config(GetConfigRequest {}).await)?;
                let (data, text) = config::view(&config)?;
                format.print(&data, || text).map(|_| ExitCode::SUCCESS)
            }
            Self::History => {
                let entries = answer(access.await?.agent()?.client.get_history(GetHistoryRequest {}).await)?.entries;
                format.print(&history::data(&entries), || history::table(&entries)).map(|_| ExitCode::SUCCESS)
            }
            Self::Logs(options) => logs::run(format, access.await?, options).await,
            Self::Debug(options) => debug::run(format, access, options).await,
            Self::Restart { force } => actions::restart(format, access.await?.agent()?, force).await,
            Self::Rollback => actions::rollback(format, access.await?.agent()?).await,
            Self::Retry => actions::retry(format, access.await?.agent()?).await,
            Self::Unmanage { reason, duration } => {
                actions::unmanage(format, access.await?, reason.unwrap_or_default(), duration).await
            }
            Self::Manage => actions::manage(format, access.await?).await,
            Self::Doctor => doctor::run(format, access.await?, is_read_on_the_node(globals)).await,
            Self::Relay => tunnel::relay(&globals.layout()).await,
        }
    }
}

pub async fn connect(globals: &Globals) -> Result<NodeAccess> {
    let Some(node) = &globals.node else { return NodeAccess::local(globals.layout()).await };
    let client = globals.connection.open().await?;
    let _spinner = Spinner::unlogged(&format!("Connecting to the agent on {node}"));
    Ok(NodeAccess::Agent(Box::new(AgentClient::remote(&client, node).await?)))
}

/// Programs get the agent's own words, wherever they run.
fn is_read_on_the_node(globals: &Globals) -> bool {
    globals.node.is_none() && globals.output == Format::Text
}

/// Prints each change until nobody reads any more, and outlasts restarts of the agent.
async fn watch(globals: &Globals, first: NodeAccess) -> Result<ExitCode> {
    let mut printer = Changes { format: globals.output, is_local: is_read_on_the_node(globals), last: None };
    let mut access = Ok(first);
    let mut last_complaint = None;
    loop {
        match async { printer.follow(access?).await }.await {
            Ok(Reader::Gone) => return Ok(ExitCode::SUCCESS),
            Ok(Reader::Present) => last_complaint = None,
            Err(error) => {
                let complaint = describe(&error);
                if last_complaint.as_ref() != Some(&complaint) {
                    output::tell(last_complaint.insert(complaint));
                }
            }
        }
        tokio::time::sleep(RECONNECT_DELAY).await;
        access = connect(globals).await;
    }
}

struct Changes {
    format: Format,
    is_local: bool,
    last: Option<kproxy_proto::Status>,
}

impl Changes {
    /// Returns when the node has no more to give.
    async fn follow(&mut self, access: NodeAccess) -> Result<Reader> {
        let mut reader = self.print(access.status().await?)?;
        let NodeAccess::Agent(mut agent) = access else { return Ok(reader) };
        let mut stream = answer(agent.client.watch_status(WatchStatusRequest {}).await)?;
        while reader == Reader::Present
            && let Ok(Some(message)) = stream.message().await
        {
            reader = self.print(message.status.unwrap_or_default())?;
        }
        Ok(reader)
    }

    fn print(&mut self, status: kproxy_proto::Status) -> Result<Reader> {
        let status = if self.is_local { status::with_local_remedies(status) } else { status };
        let now = Timestamp::now();
        let text = match self.last.replace(status.clone()) {
            None => status::screen(&status, now),
            Some(last) => match status::change(&last, &status, now) {
                None => return Ok(Reader::Present),
                Some(change) => change,
            },
        };
        if self.format == Format::Yaml {
            output::print_bytes(b"---\n")?;
        }
        self.format.print(&status::data(&status), || text)
    }
}
