//! A kubelet that only starts gates, and a kube-proxy that only serves metrics.

use std::{
    collections::BTreeMap,
    env, fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    path::PathBuf,
    process::Stdio,
    time::Duration,
};

use kproxy_gate::PodId;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;
use tokio::process::{Child, Command};

pub const PROXY: &str = "stand-in-for-kube-proxy";
/// About what a real one serves.
const METRICS_BYTES: usize = 100_000;

struct Gate(Child);

impl Drop for Gate {
    fn drop(&mut self) {
        let _ = self.0.id().map(|pid| kill(Pid::from_raw(pid.cast_signed()), Signal::SIGTERM));
    }
}

pub async fn kubelet(node: PathBuf, port: u16) {
    let mut gates = BTreeMap::new();
    loop {
        let files = fs::read_dir(node.join("manifests")).expect("the folder").flatten();
        let pods: BTreeMap<_, _> =
            files.filter_map(|it| Some((PodId::from_manifest_name(it.file_name().to_str()?)?, it.path()))).collect();
        gates.retain(|pod, _| pods.contains_key(pod));
        for (pod, manifest) in pods {
            let (false, Ok(manifest)) = (gates.contains_key(&pod), fs::read(manifest)) else { continue };
            let manifest: Value = serde_saphyr::from_slice(&manifest).expect("a pod");
            let mut gate = Command::new(manifest["spec"]["containers"][0]["command"][0].as_str().expect("a gate"));
            gate.args(["--pod", pod.as_str(), "--state-dir"])
                .arg(node.join("state"))
                .arg("--run-dir")
                .arg(node.join("run"));
            gate.arg("--").arg(env::current_exe().expect("this program")).args([PROXY, &port.to_string()]);
            gates.extend(gate.stderr(Stdio::null()).spawn().ok().map(|gate| (pod, Gate(gate))));
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub fn kube_proxy(arguments: &[String]) {
    if let [_, _, file] = arguments {
        return fs::write(file, "").expect("the dry run's file");
    }
    let now = jiff::Timestamp::now().as_second();
    let filler = "kubeproxy_sync_proxy_rules_duration_seconds_bucket{ip_family=\"IPv4\",le=\"0.001\"} 0\n";
    let metrics = format!(
        "{}process_start_time_seconds {now}\nkubeproxy_sync_proxy_rules_last_timestamp_seconds {now}\n",
        filler.repeat(METRICS_BYTES / filler.len())
    );
    let answer = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{metrics}", metrics.len());
    for mut client in TcpListener::bind(format!("127.0.0.1:{}", arguments[0])).expect("the port").incoming().flatten() {
        BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
        let _ = client.write_all(answer.as_bytes());
    }
}
