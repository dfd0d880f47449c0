//! The few of kube-proxy's metrics that show whether it works.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use serde::{Deserialize, Serialize};

pub const DEFAULT_METRICS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 10249);

/// Where a port that is bound to `address` can be reached from the node itself.
pub fn reachable_at(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    address
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Family {
    IPv4,
    IPv6,
}

impl Family {
    /// A node whose addresses are not known counts as IPv4.
    pub fn or_ipv4(families: &[Self]) -> &[Self] {
        if families.is_empty() { &[Self::IPv4] } else { families }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::IPv4 => "IPv4",
            Self::IPv6 => "IPv6",
        }
    }
}

/// One reading. Times are Unix seconds, and zero when the thing has not happened.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sample {
    pub process_start: f64,
    pub last_sync: f64,
    pub last_queued: f64,
    pub failed_writes: f64,
    pub api_successes: f64,
    pub api_refusals: f64,
    pub api_errors: f64,
    pub cpu_seconds: f64,
    pub memory_bytes: f64,
    pub version: String,
    /// Before 1.33, each of the above is for both IP families together.
    pub families_mixed: bool,
}

impl Sample {
    /// Whether a change waits for a sync, or came so lately that a slow sync may have missed it.
    pub fn is_busy(&self, now: f64) -> bool {
        const LATELY_SECONDS: f64 = 2.0;
        self.last_queued > self.last_sync.min(now - LATELY_SECONDS)
    }

    /// `families` are the node's own, the primary first. kube-proxy also syncs a family that the node lacks, and that
    /// one's successes and failures say nothing.
    pub fn parse(text: &str, families: &[Family]) -> Self {
        let families = Family::or_ipv4(families);
        let (mut sample, mut syncs) = (Self::default(), 0.0);
        for line in text.lines() {
            let (name, rest) = line.split_at(line.find(['{', ' ']).unwrap_or_default());
            let concerns = |families: &[Family]| {
                label(rest, "ip_family").is_none_or(|family| families.iter().any(|own| own.label() == family))
            };
            let field = match name.strip_prefix("kubeproxy_sync_proxy_rules_").unwrap_or(name) {
                "last_timestamp_seconds" if concerns(&families[..1]) => {
                    sample.families_mixed = label(rest, "ip_family").is_none();
                    &mut sample.last_sync
                }
                "duration_seconds_count" => &mut syncs,
                "last_queued_timestamp_seconds" if concerns(&families[..1]) => &mut sample.last_queued,
                "iptables_restore_failures_total" | "nftables_sync_failures_total" if concerns(families) => {
                    &mut sample.failed_writes
                }
                "rest_client_requests_total" => match label(rest, "code") {
                    Some("401") => &mut sample.api_refusals,
                    Some("<error>") => &mut sample.api_errors,
                    Some(code) if code.starts_with('2') => &mut sample.api_successes,
                    _ => continue,
                },
                "process_start_time_seconds" => &mut sample.process_start,
                "process_cpu_seconds_total" => &mut sample.cpu_seconds,
                "process_resident_memory_bytes" => &mut sample.memory_bytes,
                "kubernetes_build_info" => {
                    sample.version = label(rest, "git_version").unwrap_or_default().into();
                    continue;
                }
                _ => continue,
            };
            *field += rest.rsplit(' ').next().and_then(|value| value.parse::<f64>().ok()).unwrap_or_default();
        }
        // kube-proxy syncs IPv4 first, even on a node that has none.
        if sample.families_mixed && families[0] == Family::IPv6 && syncs < 2.0 {
            sample.last_sync = 0.0;
        }
        sample
    }
}

fn label<'a>(labels: &'a str, name: &str) -> Option<&'a str> {
    labels.split(['{', ',']).find_map(|pair| pair.strip_prefix(name)?.strip_prefix("=\"")?.split('"').next())
}

#[cfg(test)]
mod tests {
    use super::*;

    const IPV4_IS_DEAD: &str = r#"# HELP kubeproxy_sync_proxy_rules_last_timestamp_seconds The last sync
kubeproxy_sync_proxy_rules_last_timestamp_seconds{ip_family="IPv6"} 1.7e+09
kubeproxy_sync_proxy_rules_iptables_restore_failures_total{ip_family="IPv4"} 4
kubernetes_build_info{build_date="x",git_version="v1.34.3",go_version="go1.24"} 1
rest_client_requests_total{code="200",host="h",method="GET"} 5
rest_client_requests_total{code="201",host="h",method="POST"} 1
rest_client_requests_total{code="401",host="h",method="GET"} 2
"#;

    #[test]
    fn only_the_nodes_own_families_count() {
        let sample = Sample::parse(IPV4_IS_DEAD, &[Family::IPv4]);
        assert_eq!((sample.last_sync, sample.failed_writes), (0.0, 4.0));
        assert_eq!((sample.api_successes, sample.api_refusals, sample.version.as_str()), (6.0, 2.0, "v1.34.3"));
        let sample = Sample::parse(IPV4_IS_DEAD, &[Family::IPv6]);
        assert_eq!((sample.last_sync, sample.failed_writes), (1.7e9, 0.0));
        assert_eq!(Sample::parse(IPV4_IS_DEAD, &[Family::IPv6, Family::IPv4]).failed_writes, 4.0);
    }

    #[test]
    fn series_of_older_releases_have_no_family() {
        assert_eq!(Sample::parse("kubeproxy_sync_proxy_rules_last_timestamp_seconds 12\n", &[]).last_sync, 12.0);
        let on_ipv6 = |syncs: u32| {
            let series = ["last_timestamp_seconds 12".into(), format!("duration_seconds_count {syncs}")];
            Sample::parse(&series.map(|it| format!("kubeproxy_sync_proxy_rules_{it}")).join("\n"), &[Family::IPv6])
        };
        assert_eq!((on_ipv6(1).last_sync, on_ipv6(2).last_sync, on_ipv6(2).families_mixed), (0.0, 12.0, true));
    }
}
