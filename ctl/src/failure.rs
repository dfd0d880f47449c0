//! Errors as users read them: the cause, then the remedy.

use std::process::ExitCode;

use crate::output::{Text, bad, bold};

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
struct Hinted {
    cause: String,
    hint: String,
}

/// An error with a remedy, which survives any context that is added later.
pub fn hinted(cause: impl Into<String>, hint: impl Into<String>) -> anyhow::Error {
    Hinted { cause: cause.into(), hint: hint.into() }.into()
}

pub fn describe(error: &anyhow::Error) -> Text {
    let mut text = Text::default();
    text.spans([bad("error: "), causes(error.as_ref()).into()]);
    if let Some(Hinted { hint, .. }) = error.downcast_ref() {
        text.spans([bold("hint: "), hint.into()]);
    }
    text
}

/// An error and its sources in one line. Many libraries repeat a source in their own message; it is given once.
pub fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut line = error.to_string();
    for source in std::iter::successors(error.source(), |error| error.source()).map(ToString::to_string) {
        if !line.contains(&source) {
            line = format!("{line}: {source}");
        }
    }
    line
}

/// The exit status of a command that has printed its result: 0 if that is `fine`, else 1.
pub fn exit_status(fine: bool) -> ExitCode {
    if fine { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
