//! What a slow command is doing: a spinner on a terminal, and a line for each change elsewhere.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use kproxy_policy::printable;

use super::{Span, Text, tell};

const SPINNER: &str = "{spinner} {elapsed:>3} {wide_msg}";
const BAR: &str = "{spinner} {elapsed:>3} [{bar:16}] {pos}/{len} {prefix}\n      {wide_msg}";

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid").progress_chars("=> ")
}

/// The spinner is cleared when this is dropped, so drop it before printing a result.
pub struct Spinner(ProgressBar);

impl Spinner {
    pub fn start(message: impl AsRef<str>) -> Self {
        let spinner = Self::unlogged("");
        spinner.update(message);
        spinner
    }

    /// For a wait that is usually too short to deserve a line in a log.
    pub fn unlogged(message: &str) -> Self {
        let bar = ProgressBar::new_spinner().with_style(style(SPINNER)).with_message(printable(message));
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        Self(bar)
    }

    /// Says what is going on now. Saying the same again prints nothing.
    pub fn update(&self, message: impl AsRef<str>) {
        let message = printable(message.as_ref());
        if self.0.is_hidden() && self.0.message() != message {
            tell(&Text::of(&message));
        }
        self.0.set_style(style(SPINNER));
        self.0.set_message(message);
    }

    pub fn is_on_terminal(&self) -> bool {
        !self.0.is_hidden()
    }

    /// Shows a bar with `headline` beside it and `detail` below, until the next update. Only for a terminal.
    pub fn progress(&self, done: usize, total: usize, headline: &str, detail: &str) {
        self.0.update(|bar| {
            bar.set_len(total as u64);
            bar.set_pos(done as u64);
        });
        self.0.set_prefix(printable(headline));
        self.0.set_message(printable(detail));
        self.0.set_style(style(BAR));
    }

    /// Prints a line that stays, above the spinner.
    pub fn log(&self, line: impl Into<Span>) {
        self.0.suspend(|| tell(&Text::of(line)));
    }
}

impl Drop for Spinner {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
