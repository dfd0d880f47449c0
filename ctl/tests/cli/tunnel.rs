//! `--node`, with the real relay and the agent's real server. An exec needs a kubelet, so the API server is a stand-in
//! that knows one pod and speaks the exec protocol.

use std::{convert::Infallible, sync::Arc};

use futures::{SinkExt, StreamExt};
use http_body_util::Full;
use hyper::{
    Request, Response,
    body::{Bytes, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use kproxy_agent::handle::Action;
use kproxy_gate::logs::Purpose;
use kproxy_proto::Status;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, handshake::derive_accept_key, protocol::Role},
};

use crate::{
    Machine,
    node::{Agent, healthy},
};

const EXEC: &str = "/api/v1/namespaces/kproxy-system/pods/agent-1/exec";

/// A workstation whose cluster has `node` as worker-1.
async fn workstation(node: Arc<Machine>) -> Machine {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let kubeconfig = json!({
        "clusters": [{"name": "test", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "current-context": "test",
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let node = node.clone();
            let service =
                service_fn(move |request| std::future::ready(Ok::<_, Infallible>(respond(request, node.clone()))));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service).with_upgrades());
        }
    });
    let workstation = Machine::new();
    std::fs::create_dir(workstation.0.path().join(".kube")).unwrap();
    workstation.file(".kube/config", kubeconfig.to_string());
    workstation
}

fn respond(request: Request<Incoming>, node: Arc<Machine>) -> Response<Full<Bytes>> {
    let (path, query) = (request.uri().path(), request.uri().query().unwrap_or_default());
    if path == EXEC {
        assert!(query.contains("container=agent") && query.contains("command=relay"), "{query}");
        let accept = derive_accept_key(request.headers()["sec-websocket-key"].as_bytes());
        tokio::spawn(exec(request, node));
        let response = Response::builder().status(101).header("connection", "Upgrade").header("upgrade", "websocket");
        let response =
            response.header("sec-websocket-accept", accept).header("sec-websocket-protocol", "v5.channel.k8s.io");
        return response.body(Full::default()).unwrap();
    }
    let status = json!({"phase": "Running", "containerStatuses": [{"name": "agent", "state": {"running": {}}}]});
    let pod =
        json!({"metadata": {"name": "agent-1"}, "spec": {"nodeName": "worker-1", "containers": []}, "status": status});
    let names = ["worker-1", "worker-2"].into_iter().filter(|name| query.contains(name) || !query.contains("worker"));
    let nodes = Vec::from_iter(names.map(|name| json!({"metadata": {"name": name}})));
    let is_listed = query.contains("worker-1") || !query.contains("nodeName");
    let (code, body) = match path.rsplit('/').next().unwrap_or_default() {
        "pods" => (200, json!({"items": Vec::from_iter(is_listed.then_some(pod))})),
        "nodes" => (200, json!({"items": nodes})),
        "log" => (200, json!("the agent saw password=hunter2")),
        _ => (404, json!({"status": "Failure", "reason": "NotFound", "code": 404})),
    };
    Response::builder().status(code).body(body.to_string().into()).unwrap()
}

/// Each message starts with its stream's number.
async fn exec(request: Request<Incoming>, node: Arc<Machine>) {
    let upgraded = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
    let mut socket = WebSocketStream::from_raw_socket(upgraded, Role::Server, None).await;
    let mut relay = node.command("relay").spawn().unwrap();
    let (mut stdin, mut stdout) = (relay.stdin.take().unwrap(), relay.stdout.take().unwrap());
    loop {
        let mut output = vec![1];
        tokio::select! {
            message = socket.next() => match message {
                Some(Ok(Message::Binary(input))) => stdin.write_all(&input[1..]).await.unwrap(),
                _ => return,
            },
            read = stdout.read_buf(&mut output) => {
                if read.unwrap() == 0 || socket.send(Message::binary(output)).await.is_err() {
                    break;
                }
            }
        }
    }
    let complaint = relay.wait_with_output().await.unwrap().stderr;
    for message in [[&[2], complaint.as_slice()].concat(), b"\x03{\"status\": \"Failure\"}".to_vec()] {
        socket.send(Message::binary(message)).await.ok();
    }
}

#[tokio::test]
async fn a_command_gives_the_same_from_a_workstation_as_on_the_node() {
    let node = Arc::new(Machine::new());
    let mut agent = Agent::start(&node, Status { healthy: false, ..healthy() });
    let workstation = workstation(node.clone()).await;
    crate::logs::run(&node, 1, "old", Purpose::Serving).write(b"a line\n").unwrap();
    for command in ["status", "status -o json", "config", "history -o yaml", "doctor", "logs"] {
        let (here, there) = (workstation.run(&format!("{command} --node worker-1")).await, node.run(command).await);
        assert_eq!((here.code, here.stdout, here.stderr), (there.code, there.stdout, there.stderr));
    }
    let restart = agent.answer(Action::Restart { force: false }, healthy(), Ok(()));
    let (ended, ()) = tokio::join!(workstation.run("--node worker-1 restart"), restart);
    ended.expect(0, &["restarted kube-proxy"], &[]);
}

#[tokio::test]
async fn a_missing_node_or_agent_is_named() {
    let workstation = workstation(Arc::new(Machine::new())).await;
    workstation.run("status --node worker-9").await.expect(1, &[], &["there is no node `worker-9`"]);
    workstation.run("status --node worker-1").await.expect(
        1,
        &[],
        &["does not listen on", "/var/lib/kproxy/bin/kproxyctl"],
    );
}

#[tokio::test]
async fn the_environments_proxy_is_used_as_kubectl_uses_it() {
    let workstation = workstation(Arc::new(Machine::new())).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    let (note_use, mut uses) = tokio::sync::mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut head = Vec::new();
            while !head.ends_with(b"\r\n\r\n") {
                head.push(client.read_u8().await.unwrap());
            }
            let server = String::from_utf8(head).unwrap().split(' ').nth(1).unwrap().to_owned();
            let mut server = TcpStream::connect(server).await.unwrap();
            note_use.send(()).unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
        }
    });
    for (exempt, is_used) in [("127.0.0.0/8", false), ("", true)] {
        let mut list = workstation.command("override list");
        let ended = list.env("HTTPS_PROXY", &address).env("NO_PROXY", exempt).output().await.unwrap();
        assert!(ended.status.success(), "{ended:?}");
        assert_eq!(uses.try_recv().is_ok(), is_used);
    }
}

#[tokio::test]
async fn a_bundle_of_the_fleet_names_the_node_that_does_not_answer() {
    let node = Arc::new(Machine::new());
    let _agent = Agent::start(&node, healthy());
    let workstation = workstation(node.clone()).await;
    workstation.run("bundle --file out.tar.gz").await.expect(0, &["1 node"], &["no answer from worker-2"]);
    let mut tar = tokio::process::Command::new("tar");
    let unpacked = tar.arg("-xzvOf").arg(workstation.0.path().join("out.tar.gz")).output().await.unwrap();
    let [names, text] = [unpacked.stderr, unpacked.stdout].map(|bytes| String::from_utf8(bytes).unwrap());
    for file in ["status.yaml", "config.yaml", "history.yaml", "doctor.yaml", "agent.log"] {
        assert!(names.contains(&format!("kproxy-bundle/worker-1/{file}")), "{names}");
    }
    assert!(text.contains("worker-2") && text.contains("no agent") && !text.contains("hunter2"), "{text}");

    workstation.run("bundle --file no/folder.tar.gz").await.expect(1, &[], &["cannot write no/folder.tar.gz"]);
}
