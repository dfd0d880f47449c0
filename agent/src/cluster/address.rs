//! Which of the ways to the API server the agent and kube-proxy take: the best one that answers.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kproxy_gate::Route;
use kproxy_reconciler::{Answer, Link, Watches};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{
    client::{Api, call},
    probe,
    transport::Chosen,
};
use crate::host::Kubelet;

const WHILE_DOWN: Duration = Duration::from_secs(5);
const WHILE_ON_A_DETOUR: Duration = Duration::from_secs(60);
const PEERS_INTERVAL: Duration = Duration::from_secs(3600);
/// Every API server's certificate has this name, whatever else it has.
const COMMON_NAME: &str = "kubernetes.default.svc";

/// What to start with, before any has been tried.
pub fn best(kubelet: &Kubelet) -> Chosen {
    kubelet.api_servers.clone().map(|mut servers| servers.routes.swap_remove(0))
}

/// Runs until dropped.
pub async fn choose(
    api: Api,
    node: String,
    mut kubelet: watch::Receiver<Kubelet>,
    mut watches: watch::Receiver<Watches>,
    chosen: watch::Sender<Chosen>,
) {
    let (mut peers, mut peers_due) = (Vec::new(), Instant::now());
    loop {
        let found = kubelet.borrow_and_update().api_servers.clone();
        let is_local = found.as_ref().is_ok_and(|servers| servers.is_local);
        let mut routes = found.as_ref().map(|servers| servers.routes.clone()).unwrap_or_default();
        routes.extend(peers.iter().filter(|_| is_local).cloned());
        let last = chosen.borrow().clone();
        let next = match &found {
            Ok(_) => Ok(first_that_answers(&api, &node, &routes, last.as_ref().ok()).await),
            // A kubeconfig is missing for a moment while it is made anew.
            Err(cause) => last.map_err(|_| cause.clone()),
        };
        let is_detour = next.as_ref().ok() != routes.first();
        kproxy_fleet::update(&chosen, next);

        if is_local && Instant::now() >= peers_due {
            let read = read_peers(&api).await;
            peers_due = Instant::now() + if read.is_ok() { PEERS_INTERVAL } else { WHILE_ON_A_DETOUR };
            peers = read.unwrap_or(peers);
        }
        let rest = if is_detour { WHILE_ON_A_DETOUR } else { PEERS_INTERVAL };
        let rest = if is_local { rest.min(peers_due.duration_since(Instant::now())) } else { rest };
        let trouble = async {
            sleep(WHILE_DOWN).await;
            let _ = timeout(rest, watches.wait_for(|watches| matches!(watches.link, Link::Down { .. }))).await;
        };
        tokio::select! {
            () = trouble => {}
            Ok(()) = kubelet.changed() => {}
        }
    }
}

/// If none does, there is no reason to leave the `last`.
async fn first_that_answers(api: &Api, node: &str, routes: &[Route], last: Option<&Route>) -> Route {
    for route in routes.iter().filter(|_| routes.len() > 1) {
        if !matches!(probe::read_node(api.by(route.clone()), node).await, Answer::Unreachable(_)) {
            return route.clone();
        }
    }
    last.filter(|last| routes.contains(last)).unwrap_or(&routes[0]).clone()
}

/// The API servers behind the `kubernetes` Service, each at its own address.
async fn read_peers(api: &Api) -> anyhow::Result<Vec<Route>> {
    let slice = call(kube::Api::<EndpointSlice>::namespaced(api.client(), "default").get("kubernetes")).await?;
    let slice = serde_json::to_value(slice)?;
    let route = |endpoint: &serde_json::Value| {
        let address: IpAddr = endpoint["addresses"][0].as_str()?.parse().ok()?;
        let address = SocketAddr::new(address, slice["ports"][0]["port"].as_u64()?.try_into().ok()?);
        let route = Route::direct(format!("https://{address}").parse().ok()?, "the `kubernetes` Service's endpoints");
        Some(Route { tls_name: Some(COMMON_NAME.into()), ..route })
    };
    Ok(slice["endpoints"].as_array().into_iter().flatten().filter_map(route).collect())
}
