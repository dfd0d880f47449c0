//! The rehearsal's one way out: a loopback port of its namespace that leads to the API server, or to its proxy.

use std::{
    fs::File,
    io,
    net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use nix::sched::{CloneFlags, setns};
use serde_json::Value;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Where a kubeconfig has its connections go: to its proxy, or else to the API server.
pub struct Server {
    is_proxy: bool,
    /// The scheme, and any login.
    prefix: String,
    host: String,
    port: u16,
    path: String,
}

impl Server {
    pub fn of(kubeconfig: &Value) -> Option<Self> {
        let cluster = &kubeconfig["clusters"][0]["cluster"];
        let proxy = cluster["proxy-url"].as_str();
        let url = proxy.or(cluster["server"].as_str())?;
        let (scheme, rest) = url.split_once("://")?;
        let (_, usual) = [("https", 443), ("http", 80), ("socks5", 1080)].into_iter().find(|(it, _)| *it == scheme)?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (login, address) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let with_port = address.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let (host, port) = with_port.unwrap_or((address, usual));
        let (prefix, host) = (format!("{scheme}://{login}"), host.trim_matches(['[', ']']).into());
        Some(Self { is_proxy: proxy.is_some(), prefix, host, port, path: path.into() })
    }

    /// Has the kubeconfig lead through the relay. TLS still runs from end to end, for the server's real name.
    pub fn redirect(&self, kubeconfig: &mut Value, relay: SocketAddr) {
        let cluster = &mut kubeconfig["clusters"][0]["cluster"];
        cluster[if self.is_proxy { "proxy-url" } else { "server" }] =
            format!("{}{relay}{}", self.prefix, self.path).into();
        if !self.is_proxy && cluster["tls-server-name"].is_null() {
            cluster["tls-server-name"] = self.host.as_str().into();
        }
    }

    pub fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        Ok((self.host.as_str(), self.port).to_socket_addrs()?.collect())
    }
}

pub struct Relay {
    pub address: SocketAddr,
    connected: Arc<AtomicBool>,
    failed: Arc<AtomicBool>,
}

impl Relay {
    /// Listens in the caller's network namespace, and connects from `node`'s.
    pub fn start(node: File, server: Vec<SocketAddr>) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let relay = Self { address: listener.local_addr()?, connected: Arc::default(), failed: Arc::default() };
        let (connected, failed) = (relay.connected.clone(), relay.failed.clone());
        let serve = move || -> io::Result<()> {
            setns(node, CloneFlags::CLONE_NEWNET)?;
            loop {
                let (inside, _) = listener.accept()?;
                let outside = server.iter().find_map(|it| TcpStream::connect_timeout(it, CONNECT_TIMEOUT).ok());
                let outside = outside.ok_or(io::ErrorKind::HostUnreachable)?;
                connected.store(true, Relaxed);
                pipe(inside.try_clone()?, outside.try_clone()?)?;
                pipe(outside, inside)?;
            }
        };
        thread::Builder::new().spawn(move || failed.store(serve().is_err(), Relaxed))?;
        Ok(relay)
    }

    pub fn was_used(&self) -> bool {
        self.connected.load(Relaxed)
    }

    pub fn has_failed(&self) -> bool {
        self.failed.load(Relaxed)
    }
}

fn pipe(mut from: TcpStream, mut to: TcpStream) -> io::Result<()> {
    to.set_nodelay(true)?;
    thread::Builder::new().spawn(move || {
        let _ = io::copy(&mut from, &mut to);
        to.shutdown(Shutdown::Both)
    })?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_may_lack_a_port_and_have_a_path() {
        let parse = |url: &str| {
            let server = Server::of(&serde_json::json!({"clusters": [{"cluster": {"server": url}}]}))?;
            Some(format!("{} {} {}", server.host, server.port, server.path))
        };
        assert_eq!(parse("https://[fd00::1]:6443").unwrap(), "fd00::1 6443 ");
        assert_eq!(parse("https://[fd00::1]").unwrap(), "fd00::1 443 ");
        assert_eq!(parse("https://api.example.com/k8s/c-1").unwrap(), "api.example.com 443 /k8s/c-1");
        assert_eq!(parse("unix:///run/api"), None);
    }

    #[test]
    fn with_a_proxy_the_relay_leads_there_and_the_server_stays() {
        let cluster =
            |proxy| serde_json::json!({"clusters": [{"cluster": {"server": "https://api", "proxy-url": proxy}}]});
        let mut kubeconfig = cluster("http://me:secret@proxy");
        let server = Server::of(&kubeconfig).unwrap();
        server.redirect(&mut kubeconfig, (Ipv4Addr::LOCALHOST, 7).into());
        assert_eq!((server.host.as_str(), server.port), ("proxy", 80));
        assert_eq!(kubeconfig, cluster("http://me:secret@127.0.0.1:7"));
    }
}
