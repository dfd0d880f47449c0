//! Where the API server is. The `kubernetes` Service will not do, as it needs a working kube-proxy.

use std::{fs, path::Path};

use anyhow::{Context, anyhow};
use kube::config::Kubeconfig;

/// The server in a kubeconfig's current context.
pub fn api_server_in(kubeconfig: &Path) -> anyhow::Result<http::Uri> {
    let read = || {
        // The parser's error would quote the file, which may hold a key.
        let config =
            Kubeconfig::from_yaml(&fs::read_to_string(kubeconfig)?).map_err(|_| anyhow!("it is no kubeconfig"))?;
        let context = config.contexts.iter().find(|context| Some(&context.name) == config.current_context.as_ref());
        let name = context.and_then(|context| context.context.as_ref()).map(|context| &context.cluster);
        let cluster = config.clusters.iter().find(|cluster| name.is_none_or(|name| cluster.name == *name));
        let server =
            cluster.and_then(|cluster| cluster.cluster.as_ref()?.server.as_ref()).context("it names no server")?;
        anyhow::Ok(server.parse()?)
    };
    read().map_err(|error| {
        anyhow!(
            "cannot find the API server's address in {}: {error}; set --kubelet-kubeconfig or --api-server",
            kubeconfig.display()
        )
    })
}
