//! Every node in `agent/tests/nodes.yaml`.

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind},
    net::IpAddr,
    path::{Path, PathBuf},
};

use kproxy_node::processes::KubeletProcess;
use serde::Deserialize;

use super::{
    files::Files,
    options::Options,
    survey::{Given, Located, Survey},
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Node {
    command: String,
    service: Option<String>,
    addresses: Vec<IpAddr>,
    files: BTreeMap<PathBuf, String>,
    /// Files that are kubeconfigs, each with its server.
    kubeconfigs: BTreeMap<PathBuf, String>,
    read_only: bool,
    values: BTreeMap<String, String>,
    static_pods: String,
    runtime: String,
    routes: Vec<String>,
    is_local: bool,
    verifies: Option<String>,
}

impl Node {
    fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.keys().chain(self.kubeconfigs.keys())
    }
}

impl Files for Node {
    fn read(&self, path: &Path) -> io::Result<String> {
        self.in_pod(path)?;
        let kubeconfig =
            self.kubeconfigs.get(path).map(|server| format!("clusters: [{{cluster: {{server: '{server}'}}}}]"));
        kubeconfig.or(self.files.get(path).cloned()).ok_or(ErrorKind::NotFound.into())
    }

    fn list(&self, folder: &Path) -> Option<Vec<PathBuf>> {
        let names = self.paths().filter_map(|path| path.strip_prefix(folder).ok()?.iter().next());
        self.exists(folder).then(|| names.map(|name| folder.join(name)).collect())
    }

    fn exists(&self, path: &Path) -> bool {
        self.paths().any(|known| known.starts_with(path))
    }

    fn in_pod(&self, path: &Path) -> io::Result<PathBuf> {
        let is_mounted = ["/etc", "/var", "/run"].iter().any(|top| path.starts_with(top));
        if is_mounted { Ok(path.into()) } else { Err(ErrorKind::Unsupported.into()) }
    }

    fn try_writing(&self, _: &Path) -> io::Result<()> {
        if self.read_only { Err(ErrorKind::ReadOnlyFilesystem.into()) } else { Ok(()) }
    }
}

#[test]
fn every_distributions_kubelet_is_understood() {
    let nodes: BTreeMap<String, Node> = serde_saphyr::from_str(include_str!("../../../tests/nodes.yaml")).unwrap();
    for (name, node) in &nodes {
        let command = shlex::split(&node.command).unwrap();
        let process = command.first().cloned().map(|name| KubeletProcess {
            name,
            command,
            service: node.service.clone(),
            ..Default::default()
        });
        let path = |value: &str| node.values.get(value).map(PathBuf::from);
        let given = Given {
            static_pods: path("staticPods"),
            cri_socket: path("criSocket"),
            kubeconfig: path("kubeletKubeconfig"),
            api_server: node.values.get("apiServer").map(|url| url.parse().unwrap()),
        };
        let options = &Options::of(process.as_ref(), node);
        let found = Survey {
            given: &given,
            process: process.as_ref(),
            options,
            addresses: &node.addresses,
            host: node,
            pod: node,
        }
        .kubelet();

        let told =
            |found: Result<Located, String>| found.map_or_else(|cause| cause, |it| it.on_host.display().to_string());
        assert_eq!(told(found.static_pods), node.static_pods, "{name}");
        assert_eq!(told(found.runtime), node.runtime, "{name}");
        assert_eq!(found.api_servers.as_ref().is_ok_and(|it| it.is_local), node.is_local, "{name}");
        let routes = found
            .api_servers
            .map_or_else(|cause| vec![cause], |it| it.routes.iter().map(ToString::to_string).collect());
        assert_eq!(routes, node.routes, "{name}");
        assert_eq!(format!("{:?}", found.image_verification), node.verifies.as_deref().unwrap_or("Never"), "{name}");
    }
}
