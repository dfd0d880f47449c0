//! Text for a terminal. Whatever goes in has its control characters escaped, so the only escape codes are our colours.

use std::{fmt::Write, time::Duration};

use anstyle::{AnsiColor, Style};
use kproxy_policy::printable;

/// A piece of one line, in one style.
#[derive(Clone, Debug, Default)]
pub struct Span {
    style: Style,
    text: String,
}

impl Span {
    fn new(style: Style, raw: &str) -> Self {
        Self { style, text: printable(raw) }
    }

    fn width(&self) -> usize {
        self.text.chars().count()
    }
}

impl<T: AsRef<str>> From<T> for Span {
    fn from(text: T) -> Self {
        plain(text)
    }
}

pub fn plain(text: impl AsRef<str>) -> Span {
    Span::new(Style::new(), text.as_ref())
}

pub fn bold(text: impl AsRef<str>) -> Span {
    Span::new(Style::new().bold(), text.as_ref())
}

pub fn dim(text: impl AsRef<str>) -> Span {
    Span::new(Style::new().dimmed(), text.as_ref())
}

pub fn good(text: impl AsRef<str>) -> Span {
    Span::new(AnsiColor::Green.on_default(), text.as_ref())
}

pub fn warn(text: impl AsRef<str>) -> Span {
    Span::new(AnsiColor::Yellow.on_default(), text.as_ref())
}

pub fn bad(text: impl AsRef<str>) -> Span {
    Span::new(AnsiColor::Red.on_default(), text.as_ref())
}

/// "1 node", "2 nodes".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// "40s", "3m", "2h".
pub fn rough(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..10_800 => format!("{}m", (seconds + 30) / 60),
        seconds @ ..172_800 => format!("{}h", (seconds + 1_800) / 3_600),
        seconds => format!("{}d", seconds.saturating_add(43_200) / 86_400),
    }
}

/// The first few names, and how many more there are.
pub fn some_of(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 5;
    let first = names.iter().take(SHOWN).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    if names.len() > SHOWN { format!("{first} and {} more", names.len() - SHOWN) } else { first }
}

/// Whole lines.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Text(String);

impl Text {
    /// A text of one line.
    pub fn of(line: impl Into<Span>) -> Self {
        let mut text = Self::default();
        text.line(line);
        text
    }

    /// For what a library has escaped and coloured itself.
    pub fn already_styled(lines: &str) -> Self {
        Self(format!("{lines}\n"))
    }

    pub fn line(&mut self, line: impl Into<Span>) -> &mut Self {
        self.spans([line.into()])
    }

    /// One line in several styles.
    pub fn spans(&mut self, spans: impl IntoIterator<Item = Span>) -> &mut Self {
        for Span { style, text } in spans {
            let _ = write!(self.0, "{style}{text}{style:#}");
        }
        self.0.push('\n');
        self
    }

    /// Several lines, each indented.
    pub fn block(&mut self, indent: usize, lines: &str) -> &mut Self {
        for line in lines.lines() {
            self.line(format!("{:indent$}{}", "", line.replace('\t', "    ")));
        }
        self
    }

    /// Rows in aligned columns, under a header unless that is empty.
    pub fn table(&mut self, header: &[&str], rows: impl IntoIterator<Item = Vec<Span>>) -> &mut Self {
        let header = (!header.is_empty()).then(|| header.iter().map(bold).collect());
        let rows: Vec<Vec<Span>> = header.into_iter().chain(rows).collect();
        let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
        let widest = |column| rows.iter().filter_map(|row| row.get(column)).map(Span::width).max().unwrap_or(0);
        let widths: Vec<usize> = (0..columns).map(widest).collect();
        for mut row in rows {
            while row.pop_if(|cell| cell.text.is_empty()).is_some() {}
            let last = row.pop();
            let padded = row.into_iter().zip(&widths).flat_map(|(cell, width)| {
                let padding = plain(" ".repeat(width - cell.width() + 2));
                [cell, padding]
            });
            self.spans(padded.chain(last));
        }
        self
    }

    pub fn append(&mut self, other: &Self) -> &mut Self {
        self.0.push_str(&other.0);
        self
    }

    pub(super) fn as_ansi(&self) -> &str {
        &self.0
    }
}

/// The text without its colours.
impl std::fmt::Display for Text {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        anstream::adapter::strip_str(&self.0).fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_shown_and_not_obeyed() {
        assert_eq!(Text::of("a\x1b[2J\r\nb\u{202e}é").as_ansi(), "a\\u{1b}[2J\\r\\nb\\u{202e}é\n");
    }

    #[test]
    fn columns_line_up_whatever_their_colour_and_leave_no_trailing_space() {
        let rows = [vec![good("worker-1"), "x".into()], vec!["é".into(), "".into()]];
        assert_eq!(Text::default().table(&["NODE", "A"], rows).to_string(), "NODE      A\nworker-1  x\né\n");
    }
}
