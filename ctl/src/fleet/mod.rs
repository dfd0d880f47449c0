//! The commands about the whole fleet.

use std::process::ExitCode;

use anyhow::Result;

use crate::cli::Globals;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub async fn run(self, _globals: &Globals) -> Result<ExitCode> {
        match self {}
    }
}
