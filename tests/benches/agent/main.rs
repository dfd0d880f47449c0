//! What the agent costs, natively: the real agent, gate and kproxyctl against a real API server.

mod commands;
mod stand_in;

use std::{
    env, fs,
    net::TcpListener,
    time::{Duration, Instant},
};

use anyhow::ensure;
use futures::StreamExt;
use http::Method;
use kproxy_policy::names::CTL_KEY;
use kproxy_proto::GetStatusRequest;
use kproxy_tests::{
    agent_program::{NodeFolder, measured},
    api_server::{ApiServer, LEASES},
    usage::Process,
    wait,
};
use serde_json::{Value, json};
use tokio::time::sleep;

const TIMED_EDITS: usize = 11;
const EDITS: usize = 1000;
const EDITS_PER_SWITCH: usize = 100;
const LARGE_CLUSTER: usize = 1000;
const AT_REST: Duration = Duration::from_secs(30);
const COMING_TO_REST: Duration = Duration::from_secs(12);
/// Edits that come closer together than two seconds are held back on purpose.
const BETWEEN_TIMED_EDITS: Duration = Duration::from_millis(2100);

fn main() {
    match &env::args().collect::<Vec<_>>()[1..] {
        [role, arguments @ ..] if role == stand_in::PROXY => stand_in::kube_proxy(arguments),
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
    let agent = node.start(&measured("kproxy-agent"), "agent.log");
    let process = Process::of(agent.id().expect("a running agent"));
    let kubelet = tokio::spawn(node.kubelet(move |gate, _| {
        gate.arg(env::current_exe().expect("this program")).args([stand_in::PROXY, &port.to_string()]);
    }));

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

    let gate = wait::until("the old gate to end", async || Process::our_only_gate()).await;
    let before = gate.wake_ups();
    println!("agent at rest: {}", process.over(AT_REST).await);
    println!("gate at rest: {} wake-ups, {}", gate.wake_ups() - before, gate.memory());

    for number in TIMED_EDITS + 1..=TIMED_EDITS + EDITS {
        edit(number).await;
        let made = number - TIMED_EDITS;
        if made.is_multiple_of(EDITS_PER_SWITCH) {
            until_running(number).await;
        }
        if made.is_multiple_of(EDITS / 2) {
            println!("after {made} edits: {}", process.memory());
        }
    }

    commands::time(&server, node.path(), commands::ON_THE_NODE).await;
    server.create_agent_pod("n1").await;
    for added in [2..=2, 3..=LARGE_CLUSTER] {
        let size = *added.end();
        add_idle_nodes(&server, added).await;
        let number = TIMED_EDITS + EDITS + size;
        edit(number).await;
        until_running(number).await;
        println!("\n{size} nodes, just after it has coordinated a change: {}", process.memory());
        sleep(COMING_TO_REST).await;
        println!("{COMING_TO_REST:?} later: {}", process.memory());
        println!("at rest: {}", process.over(AT_REST).await);
        commands::time(&server, node.path(), commands::ON_THE_CLUSTER).await;
        server.set_override(CTL_KEY, "").await;
        let _webhook = server.start_webhook().await;
        commands::time(&server, node.path(), commands::ON_THE_HISTORY).await;
    }
    kubelet.abort();
    let _ = kubelet.await;
}

/// Each has an agent's pod, and a copy of n1's report.
async fn add_idle_nodes(server: &ApiServer, numbers: impl Iterator<Item = usize>) {
    let model = server.request(Method::GET, &format!("{LEASES}/node-n1"), &Value::Null).await.expect("n1's Lease");
    let add = async |number| {
        let name = format!("n{number}");
        let owner =
            json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": server.create_node(&name, &[]).await});
        server.create_agent_pod(&name).await;
        let metadata = json!({
            "name": format!("node-{name}"), "ownerReferences": [owner],
            "labels": model["metadata"]["labels"], "annotations": model["metadata"]["annotations"],
        });
        server.request(Method::POST, LEASES, &json!({"metadata": metadata})).await.expect("a Lease");
    };
    futures::stream::iter(numbers).for_each_concurrent(4, add).await;
}

fn spread(mut times: Vec<Duration>) -> String {
    times.sort();
    format!("median {:.1?} ({:.1?} to {:.1?})", times[times.len() / 2], times[0], times[times.len() - 1])
}
