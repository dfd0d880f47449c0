//! `kproxyctl images`, against crane and its registry.

use std::{path::Path, process::Stdio};

use http::Method;
use kproxy_tests::{
    agent::Agent,
    api_server::ApiServer,
    program::{built, on_path, run},
    wait,
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    process::{Child, Command},
};

async fn registry() -> (String, Child) {
    let address = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap().to_string();
    let mut command = Command::new(on_path("crane"));
    command.args(["registry", "serve", "--address", &address]).stderr(Stdio::null()).kill_on_drop(true);
    let server = command.spawn().unwrap();
    wait::until("the registry", async || Ok(TcpStream::connect(&address).await.map(drop)?)).await;
    (address, server)
}

async fn crane(arguments: &str) -> String {
    run(Command::new(on_path("crane")).args(arguments.split(' ')), "").await.success().trim().into()
}

/// An index, or for one architecture a plain manifest.
async fn push(image: &str, architectures: &[&str], folder: &Path) {
    let layer = folder.join("layer.tar");
    std::fs::write(&layer, [0; 1024]).unwrap();
    let mut parts = String::new();
    for architecture in architectures {
        let part = if architectures.len() == 1 { image.into() } else { format!("{image}-{architecture}") };
        crane(&format!("append --oci-empty-base -f {} -t {part}", layer.display())).await;
        crane(&format!("mutate --set-platform linux/{architecture} -t {part} {part}")).await;
        parts += &format!(" -m {part}");
    }
    if architectures.len() > 1 {
        crane(&format!("index append -t {image}{parts}")).await;
    }
}

/// A front for `registry` that wants a token, as most do, and gives one for the login `bob:lab`.
async fn guarded(registry: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let challenge = format!("401 No\r\nwww-authenticate: Bearer realm=\"http://{address}/token\",service=\"a, b\"");
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (mut client, mut head) = (BufReader::new(client), String::new());
            // A TLS greeting is hung up on.
            if client.fill_buf().await.is_ok_and(|first| first.starts_with(b"GET")) {
                while client.read_line(&mut head).await.is_ok_and(|length| length > 2) {}
                let path = head.split(' ').nth(1).unwrap();
                let (status, body) = match path.starts_with("/token?scope=repository%3A") {
                    true if head.contains("Basic Ym9iOmxhYg==") => ("200 OK".into(), r#"{"token": "t"}"#),
                    false if head.contains("Bearer t") => (format!("307 Go\r\nlocation: http://{registry}{path}"), ""),
                    _ => (challenge.clone(), ""),
                };
                let answer = format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
                client.write_all(answer.as_bytes()).await.unwrap();
            }
        }
    });
    address
}

#[tokio::test]
async fn the_list_feeds_crane_and_the_check_finds_what_a_mirror_lacks() {
    let (server, folder) = (ApiServer::shared().await, tempfile::tempdir().unwrap());
    let ((upstream, _upstream), (mirror, _mirror)) = (registry().await, registry().await);
    let images = async |options: &str, input: &str| {
        run(server.command(built("kproxyctl")).args(["images", "-"]).args(options.split_whitespace()), input).await
    };
    for (node, system, architecture) in [("a", "linux", "amd64"), ("b", "linux", "arm64"), ("w", "windows", "s390x")] {
        server.create_node(node, &[("kubernetes.io/os", system)]).await;
        let status = json!({"status": {"nodeInfo": {"architecture": architecture}}});
        server.request(Method::PATCH, &format!("/api/v1/nodes/{node}/status"), &status).await.unwrap();
    }
    let own = format!("{upstream}/kproxy:1");
    let set = ["-n", "kproxy-system", "set", "image", "ds/kproxy-agent", &format!("agent={own}")];
    server.kubectl(&set).await.success();
    server.set_override("test", &format!("images: {{registry: '{upstream}'}}")).await;
    let proxy = format!("{upstream}/kube-proxy:v1.34.3");
    push(&own, &["amd64", "arm64"], folder.path()).await;
    push(&proxy, &["amd64"], folder.path()).await;

    assert_eq!(server.kproxyctl(&["images"]).await.success(), format!("{own}\n{proxy}\n"));
    let checked = images("--check", "").await;
    assert!(checked.code == Some(1) && checked.stderr.contains("v1.34.3: it lacks linux/arm64, and"), "{checked:?}");
    images("--check --node a", "").await.success();
    let ahead = images("--check --server-version v1.35.0 -o json", "").await;
    let listed: Value = serde_json::from_str(&ahead.stdout).unwrap();
    assert_eq!((ahead.code, &listed["images"][0]["available"]), (Some(1), &json!(true)));
    assert_eq!(listed["images"][1]["image"], proxy.replace("34.3", "35.0"));
    assert_eq!(listed["images"][1]["problem"], "the registry does not have it");

    push(&proxy, &["amd64", "arm64"], folder.path()).await;
    let pinned = format!("{proxy}@{}", crane(&format!("digest {proxy}")).await);
    let pin = |image: &str, secrets| format!("images: {{kubeProxy: '{image}', pullSecrets: [{secrets}]}}");
    for image in images("", &pin(&pinned, "")).await.success().lines() {
        crane(&format!("copy {image} {}", image.replace(&upstream, &mirror))).await;
    }
    images("--check", &pin(&pinned.replace(&upstream, &mirror), "")).await.success();

    let front = guarded(mirror).await;
    for (name, password) in [("a-wrong", "planted"), ("right", "lab")] {
        let login = format!("--docker-server={front} --docker-username=bob --docker-password={password}");
        let create = format!("-n kproxy-system create secret docker-registry {name} {login}");
        server.kubectl(&create.split(' ').collect::<Vec<_>>()).await.success();
    }
    let private = pinned.replace(&upstream, &front);
    images("--check", &pin(&private, "a-wrong, right")).await.success();
    let refused = images("--check", &pin(&private, "a-wrong, absent")).await;
    let says = |words| refused.stderr.contains(words);
    assert!(refused.code == Some(1) && says("refuses access") && says("absent") && !says("planted"), "{refused:?}");
}

#[tokio::test]
async fn on_a_node_its_own_runtime_is_asked() {
    let server = ApiServer::shared().await;
    server.set_override("test", "images: {kubeProxy: r.example/missing}").await;
    let mut agent = Agent::on_new_node(&server, "n1", &[]).await;
    agent.serve();
    agent.until("the image", |status| status.desired_image.contains("missing")).await;
    let listed = agent.kproxyctl(&["images"]).await.success();
    assert!(listed.starts_with("r.example/missing:v1.34.3\n") && listed.contains("kproxy:"), "{listed}");
    let checked = agent.kproxyctl(&["images", "--check"]).await;
    assert!(checked.code == Some(1) && checked.stderr.contains("error: r.example/missing"), "{checked:?}");
}
