//! Asking kube-proxy's ports.

use std::{
    error::Error,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use kproxy_gate::{BootTime, PodId};

use crate::{Family, Journal, Observed, Sample};

const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 10249);
const TIMEOUT: Duration = Duration::from_secs(5);
const LARGEST_ANSWER: usize = 4 << 20;
/// The kernel gives the time of boot, which a process's start is counted from, in whole seconds.
const START_TOLERANCE_SECONDS: f64 = 2.0;

/// Which process to ask, and where.
#[derive(Clone, Debug, PartialEq)]
pub struct ScrapeOrder {
    pub pod: PodId,
    pub started: BootTime,
    pub address: SocketAddr,
    pub health_address: Option<SocketAddr>,
    pub families: Vec<Family>,
}

impl ScrapeOrder {
    /// For the process that runs now, if one does.
    pub(crate) fn of(seen: &Observed, journal: &Journal) -> Option<Self> {
        let proof = seen.proof.as_ref()?;
        let pod = seen.survey.pods.get(&proof.pod)?;
        Some(Self {
            pod: proof.pod.clone(),
            started: proof.started,
            address: pod.metrics.unwrap_or(DEFAULT_ADDRESS),
            health_address: pod.target.as_ref().and_then(|target| target.revision.healthz_address()),
            families: journal.standing.families.clone(),
        })
    }
}

/// `None` if nothing answers, or a process does that is older than the one in question.
pub async fn sample(order: &ScrapeOrder) -> Option<Sample> {
    let sample = Sample::parse(&get(order.address, "/metrics").await?, &order.families);
    // Both sides count back from the wall clock as it is now, so setting that clock changes nothing.
    let started =
        jiff::Timestamp::now().as_duration().as_secs_f64() - BootTime::now().since(order.started).as_secs_f64();
    (sample.process_start >= started - START_TOLERANCE_SECONDS).then_some(sample)
}

/// The proxy mode of whichever kube-proxy answers on the usual port.
pub async fn proxy_mode() -> Option<String> {
    get(DEFAULT_ADDRESS, "/proxyMode").await.filter(|mode| ["iptables", "ipvs", "nftables"].contains(&mode.as_str()))
}

pub(crate) async fn get(mut address: SocketAddr, path: &str) -> Option<String> {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    let exchange = async {
        let client = Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build_http::<Empty<Bytes>>();
        let response = client.get(format!("http://{address}{path}").parse()?).await?;
        let body = Limited::new(response.into_body(), LARGEST_ANSWER).collect().await?;
        Ok::<_, Box<dyn Error + Send + Sync>>(String::from_utf8(body.to_bytes().into())?)
    };
    tokio::time::timeout(TIMEOUT, exchange).await.ok()?.ok()
}
