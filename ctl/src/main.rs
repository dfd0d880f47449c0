//! kproxyctl shows and steers what kproxy runs.
//!
//! - [`cli`] is the command line, and hands each command to its module.
//! - [`node`] asks one agent; [`overrides`] and [`plan`] handle documents; [`fleet`] follows rollouts, and
//!   [`history`] undoes them; [`handover`] moves nodes between the provider and kproxy.
//! - [`bundle`] gathers a bug report, and [`images`] lists what a mirror must hold.
//! - [`cluster`] talks to the API server, and [`output`] to the user.

mod arguments;
mod bundle;
mod cli;
mod cluster;
mod config_map;
mod failure;
mod fleet;
mod globals;
mod handover;
mod history;
mod images;
mod input;
mod node;
mod output;
mod overrides;
mod plan;

use std::process::ExitCode;

fn main() -> ExitCode {
    run(cli::Cli::from_process()).unwrap_or_else(|error| {
        output::tell(&failure::describe(&error));
        ExitCode::FAILURE
    })
}

fn run(cli: cli::Cli) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(cli.run());
    // Dropping it would wait for a blocked read of standard input.
    runtime.shutdown_background();
    result
}
