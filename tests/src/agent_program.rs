//! The agent as a program, with a folder in place of its node. There is no runtime.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use kproxy_gate::PodId;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::{api_server::ApiServer, program::built};

/// The program that a benchmark measures: the one in `KPROXY_PROGRAMS`, else this build's.
pub fn measured(name: &str) -> PathBuf {
    env::var_os("KPROXY_PROGRAMS").map_or_else(|| built(name), |folder| Path::new(&folder).join(name))
}

/// Holds `manifests`, `state` and `run`.
pub struct NodeFolder {
    node: String,
    folder: TempDir,
}

impl NodeFolder {
    /// Creates the Node too.
    pub async fn new(server: &ApiServer, node: &str) -> Self {
        server.create_node(node, &[]).await;
        let folder = TempDir::new().expect("a folder");
        let write = |name, text: String| fs::write(folder.path().join(name), text).expect("a file");
        write("token", server.agent_token(node).await);
        write("ca.crt", fs::read_to_string(server.ca_file()).expect("the CA"));
        write("kubelet.conf", server.kubeconfig_for("unused").to_string());
        fs::create_dir(folder.path().join("manifests")).expect("a folder");
        Self { node: node.into(), folder }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// `log` is a file in the folder. The agent ends when the child is dropped.
    pub fn start(&self, program: &Path, log: &str) -> Child {
        let mut agent = Command::new(program);
        agent.args(["--node-name", &self.node, "--http-address=127.0.0.1:0", "--log-format=json"]);
        for (flag, name) in [
            ("--service-account-dir", ""),
            ("--kubelet-kubeconfig", "kubelet.conf"),
            ("--static-pod-dir", "manifests"),
            ("--cri-socket", "cri.sock"),
            ("--host-root", "host"),
            ("--state-dir", "state"),
            ("--run-dir", "run"),
        ] {
            agent.arg(flag).arg(self.path().join(name));
        }
        let log = fs::File::create(self.path().join(log)).expect("a log");
        agent.stdin(Stdio::null()).stderr(log).kill_on_drop(true).spawn().expect("the agent")
    }

    /// A kubelet that only starts gates. `finish` is given a gate's command up to its `--`, and kube-proxy's.
    pub fn kubelet<F: Fn(&mut Command, Vec<String>)>(&self, finish: F) -> impl Future<Output = ()> + use<F> {
        let (folder, mut gates) = (self.path().join("manifests"), BTreeMap::new());
        async move {
            loop {
                let files = fs::read_dir(&folder).expect("the folder").flatten();
                let pod =
                    |file: fs::DirEntry| Some((PodId::from_manifest_name(file.file_name().to_str()?)?, file.path()));
                let pods: BTreeMap<_, _> = files.filter_map(pod).collect();
                gates.retain(|pod, _| pods.contains_key(pod));
                for (pod, manifest) in pods {
                    let (false, Ok(manifest)) = (gates.contains_key(&pod), fs::read(manifest)) else { continue };
                    let manifest = serde_saphyr::from_slice(&manifest).expect("a pod");
                    let mut words = kproxy_policy::assignment(&pod, &manifest, "", "").command;
                    let proxy = words.split_off(words.iter().position(|word| word == "--").expect("a gate") + 1);
                    let mut gate = Command::new(&words[0]);
                    finish(gate.args(&words[1..]).stderr(Stdio::null()), proxy);
                    gates.extend(gate.spawn().ok().map(|gate| (pod, Gate(gate))));
                }
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
    }
}

struct Gate(Child);

impl Drop for Gate {
    fn drop(&mut self) {
        let _ = self.0.id().map(|pid| kill(Pid::from_raw(pid.cast_signed()), Signal::SIGTERM));
    }
}
