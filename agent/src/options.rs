//! The agent's command line.

use std::{
    io,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow};
use clap::{Args, Parser, Subcommand, ValueEnum};
use kproxy_agent::{Settings, host::Given};
use kproxy_gate::{Layout, layout};
use kproxy_policy::AgentFlags;
use tracing::{Level, level_filters::LevelFilter};
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

/// The API server refuses a shorter one.
const SHORTEST_TOKEN: Duration = Duration::from_secs(600);

/// Keeps the right kube-proxy running on a Kubernetes node.
#[derive(Parser)]
#[command(version, subcommand_negates_reqs = true)]
pub struct Options {
    #[command(subcommand)]
    pub role: Option<Role>,
    #[command(flatten)]
    pub agent: Agent,
    #[command(flatten)]
    pub log: Log,
}

#[derive(Subcommand)]
pub enum Role {
    /// Be the webhook that refuses bad override documents.
    Admission {
        /// The first of these that the pod can have. The default takes both IP families.
        #[arg(long, default_values = ["[::]:8443", "0.0.0.0:8443"])]
        listen: Vec<SocketAddr>,
    },
    /// Make a new pod of the slots ready to run what its predecessor ran.
    RestoreSlots {
        #[arg(long)]
        pod: String,
        /// Where the slots find their program.
        #[arg(long, value_name = "DIR")]
        programs: PathBuf,
    },
}

#[derive(Args)]
pub struct Agent {
    /// The name of this node's Node object.
    #[arg(long, env = "NODE_NAME", required = true)]
    node_name: Option<String>,
    /// The API server's own address, such as https://10.0.0.1:6443 [default: the kubelet's]
    #[arg(long, value_name = "URL", value_parser = server_url)]
    api_server: Option<http::Uri>,
    /// Where to find the kubelet's way to the API server. Nothing else is read from it [default: the kubelet's]
    #[arg(long, value_name = "FILE")]
    kubelet_kubeconfig: Option<PathBuf>,
    /// The folder for static pods [default: the kubelet's]
    #[arg(long, value_name = "DIR")]
    static_pod_dir: Option<PathBuf>,
    /// The container runtime's socket [default: the kubelet's]
    #[arg(long, value_name = "FILE")]
    cri_socket: Option<PathBuf>,
    /// Where the host's /etc, /var and /run are mounted.
    #[arg(long, value_name = "DIR", default_value = "/host")]
    pub host_root: PathBuf,
    /// The image to run where no override names one.
    #[arg(long, value_name = "IMAGE")]
    kube_proxy_image: Option<String>,
    /// The mirror prefix where no override names one.
    #[arg(long, value_name = "PREFIX")]
    image_registry: Option<String>,
    /// How long kube-proxy can go on without the agent.
    #[arg(long, value_name = "DURATION", default_value = "8760h", value_parser = token_lifetime)]
    token_lifetime: Duration,
    /// Where to serve /metrics, /livez and /readyz.
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:10289", value_parser = http_address)]
    pub http_address: SocketAddr,
    #[arg(long, hide = true, default_value = "/var/run/secrets/kubernetes.io/serviceaccount")]
    service_account_dir: PathBuf,
    #[arg(long, hide = true, default_value = layout::STATE_DIR)]
    state_dir: PathBuf,
    #[arg(long, hide = true, default_value = layout::RUN_DIR)]
    run_dir: PathBuf,
}

#[derive(Args)]
pub struct Log {
    #[arg(long, global = true, default_value = "text")]
    log_format: Format,
    /// error, warn, info, debug or trace.
    #[arg(long, global = true, default_value = "info")]
    log_level: Level,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Agent {
    pub fn given(&self) -> Given {
        Given {
            static_pods: self.static_pod_dir.clone(),
            cri_socket: self.cri_socket.clone(),
            kubeconfig: self.kubelet_kubeconfig.clone(),
            api_server: self.api_server.clone(),
        }
    }

    pub fn layout(&self) -> Layout {
        Layout { state: self.state_dir.clone(), run: self.run_dir.clone() }
    }

    /// The pod's own credentials, with no address.
    pub fn api_config(&self, ca_file: &Path) -> kube::Config {
        let mut api = kube::Config::new(http::Uri::default());
        // kube reads the file again as the CA rotates, and asks the system's roots only if it is given none.
        (api.root_cert, api.root_cert_file) = (Some(Vec::new()), Some(ca_file.into()));
        api.auth_info.token_file = Some(self.service_account_dir.join("token").display().to_string());
        api
    }

    pub fn settings(&self) -> anyhow::Result<Settings> {
        let flags =
            AgentFlags { kube_proxy_image: self.kube_proxy_image.clone(), image_registry: self.image_registry.clone() };
        flags
            .validate()
            .map_err(|error| anyhow!("{error}; {}", error.hint().unwrap_or("correct the chart's value")))?;
        let ca_file = self.service_account_dir.join("ca.crt");
        Ok(Settings {
            node: self.node_name.clone().context("--node-name is missing")?,
            layout: self.layout(),
            token_lifetime: self.token_lifetime,
            flags,
            api: self.api_config(&ca_file),
            service: service_address(),
            ca_file,
        })
    }
}

impl Log {
    pub fn install(&self) {
        // Libraries log each retry, and at their finer levels whole requests.
        let ours = Targets::new().with_target("kproxy", self.log_level).with_default(LevelFilter::OFF);
        let (log, lines) = (tracing_subscriber::registry().with(ours), tracing_subscriber::fmt::layer());
        let lines = lines.with_writer(io::stderr).with_target(false);
        match self.log_format {
            Format::Text => log.with(lines).init(),
            Format::Json => log.with(lines.json().flatten_event(true)).init(),
        }
    }
}

/// The kubelet gives every pod these.
fn service_address() -> Option<SocketAddr> {
    let [host, port] = ["HOST", "PORT"].map(|part| std::env::var(format!("KUBERNETES_SERVICE_{part}")).ok());
    Some(SocketAddr::new(host?.parse().ok()?, port?.parse().ok()?))
}

fn server_url(text: &str) -> Result<http::Uri, &'static str> {
    let url = text.parse::<http::Uri>().ok().filter(|url| url.scheme_str() == Some("https"));
    url.ok_or("give a URL such as https://10.0.0.1:6443")
}

fn token_lifetime(text: &str) -> Result<Duration, &'static str> {
    let lifetime = text.parse::<jiff::SignedDuration>().ok().and_then(|span| Duration::try_from(span).ok());
    lifetime.filter(|lifetime| *lifetime >= SHORTEST_TOKEN).ok_or("give a duration of at least 10m, such as 720h")
}

/// A pod's own IPv6 address can be put into a flag only without brackets.
fn http_address(text: &str) -> Result<SocketAddr, &'static str> {
    let parts = text.rsplit_once(':');
    let address = parts
        .and_then(|(ip, port)| Some(SocketAddr::new(ip.trim_matches(['[', ']']).parse().ok()?, port.parse().ok()?)));
    address.ok_or("give an IP address and a port, such as 127.0.0.1:10289")
}
