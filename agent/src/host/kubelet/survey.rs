//! Each fact comes from the chart's value if that is set, else from the kubelet's own options, else from a known layout.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
};

use kproxy_gate::Route;
use kproxy_node::processes::KubeletProcess;

use super::{
    api_servers::{self, ApiServers},
    environment::Environment,
    files::Files,
    options::{K3S_SOCKET, Options},
    verification::ImageVerification,
};

const CONTAINERD: &str = "/run/containerd/containerd.sock";
/// Each distribution's kubeconfig, with the static pod folder that its kubelet reads if the folder is there.
const LAYOUTS: [(&str, Option<&str>); 8] = [
    ("/var/lib/rancher/k3s/agent/kubelet.kubeconfig", Some("/var/lib/rancher/k3s/agent/pod-manifests")),
    ("/var/lib/rancher/rke2/agent/kubelet.kubeconfig", Some("/var/lib/rancher/rke2/agent/pod-manifests")),
    ("/var/lib/k0s/kubelet.conf", None),
    ("/etc/kubernetes/kubeconfig-kubelet", None),
    ("/etc/kubernetes/kubelet/kubeconfig", None),
    ("/var/lib/kubelet/kubeconfig-real", None),
    ("/etc/kubernetes/kubelet.conf", Some("/etc/kubernetes/manifests")),
    ("/var/lib/kubelet/kubeconfig", Some("/etc/kubernetes/manifests")),
];
/// A node may run a containerd for Docker beside its kubelet's, so that one is last.
const SOCKETS: [&str; 5] =
    [K3S_SOCKET, "/run/k0s/containerd.sock", "/run/crio/crio.sock", "/run/cri-dockerd.sock", CONTAINERD];
const KNOWN_LAYOUT: &str = "a known layout";

/// Each error says why not, in words for an operator.
#[derive(Clone, Debug, PartialEq)]
pub struct Kubelet {
    /// Its name and number.
    pub process: Option<String>,
    /// The kubelet reads this folder, and the agent can write there.
    pub static_pods: Result<Folder, String>,
    pub runtime: Result<Socket, String>,
    pub api_servers: Result<ApiServers, String>,
    /// In the agent's pod, if that can see it.
    pub root_dir: Option<PathBuf>,
    pub image_verification: ImageVerification,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Located {
    pub on_host: PathBuf,
    pub in_pod: PathBuf,
    /// What names it, for people.
    pub source: String,
}

pub type Folder = Located;
pub type Socket = Located;

/// The chart's values. Its paths are mounted each at its own place.
#[derive(Clone, Default)]
pub struct Given {
    pub static_pods: Option<PathBuf>,
    pub cri_socket: Option<PathBuf>,
    pub kubeconfig: Option<PathBuf>,
    pub api_server: Option<http::Uri>,
}

pub struct Survey<'a, F> {
    pub given: &'a Given,
    pub process: Option<&'a KubeletProcess>,
    pub options: &'a Options,
    pub addresses: &'a [IpAddr],
    pub host: &'a F,
    /// The agent's own.
    pub pod: &'a F,
}

impl<F: Files> Survey<'_, F> {
    pub fn kubelet(&self) -> Kubelet {
        let options = self.options;
        let kubeconfig = options.flag("kubeconfig").map(|(path, _)| path);
        let kubeconfig = kubeconfig.or_else(|| self.first_there(LAYOUTS.map(|(path, _)| path)));
        Kubelet {
            process: self.process.map(|process| format!("{}, process {}", process.name, process.pid)),
            static_pods: self.static_pods(options, kubeconfig),
            runtime: self.runtime(options),
            api_servers: self.api_servers(kubeconfig),
            root_dir: self.host.in_pod(options.root_dir().as_ref()).ok(),
            image_verification: ImageVerification::of(options, self.host),
        }
    }

    fn first_there<'p>(&self, paths: impl IntoIterator<Item = &'p str>) -> Option<&'p str> {
        paths.into_iter().find(|path| self.host.exists(path.as_ref()))
    }

    fn static_pods(&self, options: &Options, kubeconfig: Option<&str>) -> Result<Folder, String> {
        let (files, folder, source) = match (&self.given.static_pods, options.static_pod_path(), &options.unread) {
            (Some(folder), ..) => (self.pod, folder.as_path(), "the chart's `paths.staticPods`"),
            (None, Some((folder, source)), _) if !folder.is_empty() => (self.host, Path::new(folder), source),
            (None, None, Some(cause)) => {
                let usual = LAYOUTS.iter().find(|(path, _)| Some(*path) == kubeconfig).and_then(|(_, folder)| *folder);
                let unknown = || format!("the kubelet's static pod folder is not known, as {cause}");
                (self.host, Path::new(self.first_there(usual).ok_or_else(unknown)?), KNOWN_LAYOUT)
            }
            _ => return Err("the kubelet has no `staticPodPath`".into()),
        };
        let in_pod = files.try_writing(folder).and_then(|()| files.in_pod(folder));
        let in_pod =
            in_pod.map_err(|error| format!("cannot write to the static pod folder {}: {error}", folder.display()))?;
        Ok(Folder { on_host: folder.into(), in_pod, source: source.into() })
    }

    fn runtime(&self, options: &Options) -> Result<Socket, String> {
        if let Some(socket) = &self.given.cri_socket {
            return Ok(Socket {
                on_host: socket.clone(),
                in_pod: socket.clone(),
                source: "the chart's `paths.criSocket`".into(),
            });
        }
        let setting = |flag, field| options.setting(flag, field).filter(|(endpoint, _)| !endpoint.is_empty());
        let endpoint = setting("image-service-endpoint", "imageServiceEndpoint")
            .or_else(|| setting("container-runtime-endpoint", "containerRuntimeEndpoint"));
        let (socket, source) = match (endpoint, &options.unread) {
            (Some((endpoint, source)), _) => (endpoint.trim_start_matches("unix://"), source),
            (None, None) => (CONTAINERD, "the kubelet's default"),
            (None, Some(cause)) => {
                let unknown = || format!("the container runtime's socket is not known, as {cause}");
                (self.first_there(SOCKETS).ok_or_else(unknown)?, KNOWN_LAYOUT)
            }
        };
        let in_pod = self.host.in_pod(socket.as_ref());
        let in_pod = in_pod.map_err(|error| format!("cannot reach the container runtime at {socket}: {error}"))?;
        Ok(Socket { on_host: socket.into(), in_pod, source: source.into() })
    }

    fn api_servers(&self, kubeconfig: Option<&str>) -> Result<ApiServers, String> {
        let kubelets = match (&self.given.kubeconfig, kubeconfig) {
            (Some(path), _) => api_servers::read(path, self.pod),
            (None, Some(path)) => api_servers::read(path.as_ref(), self.host),
            (None, None) => Err("the kubelet's kubeconfig was not found".into()),
        };
        let service = self.process.map_or("kubelet", |process| process.service.as_deref().unwrap_or(&process.name));
        let environment = Environment::of(service, self.host);
        match self.given.api_server.clone().map(|server| Route::direct(server, "the chart's `apiServer`")) {
            Some(given) => Ok(ApiServers::given(given, kubelets.ok(), &environment)),
            None => kubelets.map(|own| ApiServers::of_kubelet(own, self.addresses, &environment, self.host)),
        }
    }
}
