//! Carries each request over the route that is chosen at that moment, and no sooner than the server has asked.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderValue, Request, Response, Uri, header};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{
        Client,
        connect::{
            HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use kproxy_gate::{Proxy, Route};
use kube::client::Body;
use tokio::{
    net::TcpStream,
    sync::watch,
    time::{Instant, sleep_until},
};
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Only a ping shows that a quiet connection has died.
const PING_INTERVAL: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(15);
const LONGEST_RETRY_AFTER: u64 = 60;

/// The route to take, or why there is none.
pub type Chosen = Result<Route, String>;
type Tcp = BoxCloneSyncService<Uri, TokioIo<TcpStream>, BoxError>;
type Http = Client<HttpsConnector<Tcp>, Body>;

pub struct Transport {
    tls: rustls::ClientConfig,
    chosen: watch::Receiver<Chosen>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    connection: Option<(Route, Http)>,
    quiet_until: Option<Instant>,
}

impl Transport {
    pub fn new(tls: rustls::ClientConfig, chosen: watch::Receiver<Chosen>) -> Arc<Self> {
        Arc::new(Self { tls, chosen, state: Mutex::default() })
    }

    pub async fn send(self: Arc<Self>, mut request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        let quiet_until = self.state().quiet_until;
        if let Some(end) = quiet_until.filter(|end| *end > Instant::now()) {
            sleep_until(end).await;
        }
        let route = self.chosen.borrow().clone()?;
        *request.uri_mut() = format!("{}{}", route.url(), request.uri()).parse()?;
        let agent = HeaderValue::from_static(concat!("kproxy-agent/", env!("CARGO_PKG_VERSION")));
        request.headers_mut().insert(header::USER_AGENT, agent);
        let http = self.client_for(route)?;
        let response = http.request(request).await?;
        let asked = response.headers().get(header::RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse::<u64>().ok());
        if let Some(seconds) = asked {
            self.state().quiet_until = Some(Instant::now() + Duration::from_secs(seconds.min(LONGEST_RETRY_AFTER)));
        }
        Ok(response)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// kube's own client speaks HTTP/1.1, which costs the API server a connection for each watch of each node.
    fn client_for(&self, route: Route) -> Result<Http, BoxError> {
        let mut state = self.state();
        if let Some((_, http)) = state.connection.as_ref().filter(|(known, _)| *known == route) {
            return Ok(http.clone());
        }
        let name = route.tls_name.as_deref().unwrap_or(route.host()).to_owned().try_into()?;
        let tls = HttpsConnectorBuilder::new().with_tls_config(self.tls.clone()).https_or_http();
        let tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name)).enable_all_versions();
        let http = Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_idle_timeout(None)
            .http2_keep_alive_interval(PING_INTERVAL)
            .http2_keep_alive_timeout(PING_TIMEOUT)
            .build(tls.wrap_connector(tcp(route.proxy.as_ref())?));
        Ok(state.connection.insert((route, http)).1.clone())
    }
}

fn tcp(proxy: Option<&Proxy>) -> Result<Tcp, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let Some(proxy) = proxy else { return Ok(Tcp::new(tcp.map_err(BoxError::from))) };
    let address = format!("http://{}", proxy.address()).parse()?;
    if proxy.is_socks() {
        let mut socks = SocksV5::new(address, tcp);
        if let Some((user, password)) = proxy.login() {
            socks = socks.with_auth(user, password);
        }
        return Ok(Tcp::new(socks.map_err(BoxError::from)));
    }
    let mut tunnel = Tunnel::new(address, tcp);
    if let Some((user, password)) = proxy.login() {
        tunnel = tunnel.with_auth(format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))).parse()?);
    }
    Ok(Tcp::new(tunnel.map_err(BoxError::from)))
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;

    #[tokio::test]
    async fn no_request_follows_a_refusal_sooner_than_the_server_has_asked() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let route = Route::direct(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap(), "");
        let mut config = kube::Config::new(route.server.clone());
        config.root_cert = Some(Vec::new());
        let tls = kube::client::ConfigExt::rustls_client_config(&config).unwrap();
        let transport = Transport::new(tls, watch::channel(Ok(route)).1);
        let refuse = async || {
            let (mut stream, _) = listener.accept().await.unwrap();
            assert!(stream.read(&mut [0; 1024]).await.unwrap() > 0);
            let came = Instant::now();
            stream.write_all(b"HTTP/1.1 429 No\r\nRetry-After: 1\r\nConnection: close\r\n\r\n").await.unwrap();
            came
        };
        let ask = async || transport.clone().send(Request::new(Body::empty())).await.unwrap().status();
        let (first, status) = tokio::join!(refuse(), ask());
        let (second, _) = tokio::join!(refuse(), ask());
        assert!(status == 429 && second - first >= Duration::from_secs(1));
    }
}
