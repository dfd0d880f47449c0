//! The ways to the API server that the node's own files give, best first.

use std::{net::IpAddr, path::Path};

use kproxy_gate::Route;
use kproxy_node::credentials::parse_route;

use super::{environment::Environment, files::Files};

/// On a control-plane node of kubeadm's, it names the endpoint that all API servers share.
const ADMIN_KUBECONFIG: &str = "/etc/kubernetes/admin.conf";

#[derive(Clone, Debug, PartialEq)]
pub struct ApiServers {
    /// Never empty.
    pub routes: Vec<Route>,
    /// The kubelet's server is on this very node, so the cluster's others should stand in when it fails.
    pub is_local: bool,
}

impl ApiServers {
    pub fn only(route: Route) -> Self {
        Self { routes: vec![route], is_local: false }
    }

    /// `addresses` are the node's.
    pub(super) fn of_kubelet(own: Route, addresses: &[IpAddr], environment: &Environment, files: &impl Files) -> Self {
        let is_local = own.is_loopback() || own.host().parse().is_ok_and(|address| addresses.contains(&address));
        let shared = is_local.then(|| read(ADMIN_KUBECONFIG.as_ref(), files).ok()).flatten();
        let shared = shared.filter(|shared| shared.server != own.server && !shared.is_loopback());
        // What the files say of the environment may not be all, so the direct way stays as the next best.
        let routes =
            shared.into_iter().chain([own]).flat_map(|route| proxied(&route, environment).into_iter().chain([route]));
        Self { routes: routes.collect(), is_local }
    }

    /// The operator's address is tried as it is, and then in the way that the kubelet would take to it.
    pub(super) fn given(mut given: Route, kubelets: Option<Route>, environment: &Environment) -> Self {
        let same_server = kubelets.as_ref().filter(|it| it.server == given.server);
        given.tls_name = same_server.and_then(|it| it.tls_name.clone());
        let by_kubeconfig = kubelets.and_then(|it| it.proxy).map(|proxy| Route { proxy: Some(proxy), ..given.clone() });
        let proxied = by_kubeconfig.or_else(|| proxied(&given, environment));
        Self { routes: [given].into_iter().chain(proxied).collect(), is_local: false }
    }
}

pub fn read(kubeconfig: &Path, files: &impl Files) -> Result<Route, String> {
    let text = files.read(kubeconfig).map_err(|error| error.to_string());
    let name = kubeconfig.display();
    text.and_then(|text| parse_route(&text, name.to_string())).map_err(|cause| format!("{name}: {cause}"))
}

fn proxied(route: &Route, environment: &Environment) -> Option<Route> {
    let (proxy, file) = environment.proxy_for(route).filter(|_| route.proxy.is_none())?;
    let proxy = proxy.inspect_err(|cause| tracing::warn!("HTTPS_PROXY in {} {cause}", file.display())).ok()?;
    Some(Route { proxy: Some(proxy), source: format!("{} and {}", route.source, file.display()), ..route.clone() })
}
