//! kproxyctl against the real agent and API server, as whole processes.

use std::{fs, path::Path, process::Stdio, time::Instant};

use kproxy_tests::agent_program::measured;
use kproxy_tests::api_server::ApiServer;

use crate::spread;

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
/// What comes before each run, so that there is something to write.
const OPPOSITES: [(&str, &str); 3] =
    [("override add n2", "override reset"), ("override reset", "override add n2"), ("rollout resume", "rollout pause")];

pub async fn time(server: &ApiServer, node: &Path, commands: &[&str]) {
    fs::write(node.join("mirror.yaml"), "images: {pullSecrets: [a]}\nkubeProxy: {extraArgs: [--v=4]}").expect("a file");
    let ctl = async |arguments: &str| {
        let mut ctl = server.command(measured("kproxyctl"));
        ctl.args(arguments.split(' ')).current_dir(node).env("KPROXY_RUN_DIR", node.join("run"));
        ctl.env("KPROXY_STATE_DIR", node.join("state")).stdout(Stdio::null()).stderr(Stdio::null());
        ctl.status().await.expect("kproxyctl").code()
    };
    for arguments in commands {
        let (mut times, code) = (Vec::new(), i32::from(REFUSED.contains(arguments)));
        for run in 0..RUNS {
            fs::write(node.join("idle.yaml"), format!("priority: {run}")).expect("a file");
            if let Some((_, opposite)) = OPPOSITES.iter().find(|(timed, _)| timed == arguments) {
                assert_eq!(ctl(opposite).await, Some(0), "{opposite}");
            }
            let began = Instant::now();
            assert_eq!(ctl(arguments).await, Some(code), "{arguments}");
            times.push(began.elapsed());
        }
        println!("kproxyctl {arguments}: {}, exit status {code}", spread(times));
    }
}
