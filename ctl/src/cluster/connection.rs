//! Finds the API server the way kubectl does.

use std::{env, fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use kproxy_policy::names::NAMESPACE;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use super::Cluster;
use crate::failure::{causes, hinted};

const POD_NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

#[derive(clap::Args)]
pub struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// How long to wait for each answer of the API server
    #[arg(long, global = true, value_name = "TIME", default_value = "30s", value_parser = crate::cli::duration)]
    request_timeout: Duration,
}

impl Connection {
    pub async fn open(&self) -> Result<Cluster> {
        let config = self.config().await?;
        let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let client = Client::try_from(config).with_context(|| format!("cannot set up a client for {server}"))?;
        Ok(Cluster { client, server, timeout: self.request_timeout })
    }

    async fn config(&self) -> Result<Config> {
        let file = self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        let named = self.kubeconfig.is_some() || self.context.is_some() || env::var_os("KUBECONFIG").is_some();
        match file {
            Ok(file) => {
                let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
                Config::from_custom_kubeconfig(file, &options).await.map_err(unusable)
            }
            Err(error) if named => Err(unusable(error)),
            Err(_) if in_agent_pod() => Err(hinted(
                "this command works on the whole cluster, and the agent's pod has no rights to do that",
                "run it from a workstation; the commands for this node, such as `status` and `doctor`, work here",
            )),
            Err(error) => Config::incluster().map_err(|_| unusable(error)),
        }
    }
}

fn in_agent_pod() -> bool {
    fs::read_to_string(POD_NAMESPACE_FILE).is_ok_and(|namespace| namespace.trim() == NAMESPACE)
        && kproxy_gate::layout::Layout::default().run.exists()
}

fn unusable(error: KubeconfigError) -> anyhow::Error {
    let cause = match error {
        // A parser's message quotes the file, which holds credentials.
        KubeconfigError::Parse(_) => "it is not valid".to_owned(),
        other => causes(&other),
    };
    hinted(
        format!("cannot use the kubeconfig: {cause}"),
        "name the cluster with --kubeconfig, --context or $KUBECONFIG",
    )
}
