//! The gRPC API, from clients that are not ours.

use std::{fs, path::Path, process::Stdio, time::Duration};

use kproxy_agent::handle::Action;
use kproxy_tests::{
    program::{Ended, in_repository, on_path, run},
    wait::PATIENCE,
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    time::timeout,
};

use crate::readers::Servers;

/// With no .proto file, so everything goes by reflection.
async fn grpcurl(socket: &Path, request: Value, words: &[&str]) -> Ended {
    let mut command = Command::new(on_path("grpcurl"));
    command.args(["-plaintext", "-d", &request.to_string(), &format!("unix://{}", socket.display())]);
    run(command.args(words), "").await
}

async fn answer(socket: &Path, request: Value, method: &str) -> Value {
    serde_json::from_str(&grpcurl(socket, request, &[method]).await.success()).unwrap()
}

#[tokio::test]
async fn grpcurl_finds_the_api_and_reads() {
    let (servers, owner) = Servers::start().await;
    let socket = servers.layout.status_socket();
    let services = grpcurl(&socket, json!({}), &["list"]).await.success();
    assert!(services.contains("kproxy.v1.AgentService\n") && services.contains("grpc.health.v1.Health\n"));
    let described = grpcurl(&socket, json!({}), &["describe", "kproxy.v1.AgentService.Restart"]).await.success();
    assert!(described.contains("Concurrent calls share one restart"), "{described}");

    let status = &answer(&socket, json!({}), "kproxy.v1.AgentService/GetStatus").await["status"];
    assert_eq!(status["mode"], "MODE_MANAGED");
    assert_eq!(status["kubeProxy"]["startedAt"], "2026-01-01T00:00:00Z");

    owner.change(|status| status.healthy = false);
    for (service, expected) in [("", "SERVING"), ("kube-proxy", "NOT_SERVING")] {
        let health = answer(&socket, json!({"service": service}), "grpc.health.v1.Health/Check").await;
        assert_eq!(health["status"], expected);
    }
}

#[tokio::test]
async fn grpcurl_acts_on_the_control_socket_alone() {
    const UNMANAGE: &str = "kproxy.v1.AgentService/Unmanage";
    let (servers, mut owner) = Servers::start().await;
    let request = json!({"reason": "debugging", "duration": "7200s"});
    let refused = grpcurl(&servers.layout.status_socket(), request.clone(), &[UNMANAGE]).await;
    assert!(refused.stderr.contains("Code: PermissionDenied"), "{refused:?}");

    let owning = tokio::spawn(async move {
        let request = owner.requests.recv().await.unwrap();
        request.reply.send(Ok(())).unwrap();
        request.action
    });
    answer(&servers.layout.control_socket(), request, UNMANAGE).await;
    let expected = Action::Unmanage { reason: "debugging".into(), duration: Some(Duration::from_hours(2)) };
    assert_eq!(owning.await.unwrap(), expected);
}

#[tokio::test]
async fn pythons_grpcio_reads_watches_and_acts() {
    let (servers, mut owner) = Servers::start().await;
    tokio::spawn(async move {
        while let Some(request) = owner.requests.recv().await {
            owner.change(|status| status.kube_proxy.as_mut().unwrap().restarts += 1);
            request.reply.send(Ok(())).unwrap();
        }
    });
    let mut python = Command::new(on_path("python3"));
    python.env("PYTHONPATH", in_repository("proto")).arg(in_repository("tests/tests/api/grpc_client.py"));
    python.args([servers.layout.control_socket(), servers.layout.status_socket()]);
    let printed = run(&mut python, "").await.success();
    assert_eq!(printed, "worker-1 MODE_MANAGED 2026-01-01T00:00:05Z\nPERMISSION_DENIED\n3\n4\n4\n");
}

#[tokio::test]
async fn the_example_pods_command_goes_on_across_a_restart_of_the_agent() {
    let (mut servers, owner) = Servers::start().await;
    let example = fs::read_to_string(in_repository("deploy/examples/status-client.yaml")).unwrap();
    let example: Value = serde_saphyr::from_str(&example).unwrap();
    let command = example["spec"]["template"]["spec"]["containers"][0]["command"].clone();
    let command: Vec<String> = serde_json::from_value(command).unwrap();
    let mut client = Command::new(&command[0]);
    client.args(&command[1..]).env("SOCKET", servers.layout.status_socket());
    let mut client = client.stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(client.stdout.take().unwrap()).lines();
    for reason in ["the first agent", "the second agent"] {
        servers.restart().await;
        owner.change(|status| status.reason = reason.into());
        let printed = async { while !lines.next_line().await.unwrap().unwrap().contains(reason) {} };
        timeout(PATIENCE, printed).await.expect(reason);
    }
}
