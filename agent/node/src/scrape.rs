//! Asking kube-proxy's ports, and trying its rules.

use std::{error::Error, net::SocketAddr, time::Duration};

use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use kproxy_gate::{BootTime, DEFAULT_METRICS, ProxyMode, reachable_at};
use kproxy_reconciler::{Family, ProxyProcess, Sample};
use serde_json::Value;
use tokio::net::{TcpStream, ToSocketAddrs};

const TIMEOUT: Duration = Duration::from_secs(5);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const LARGEST_ANSWER: usize = 4 << 20;
/// The kernel gives the time of boot, which a process's start is counted from, in whole seconds.
const START_TOLERANCE_SECONDS: f64 = 2.0;
/// Well within the time that a node has to use its turn.
const LONGEST_SYNC_WAIT: Duration = Duration::from_millis(2500);
const BETWEEN_LOOKS: Duration = Duration::from_millis(60);

/// `None` if nothing answers, or a process does that is older than the one in question.
pub async fn sample(process: &ProxyProcess) -> Option<Sample> {
    let sample = Sample::parse(&get(process.metrics, "/metrics").await?, &process.families);
    // Both sides count back from the wall clock as it is now, so setting that clock changes nothing.
    let started =
        jiff::Timestamp::now().as_duration().as_secs_f64() - BootTime::now().since(process.started).as_secs_f64();
    (sample.process_start >= started - START_TOLERANCE_SECONDS).then_some(sample)
}

/// Returns at once if kube-proxy is at rest, else when its next sync has ended.
pub async fn next_sync(process: &ProxyProcess) {
    let next_sync = async {
        let now = jiff::Timestamp::now().as_duration().as_secs_f64();
        sample(process).await.filter(|sample| sample.is_busy(now))?;
        let before = last_sync(process).await?;
        while last_sync(process).await? == before {
            tokio::time::sleep(BETWEEN_LOOKS).await;
        }
        Some(())
    };
    let _ = tokio::time::timeout(LONGEST_SYNC_WAIT, next_sync).await;
}

/// From the health port, which costs kube-proxy a tenth of what its metrics do. Before 1.33 it does not say.
async fn last_sync(process: &ProxyProcess) -> Option<String> {
    let health: Value = serde_json::from_str(&get(process.healthz?, "/livez").await?).ok()?;
    let family = Family::or_ipv4(&process.families)[0];
    health["status"][family.label()]["lastUpdated"].as_str().map(Into::into)
}

pub async fn connects(address: impl ToSocketAddrs) -> bool {
    matches!(tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await, Ok(Ok(_)))
}

/// The proxy mode of whichever kube-proxy answers on the usual port.
pub async fn proxy_mode() -> Option<String> {
    get(DEFAULT_METRICS, "/proxyMode").await.filter(|mode| ProxyMode::named(mode).is_some())
}

async fn get(address: SocketAddr, path: &str) -> Option<String> {
    let address = reachable_at(address);
    let exchange = async {
        let client = Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build_http::<Empty<Bytes>>();
        let response = client.get(format!("http://{address}{path}").parse()?).await?;
        let body = Limited::new(response.into_body(), LARGEST_ANSWER).collect().await?;
        Ok::<_, Box<dyn Error + Send + Sync>>(String::from_utf8(body.to_bytes().into())?)
    };
    tokio::time::timeout(TIMEOUT, exchange).await.ok()?.ok()
}
