//! The ways to the API server: a proxy, a TLS name, a server that fails, and none at all.

use std::fs;

use anyhow::ensure;
use kproxy_agent::host::ApiServers;
use kproxy_gate::Route;
use kproxy_node::credentials::parse_route;
use kproxy_tests::{
    program::{on_path, run},
    wait,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use super::*;

/// A route that only its own proxy can resolve. The proxy wants a login, and ends with the set.
async fn through_a_proxy(direct: &Route) -> (Route, JoinSet<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let route = Route {
        tls_name: Some(direct.host().into()),
        proxy: format!("http://me:s%40fe@{}", listener.local_addr().unwrap()).parse().ok(),
        ..Route::direct("https://api.invalid:6443".parse().unwrap(), "a test")
    };
    let (server, mut proxy) = (direct.first_hop(), JoinSet::new());
    proxy.spawn(async move {
        let mut tunnels = JoinSet::new();
        while let Ok((client, _)) = listener.accept().await {
            let (mut client, mut head, server) = (BufReader::new(client), String::new(), server.clone());
            tunnels.spawn(async move {
                while client.read_line(&mut head).await? > 2 {}
                ensure!(head.starts_with("CONNECT api.invalid:6443 ") && head.contains("Basic bWU6c0BmZQ=="));
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                Ok(copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await?)
            });
        }
    });
    (route, proxy)
}

async fn until_kube_proxy_goes(server: &ApiServer, agent: &Agent, route: &Route) {
    let kubeconfig = agent.settings.layout.kubeconfig();
    wait::until("kube-proxy's kubeconfig", async || {
        let written = parse_route(&fs::read_to_string(&kubeconfig)?, "a test");
        ensure!(written.as_ref() == Ok(route), "{written:?}");
        let ended =
            run(server.command(on_path("kubectl")).env("KUBECONFIG", &kubeconfig).args(["get", "svc"]), "").await;
        ensure!(ended.code == Some(0), ended.stderr);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn with_no_address_it_says_so_then_follows_a_proxy_and_leaves_that_when_it_fails() {
    let server = ApiServer::shared().await;
    server.create_node("n1", &[]).await;
    let mut agent = Agent::prepare(&server, "n1").await;
    agent.change_kubelet(|kubelet| kubelet.api_servers = Err("no kubeconfig".into()));
    agent.start().await;
    agent.serve();
    agent.until("the problem", |it| it.problems.iter().any(|problem| problem.kind == "NoApiServer")).await;
    for command in ["status", "doctor"] {
        let said = agent.kproxyctl(&[command]).await.stdout;
        assert!(said.contains("no kubeconfig") && said.contains("apiServer"), "{said}");
    }

    let direct = Route::direct(agent.settings.api.cluster_url.clone(), "a test");
    let (proxied, mut proxy) = through_a_proxy(&direct).await;
    let routes = vec![proxied.clone(), direct.clone()];
    agent.change_kubelet(|kubelet| kubelet.api_servers = Ok(ApiServers { routes, is_local: false }));
    agent.until_running(DEFAULT_IMAGE).await;
    until_kube_proxy_goes(&server, &agent, &proxied).await;
    let doctor = agent.kproxyctl(&["doctor"]).await.success();
    assert!(doctor.contains("through the proxy 127.0.0.1") && !doctor.contains("40fe"), "{doctor}");

    proxy.shutdown().await;
    until_kube_proxy_goes(&server, &agent, &direct).await;
    set_image(&server, "r.example/second:v1.34.0").await;
    agent.until_running("second:v1.34.0").await;
}
