//! The agent as a program, with a folder in place of its node. There is no kubelet and no runtime.

use std::{fs, path::Path, process::Stdio};

use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::api_server::ApiServer;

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
}
