//! Results go to standard output and everything else to standard error, in colour only on a terminal.

mod list;
mod spinner;
mod text;

use std::io::{self, Write};

use anyhow::{Context, Result};
pub use list::List;
use serde::Serialize;
pub use spinner::Spinner;
pub use text::*;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    #[value(alias = "wide")]
    Text,
    Json,
    Yaml,
}

/// Whether anyone still reads the output. A closed pipe is no failure, and only a stream of results needs to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    Present,
    Gone,
}

impl Format {
    /// Prints a command's result: `data` for programs, or `text` for people.
    pub fn print(self, data: &impl Serialize, text: impl FnOnce() -> Text) -> Result<Reader> {
        match self {
            Self::Text => write_result(anstream::stdout().lock(), text().as_ansi().as_bytes()),
            Self::Json => print_bytes((serde_json::to_string_pretty(data)? + "\n").as_bytes()),
            Self::Yaml => print_bytes(yaml(data)?.as_bytes()),
        }
    }
}

pub fn yaml(data: &impl Serialize) -> Result<String> {
    Ok(serde_saphyr::to_string(data)?)
}

/// Prints what is already in its final form.
pub fn print_bytes(bytes: &[u8]) -> Result<Reader> {
    write_result(io::stdout().lock(), bytes)
}

fn write_result(mut stdout: impl Write, bytes: &[u8]) -> Result<Reader> {
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(Reader::Gone),
        written => written.map(|()| Reader::Present).context("cannot write the result"),
    }
}

/// Writes to standard error. If that fails there is nowhere left to say so.
pub fn tell(text: &Text) {
    let _ = anstream::stderr().write_all(text.as_ansi().as_bytes());
}

pub fn warning(message: impl AsRef<str>) {
    tell(Text::default().spans([warn("warning: "), plain(message)]));
}
