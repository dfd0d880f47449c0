//! One status as Prometheus metrics. Nothing is counted here, so the metrics and the API cannot disagree.

use std::{collections::BTreeMap, fmt, sync::Arc};

use kproxy_proto::{KubeProxy, Mode, Phase, Status, Totals};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet, text},
    metrics::MetricType,
    registry::Registry,
};
use prost_types::Timestamp;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn encode(status: Arc<Status>) -> Result<String, fmt::Error> {
    let mut registry = Registry::with_prefix("kproxy");
    registry.register_collector(Box::new(Snapshot(status)));
    let mut page = String::new();
    text::encode(&mut page, &registry)?;
    Ok(page)
}

#[derive(Debug)]
struct Snapshot(Arc<Status>);

impl Collector for Snapshot {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut page = Page(encoder);
        page.node(&self.0)?;
        page.totals(self.0.totals.unwrap_or_default())?;
        self.0.kube_proxy.iter().try_for_each(|kube_proxy| page.kube_proxy(kube_proxy))
    }
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn node(&mut self, status: &Status) -> fmt::Result {
        self.info("agent_info", "The agent's version.", &[("version", &status.agent_version)])?;
        let revisions = [
            ("revision", status.revision.as_str()),
            ("image", &status.image),
            ("desired_revision", &status.desired_revision),
            ("desired_image", &status.desired_image),
            ("image_source", status.image_source().name()),
        ];
        self.info("revision_info", "What runs, and what should.", &revisions)?;
        self.gauge("healthy", "1 if kube-proxy works, or is absent as intended.", Some(status.healthy.into()))?;
        self.gauge("api_server_reachable", "1 if the API server answers.", Some(status.api_server_reachable.into()))?;
        self.time("token_expiry_timestamp_seconds", "When kube-proxy's token runs out.", status.token_expires_at)?;
        self.time("mode_since_timestamp_seconds", "When the node entered its mode.", status.mode_since)?;

        let modes = (0..).map_while(|number| Mode::try_from(number).ok());
        let modes = modes.map(|mode| (mode.name(), (mode == status.mode()).into()));
        self.gauges("mode", "1 for the node's mode.", "mode", modes)?;

        let pending = status.pending.as_ref().map(|pending| pending.phase());
        let phases = (1..).map_while(|number| Phase::try_from(number).ok());
        let phases = phases.map(|phase| (phase.name(), (Some(phase) == pending).into()));
        self.gauges("pending", "1 for the phase of the change that has not arrived.", "phase", phases)?;

        let mut problems = BTreeMap::new();
        for problem in &status.problems {
            *problems.entry(problem.kind.as_str()).or_default() += 1;
        }
        self.gauges("problems", "The status's problems.", "kind", problems.into_iter())
    }

    fn totals(&mut self, totals: Totals) -> fmt::Result {
        [
            ("switches", "Trials begun.", totals.switches),
            ("confirmations", "Revisions confirmed.", totals.confirmations),
            ("rejections", "Revisions rejected.", totals.rejections),
            ("repairs", "Files put right, and restarts of a hung kube-proxy.", totals.repairs),
        ]
        .into_iter()
        .try_for_each(|(name, help, count)| {
            let mut metric = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
            metric.encode_counter::<NoLabelSet, _, u64>(&count, None)
        })
    }

    fn kube_proxy(&mut self, proxy: &KubeProxy) -> fmt::Result {
        // Each pod counts for itself. In one series, going back to the old pod would look like new crashes.
        let pod = [("static_pod", proxy.pod.as_str())];
        for (name, help, count) in [
            ("kube_proxy_restarts", "Starts of kube-proxy after its pod's first.", proxy.restarts as f64),
            (
                "kube_proxy_crashes",
                "Unasked exits of kube-proxy, which the kubelet does not see.",
                proxy.crashes as f64,
            ),
            ("kube_proxy_cpu_seconds", "Processor time of the running kube-proxy.", proxy.cpu_seconds),
        ] {
            let mut metric = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
            metric.encode_family(&pod)?.encode_counter::<NoLabelSet, _, u64>(&count, None)?;
        }
        self.info("kube_proxy_info", "The version that kube-proxy reports.", &[("version", &proxy.version)])?;
        self.gauge("kube_proxy_resident_memory_bytes", "kube-proxy's memory.", proxy.memory_bytes.try_into().ok())?;
        self.time("kube_proxy_start_time_seconds", "When kube-proxy started.", proxy.started_at)?;
        self.time("kube_proxy_last_sync_timestamp_seconds", "Its last sync; still at rest.", proxy.last_sync_at)
    }

    /// An unknown value is left out, since a zero would set off alerts.
    fn gauge(&mut self, name: &str, help: &str, value: Option<i64>) -> fmt::Result {
        let Some(value) = value else { return Ok(()) };
        self.0.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)
    }

    fn time(&mut self, name: &str, help: &str, time: Option<Timestamp>) -> fmt::Result {
        self.gauge(name, help, time.map(|time| time.seconds))
    }

    fn gauges<'v>(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        mut values: impl Iterator<Item = (&'v str, i64)>,
    ) -> fmt::Result {
        let mut metric = self.0.encode_descriptor(name, help, None, MetricType::Gauge)?;
        values.try_for_each(|(which, value)| metric.encode_family(&[(label, which)])?.encode_gauge(&value))
    }

    /// A gauge, since scrapers of the older text format refuse the `info` type.
    fn info(&mut self, name: &str, help: &str, labels: &[(&str, &str)]) -> fmt::Result {
        self.0.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_family(&labels)?.encode_gauge(&1_i64)
    }
}
