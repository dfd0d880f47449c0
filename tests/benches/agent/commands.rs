//! kproxyctl against the real agent and API server, as whole processes.

use std::{fs, path::Path, process::Stdio, time::Instant};

use kproxy_tests::api_server::ApiServer;

use crate::{program, spread};

const RUNS: usize = 21;

pub const ON_THE_NODE: &[&str] = &["status", "config", "history", "doctor"];
pub const ON_THE_CLUSTER: &[&str] = &[
    "nodes",
    "rollout status --watch=false",
    "plan",
    "plan mirror.yaml",
    "apply idle.yaml",
    "override list",
    "override add n2",
    "override reset",
    "rollout resume",
    "adopt ALL --dry-run",
    "release ALL --dry-run",
    "uninstall --dry-run",
];
/// There is no runtime here and no provider, so these rightly end with 1.
const REFUSED: &[&str] = &["doctor", "release ALL --dry-run", "uninstall --dry-run"];

pub async fn time(server: &ApiServer, node: &Path, commands: &[&str]) {
    fs::write(node.join("mirror.yaml"), "images: {pullSecrets: [a]}\nkubeProxy: {extraArgs: [--v=4]}").expect("a file");
    fs::write(node.join("idle.yaml"), "priority: 1").expect("a file");
    for arguments in commands {
        let mut ctl = server.command(program("kproxyctl"));
        ctl.args(arguments.split(' ')).current_dir(node).env("KPROXY_RUN_DIR", node.join("run"));
        ctl.env("KPROXY_STATE_DIR", node.join("state")).stdout(Stdio::null()).stderr(Stdio::null());
        let (mut times, code) = (Vec::new(), i32::from(REFUSED.contains(arguments)));
        for _ in 0..RUNS {
            let began = Instant::now();
            assert_eq!(ctl.status().await.expect("kproxyctl").code(), Some(code), "{arguments}");
            times.push(began.elapsed());
        }
        println!("kproxyctl {arguments}: {}, exit status {code}", spread(times));
    }
}
