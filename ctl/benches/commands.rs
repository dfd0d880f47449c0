//! Times kproxyctl as a whole process, from its start to its exit.

use std::{
    fs,
    path::Path,
    process::Stdio,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use kproxy_agent::handle::Handle;
use kproxy_gate::Layout;
use kproxy_proto::{HistoryEntry, Status};
use serde_json::json;
use tokio::{
    process::Command,
    sync::{mpsc, watch},
};

/// Each command runs at least five times, and until this is spent.
const BUDGET: Duration = Duration::from_secs(1);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    let status = watch::channel(Arc::new(Status { healthy: true, ..Status::default() }));
    let entry = HistoryEntry { message: "revision 0123456789 has synced".into(), ..HistoryEntry::default() };
    let (config, history) = (watch::channel(None), watch::channel(Arc::new(vec![entry; 200])));
    let handle = Handle {
        status: status.1,
        config: config.1,
        history: history.1,
        heartbeat: watch::channel(kproxy_gate::BootTime(u64::MAX)).1,
        requests: mpsc::channel(1).0,
        list_images: Arc::new(|_| Box::pin(async { Ok(Vec::new()) })),
        diagnose: Arc::new(|| Box::pin(std::future::ready(Vec::new()))),
    };
    tokio::spawn(kproxy_agent::server::serve(&Layout { state: folder.into(), run: folder.into() }, handle)?);

    println!("| kproxyctl | median ms | slowest ms |\n|---|---|---|");
    for command in ["--version", "status", "status -o json", "history", "completion bash"] {
        row(folder, command).await?;
    }
    for kibibytes in [100, 1000] {
        fs::write(folder.join(format!("{kibibytes}-KiB")), documents(kibibytes << 10))?;
        row(folder, &format!("validate {kibibytes}-KiB")).await?;
    }
    fs::write(folder.join("overrides"), documents(1000))?;
    for count in [500, 5000] {
        fs::write(folder.join(format!("{count}-nodes")), nodes(count))?;
        for format in ["text", "json", "yaml"] {
            row(folder, &format!("plan --offline --server-version v1.34.3 -o {format} overrides {count}-nodes"))
                .await?;
        }
    }
    Ok(())
}

async fn row(folder: &Path, arguments: &str) -> Result<()> {
    let shipped = std::env::var_os("KPROXY_PROGRAMS").map(|folder| Path::new(&folder).join("kproxyctl"));
    let mut command = Command::new(shipped.unwrap_or(env!("CARGO_BIN_EXE_kproxyctl").into()));
    command.args(arguments.split(' ')).current_dir(folder).env("KPROXY_RUN_DIR", folder).stdout(Stdio::null());
    let mut times = Vec::new();
    while times.len() < 5 || times.iter().sum::<Duration>() < BUDGET {
        let start = Instant::now();
        ensure!(command.status().await?.success(), "`{arguments}` failed");
        times.push(start.elapsed());
    }
    times.sort();
    let [median, slowest] = [times.len() / 2, times.len() - 1].map(|index| times[index].as_secs_f64() * 1000.0);
    println!("| `{arguments}` | {median:.1} | {slowest:.1} |");
    Ok(())
}

/// One document for each pool, up to this many bytes.
fn documents(bytes: usize) -> String {
    let mut text = String::new();
    for pool in 0.. {
        if text.len() >= bytes {
            break;
        }
        text += &format!(
            "---\nnodeSelector:\n  matchLabels: {{pool: p{pool}}}\nimages:\n  registry: mirror-{pool}.example.com\n\
             kubeProxy:\n  config: {{mode: nftables}}\n  extraArgs: [--v=4]\n"
        );
    }
    text
}

fn nodes(count: usize) -> String {
    let node = |number| {
        let labels = json!({"kubernetes.io/os": "linux", "pool": format!("p{}", number % 10)});
        json!({"metadata": {"name": format!("node-{number}"), "labels": labels}})
    };
    json!({"apiVersion": "v1", "kind": "NodeList", "items": Vec::from_iter((0..count).map(node))}).to_string()
}
