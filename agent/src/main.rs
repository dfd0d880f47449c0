//! `kproxy-agent`.

mod memory;
mod options;

use std::{env, fs, process::ExitCode};

use anyhow::Context;
use clap::Parser;
use kproxy_agent::{
    Settings, SignOff, VERSION, admission,
    host::{self, linux::Linux},
    monitor, restore_slots, server,
};
use kproxy_gate::{Layout, files, layout::GATE_NAME};
use kproxy_node::{StaticPods, Store};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{error, info, warn};

use crate::options::{Agent, Options, Role};

fn main() -> ExitCode {
    let options = Options::parse();
    options.log.install();
    // The driver waits for the disk on this thread, while the worker goes on answering.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(async {
            match options.role {
                Some(Role::Admission { listen }) => admission::run(&listen).await,
                Some(Role::RestoreSlots { pod, programs }) => {
                    let layout = options.agent.layout();
                    restore_slots::run(&pod, &programs, &layout, &options.agent.api_config(&layout.ca())).await
                }
                None => run_until_stopped(options.agent).await,
            }
        });
        runtime.shutdown_background();
        outcome
    });
    outcome.inspect_err(|cause| error!("{cause:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// A signal is heeded between two passes of the driver, and leaves kube-proxy alone.
async fn run_until_stopped(agent: Agent) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let settings = agent.settings()?;
    let layout = settings.layout.clone();
    let mut sign_off = None;
    tokio::select! {
        failed = run(&agent, settings, &mut sign_off) => return failed,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    info!("stopping; kube-proxy is left as it is");
    if let Some(sign_off) = sign_off {
        sign_off.send().await;
    }
    // The sockets had to outlive a purge, for its answer.
    if fs::read_dir(&layout.state)?.next().is_none() {
        fs::read_dir(&layout.run)?.try_for_each(|entry| files::remove(&entry?.path()))?;
    }
    Ok(())
}

async fn run(agent: &Agent, settings: Settings, at_end: &mut Option<SignOff>) -> anyhow::Result<()> {
    let layout = settings.layout.clone();
    info!(version = VERSION, node = settings.node, "starting");
    for folder in [&layout.state, &layout.gates()] {
        files::create_folder(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    }
    let _lock = be_the_only_agent(&layout).await?;

    let programs = env::current_exe()?;
    let ctl = fs::read(programs.with_file_name("kproxyctl"))
        .and_then(|ctl| files::ensure(&layout.ctl(), &ctl, files::PROGRAM));
    ctl.unwrap_or_else(|cause| warn!("the host gets no copy of kproxyctl: {cause}"));

    let http = tokio::net::TcpListener::bind(agent.http_address).await;
    let http =
        http.with_context(|| format!("cannot listen on {}; choose another --http-address", agent.http_address))?;
    let kubelet = host::follow_kubelet(agent.given(), agent.host_root.clone());
    let found = kubelet.clone();
    let static_pods = move || found.borrow().static_pods.clone().map(|folder| StaticPods(folder.in_pod));
    let store = Store::new(settings.node.clone(), layout.clone(), static_pods, programs.with_file_name(GATE_NAME));
    let (host, watching) = Linux::new(layout.clone(), kubelet, settings.api.clone());
    let (handle, driver, sign_off) = kproxy_agent::start(settings, store, host).await?;
    *at_end = Some(sign_off);
    tokio::spawn(server::serve(&layout, handle.clone()).context("cannot make the sockets")?);
    tokio::spawn(monitor::serve(http, handle));
    tokio::spawn(memory::keep_trimmed());
    tokio::select! {
        () = driver => Ok(()),
        cause = watching => Err(cause.into()),
    }
}

async fn be_the_only_agent(layout: &Layout) -> anyhow::Result<fs::File> {
    let path = layout.agent_lock();
    if files::is_locked(&path) {
        info!("another agent has this node; waiting for it to stop");
    }
    Ok(tokio::task::spawn_blocking(move || files::lock(&path)).await??)
}
