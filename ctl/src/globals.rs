//! The options of every command.

use std::path::PathBuf;

use kproxy_gate::layout::{Layout, RUN_DIR, STATE_DIR};

use crate::{arguments::node_name, cluster::Connection, output::Format};

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Globals {
    /// The form of the result
    #[arg(short, long, global = true, value_enum, default_value_t, value_name = "FORMAT")]
    pub output: Format,
    /// The node to act on, from a workstation; for `plan` and `images`, the only node to show
    #[arg(long, global = true, value_name = "NAME", value_parser = node_name)]
    pub node: Option<String>,
    #[command(flatten)]
    pub connection: Connection,
    #[arg(long, global = true, hide = true, env = "KPROXY_STATE_DIR", default_value = STATE_DIR)]
    state_dir: PathBuf,
    #[arg(long, global = true, hide = true, env = "KPROXY_RUN_DIR", default_value = RUN_DIR)]
    run_dir: PathBuf,
}

impl Globals {
    pub fn layout(&self) -> Layout {
        Layout { state: self.state_dir.clone(), run: self.run_dir.clone() }
    }
}
