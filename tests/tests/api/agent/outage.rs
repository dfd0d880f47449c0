use kproxy_agent::handle::{Action, Failure};
use kproxy_proto::Mode;

use super::*;

#[tokio::test]
async fn with_the_api_server_down_only_a_forced_restart_disturbs_kube_proxy() {
    let (mut server, mut agent) = managed_node().await;
    server.stop();
    agent.with_node(|node| node.api_down = true);
    let stale = agent.until("the outage", |it| it.reason.contains("stale")).await;
    assert!(!stale.healthy && !stale.api_server_reachable && stale.reason.contains("the server or the network"));

    agent.start().await;
    let refusal = agent.act(Action::Restart { force: false }).await;
    assert!(matches!(&refusal, Err(Failure::Refused(cause)) if cause.contains("--force")), "{refusal:?}");
    let status = agent.status();
    assert_eq!((status.mode(), status.desired_image.as_str(), agent.node().starts), (Mode::Managed, DEFAULT_IMAGE, 1));

    assert_eq!(agent.act(Action::Restart { force: true }).await, Ok(()));
    assert!(agent.status().reason.contains("has not synced the Service rules"));

    server.resume().await;
    agent.with_node(|node| node.api_down = false);
    set_image(&server, "r.example/second:v1.34.0").await;
    agent.until_running("second:v1.34.0").await;
}
