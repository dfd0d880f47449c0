//! kproxyctl against the real agent and API server, as whole processes.

use std::{fs, path::Path, process::Stdio, time::Instant};

use kproxy_tests::agent_program::measured;
use kproxy_tests::api_server::ApiServer;

use crate::spread;

const RUNS: usize = 11;

/// What comes before `&&` is not timed. It gives the command something to do.
pub const ON_THE_NODE: &[&str] = &[
    "status",
    "config",
    "history",
    "doctor",
    "logs",
    "bundle --file report.tar.gz",
    "manage && unmanage",
    "unmanage && manage",
    "restart",
    "debug --end && debug --for 1h --v 4",
    "debug --for 1h --v 4 && debug --end",
];
pub const ON_THE_CLUSTER: &[&str] = &[
    "nodes",
    "rollout status --watch=false",
    "plan",
    "plan mirror.yaml",
    "images",
    "apply idle.yaml",
    "apply idle.yaml && delete idle.yaml",
    "override list",
    "override reset && override add n2",
    "override add n2 && override reset",
    "rollout resume && rollout pause",
    "rollout pause && rollout resume",
    "rollout retry",
    "adopt ALL --dry-run",
    "release ALL --dry-run",
    "uninstall --dry-run",
    // A restart would have the gate sweep this machine's rules.
    "rollout pause && rollout restart",
];
/// These need the webhook.
pub const ON_THE_HISTORY: &[&str] = &["apply idle.yaml && rollout history", "rollout undo"];
/// There is no runtime here and no provider, so these rightly end with 1.
const REFUSED: &[&str] = &["doctor", "release ALL --dry-run", "uninstall --dry-run"];

pub async fn time(server: &ApiServer, node: &Path, commands: &[&str]) {
    fs::write(node.join("mirror.yaml"), "images: {pullSecrets: [a]}\nkubeProxy: {extraArgs: [--v=4]}").expect("a file");
    let ctl = async |arguments: &str, code| {
        let mut ctl = server.command(measured("kproxyctl"));
        ctl.args(arguments.split(' ')).current_dir(node).env("KPROXY_RUN_DIR", node.join("run"));
        ctl.env("KPROXY_STATE_DIR", node.join("state")).stdout(Stdio::null()).stderr(Stdio::piped());
        let ended = ctl.spawn().expect("kproxyctl").wait_with_output().await.expect("its end");
        assert_eq!(ended.status.code(), Some(code), "{arguments}: {}", String::from_utf8_lossy(&ended.stderr));
    };
    for command in commands {
        let (before, arguments) = command.split_once(" && ").unwrap_or(("--version", command));
        let (mut times, code) = (Vec::new(), i32::from(REFUSED.contains(&arguments)));
        for run in 0..RUNS {
            fs::write(node.join("idle.yaml"), format!("priority: {run}")).expect("a file");
            ctl(before, 0).await;
            let began = Instant::now();
            ctl(arguments, code).await;
            times.push(began.elapsed());
        }
        println!("kproxyctl {arguments}: {}, exit status {code}", spread(times));
    }
}
