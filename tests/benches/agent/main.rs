//! What the agent costs, natively: the real agent, gate and kproxyctl against a real API server.
//!
//! The programs are those in `KPROXY_PROGRAMS`, else this build's.

mod stand_ins;

use std::{
    env, fs,
    net::TcpListener,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::ensure;
use kproxy_proto::GetStatusRequest;
use kproxy_tests::{agent_program::NodeFolder, api_server::ApiServer, program::built, wait};
use tokio::time::sleep;

const TIMED_EDITS: usize = 11;
const EDITS: usize = 1000;
const EDITS_PER_SWITCH: usize = 100;
const AT_REST: Duration = Duration::from_secs(60);
/// Edits that come closer together than two seconds are held back on purpose.
const BETWEEN_TIMED_EDITS: Duration = Duration::from_millis(2100);

fn program(name: &str) -> PathBuf {
    env::var_os("KPROXY_PROGRAMS").map_or_else(|| built(name), |folder| Path::new(&folder).join(name))
}

fn main() {
    match &env::args().collect::<Vec<_>>()[1..] {
        [role, arguments @ ..] if role == stand_ins::PROXY => stand_ins::kube_proxy(arguments),
        _ => tokio::runtime::Runtime::new().expect("a runtime").block_on(measure()),
    }
}

async fn measure() {
    let server = ApiServer::shared().await;
    let port = TcpListener::bind("127.0.0.1:0").and_then(|free| free.local_addr()).expect("a port").port();
    let settings =
        format!("{{rollout: {{soak: 0s}}, kubeProxy: {{config: {{metricsBindAddress: '127.0.0.1:{port}'}}}}}}");
    server.set_override("settings", &settings).await;
    let node = NodeFolder::new(&server, "n1").await;
    let agent = node.start(&program("kproxy-agent"), "agent.log");
    let process = PathBuf::from(format!("/proc/{}", agent.id().expect("a running agent")));
    let kubelet = tokio::spawn(stand_ins::kubelet(node.path().into(), port));

    let edit = async |number: usize| {
        server.set_override("image", &format!("images: {{kubeProxy: r.example/p{number}}}")).await
    };
    let until_running = async |number: usize| {
        wait::until("the switch", async || {
            let mut client = kproxy_proto::connect(&node.path().join("run/control.sock")).await?;
            let status = client.get_status(GetStatusRequest {}).await?.into_inner().status.unwrap_or_default();
            ensure!(status.image.contains(&format!("/p{number}:")) && status.pending.is_none(), "{status:#?}");
            Ok(())
        })
        .await;
    };
    edit(0).await;
    until_running(0).await;

    // With no runtime the pull fails at once, so the first thing to be seen is the new pod's folder.
    let mut reactions = Vec::new();
    for number in 1..=TIMED_EDITS {
        sleep(BETWEEN_TIMED_EDITS).await;
        edit(number).await;
        let edited = Instant::now();
        while fs::read_dir(node.path().join("state/pods")).expect("the pods").count() < 2 {
            std::thread::sleep(Duration::from_micros(200));
        }
        reactions.push(edited.elapsed());
        until_running(number).await;
    }
    println!("from an accepted edit to the new pod's folder: {}", spread(reactions));

    let mut ctl = std::process::Command::new(program("kproxyctl"));
    ctl.arg("status").arg("--run-dir").arg(node.path().join("run"));
    let runs = (0..101).map(|_| {
        let began = Instant::now();
        assert!(ctl.output().expect("kproxyctl").status.success());
        began.elapsed()
    });
    println!("kproxyctl status, whole process: {}", spread(runs.collect()));

    let before = processor_time(&process);
    sleep(AT_REST).await;
    println!(
        "processor at rest: {:.3}% of a core",
        (processor_time(&process) - before).div_duration_f64(AT_REST) * 100.0
    );
    println!("at rest: {}", memory(&process));

    for number in TIMED_EDITS + 1..=TIMED_EDITS + EDITS {
        edit(number).await;
        let made = number - TIMED_EDITS;
        if made.is_multiple_of(EDITS_PER_SWITCH) {
            until_running(number).await;
        }
        if made.is_multiple_of(EDITS / 2) {
            println!("after {made} edits: {}", memory(&process));
        }
    }
    kubelet.abort();
    let _ = kubelet.await;
}

fn spread(mut times: Vec<Duration>) -> String {
    times.sort();
    format!("median {:.1?} ({:.1?} to {:.1?})", times[times.len() / 2], times[0], times[times.len() - 1])
}

fn processor_time(process: &Path) -> Duration {
    let threads = fs::read_dir(process.join("task")).expect("the agent's threads").flatten();
    let nanos = threads
        .filter_map(|it| fs::read_to_string(it.path().join("schedstat")).ok()?.split(' ').next()?.parse::<u64>().ok());
    Duration::from_nanos(nanos.sum())
}

fn memory(process: &Path) -> String {
    let status = fs::read_to_string(process.join("status")).expect("the agent's status");
    let lines = status.lines().filter(|line| line.starts_with("VmRSS") || line.starts_with("RssAnon"));
    lines.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
}
