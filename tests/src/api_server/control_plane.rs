//! The processes and files of one control plane.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::program::on_path;

pub const API_SERVER: &str = "kube-apiserver";
pub const CONTROLLER_MANAGER: &str = "kube-controller-manager";
pub const ADMIN_TOKEN: &str = "admin-token";

pub struct ControlPlane {
    pub folder: PathBuf,
    pub port: u16,
    /// Leads the servers' process group. When its input closes, as it does however the test ends, it removes the
    /// folder and kills the group.
    janitor: Child,
    servers: BTreeMap<&'static str, Child>,
}

impl ControlPlane {
    /// Writes keys and starts etcd.
    pub fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("kproxy-api-").tempdir().expect("a temporary folder").keep();
        let janitor = Command::new("sh")
            .args(["-c", r#"read -r _; rm -rf "$0"; kill -KILL 0"#])
            .arg(&folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .expect("sh");
        let free = TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr()).expect("a free port");
        let mut plane = Self { folder, port: free.port(), janitor, servers: BTreeMap::new() };
        plane.write_files().expect("the servers' files");
        // etcd takes a socket's file name for a host and port.
        plane.spawn(
            "etcd",
            "--data-dir=etcd --unsafe-no-fsync --listen-client-urls=unix://etcd:1 --advertise-client-urls=unix://etcd:1 \
             --listen-peer-urls=unix://etcd:2 --heartbeat-interval=50 --election-timeout=250",
        );
        plane
    }

    fn write_files(&self) -> anyhow::Result<()> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "kproxy test authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let (serving_key, account_key) = (KeyPair::generate()?, KeyPair::generate()?);
        let serving = CertificateParams::new(["127.0.0.1".to_owned()])?.signed_by(&serving_key, &authority)?;
        for (name, text) in [
            ("ca.crt", authority.pem()),
            ("serving.crt", serving.pem()),
            ("serving.key", serving_key.serialize_pem()),
            ("accounts.key", account_key.serialize_pem()),
            ("accounts.pub", account_key.public_key_pem()),
            ("audit.json", super::audit::policy().to_string()),
            ("tokens.csv", format!("{ADMIN_TOKEN},admin,admin,system:masters\n")),
        ] {
            fs::write(self.folder.join(name), text)?;
        }
        Ok(())
    }

    pub fn start_api_server(&mut self) {
        // With aggregator routing, a webhook's Service resolves to its endpoints, so that one with none fails at once
        // and no call leaves the machine. No controller makes `default` ServiceAccounts or lifts a new Node's taint.
        let flags = format!(
            "--etcd-servers=unix://etcd:1 --bind-address=127.0.0.1 --secure-port={} --advertise-address=127.0.0.1 \
             --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/16 --enable-aggregator-routing \
             --tls-cert-file=serving.crt --tls-private-key-file=serving.key --token-auth-file=tokens.csv \
             --authorization-mode=RBAC --allow-privileged --disable-admission-plugins=ServiceAccount,TaintNodesByCondition \
             --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=accounts.pub \
             --service-account-signing-key-file=accounts.key --audit-policy-file=audit.json --audit-log-path=audit.log",
            self.port
        );
        self.spawn(API_SERVER, &flags);
    }

    /// Starts `program` in the folder, unless it was started already.
    pub fn spawn(&mut self, program: &'static str, flags: &str) {
        self.servers.entry(program).or_insert_with(|| {
            let log = File::create(self.folder.join(format!("{program}.log"))).expect("a log file");
            Command::new(on_path(program))
                .args(flags.split_whitespace())
                .current_dir(&self.folder)
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(log)
                .process_group(self.janitor.id().cast_signed())
                .spawn()
                .unwrap_or_else(|error| panic!("cannot start {program}: {error}"))
        });
    }

    pub fn kill(&mut self, program: &str) {
        if let Some(mut server) = self.servers.remove(program) {
            server.kill().and_then(|()| server.wait()).ok();
        }
    }

    /// Panics with the log of a server that has exited.
    pub fn assert_running(&mut self) {
        for (program, server) in &mut self.servers {
            if let Ok(Some(status)) = server.try_wait() {
                let log = fs::read_to_string(self.folder.join(format!("{program}.log"))).unwrap_or_default();
                panic!("{program} ended with {status}:\n{log}");
            }
        }
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        while let Some(program) = self.servers.keys().next().copied() {
            self.kill(program);
        }
        // Waiting closes its input.
        self.janitor.wait().ok();
    }
}
