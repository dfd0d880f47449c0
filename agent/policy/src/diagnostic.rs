//! What is wrong, where, and what to do about it.

use std::{fmt, ops::Range, sync::Arc, sync::OnceLock};

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use serde::Serialize;

/// How much of a user's text a message repeats.
const QUOTED_CHARS: usize = 200;
/// How much of a line is shown on each side of the fault.
const SHOWN_CHARS: usize = 120;

/// A position in a key of the overrides, or in a file. Lines and columns count from 1.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Place {
    pub key: String,
    pub line: u32,
    pub column: u32,
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}:{}", printable(&self.key), self.line, self.column)
    }
}

/// An error or a warning. `Display` gives one line, `key:line:column: message`, which is safe to print. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Diagnostic(Arc<Details>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Details {
    /// The fault itself, then whatever it conflicts with.
    places: Vec<Place>,
    message: String,
    /// What the node has, which differs between nodes that share the fault.
    detail: Option<String>,
    hint: Option<String>,
}

impl Diagnostic {
    pub(crate) fn new(message: impl AsRef<str>) -> Self {
        Self(Arc::new(Details { places: Vec::new(), message: printable(message.as_ref()), detail: None, hint: None }))
    }

    pub(crate) fn at(mut self, place: impl Into<Option<Place>>) -> Self {
        Arc::make_mut(&mut self.0).places.extend(place.into());
        self
    }

    pub(crate) fn with_hint(mut self, hint: impl AsRef<str>) -> Self {
        Arc::make_mut(&mut self.0).hint = Some(printable(hint.as_ref()));
        self
    }

    pub(crate) fn with_detail(mut self, detail: String) -> Self {
        Arc::make_mut(&mut self.0).detail = Some(printable(&detail));
        self
    }

    /// Without what is one node's own, so that it is equal for all that have the fault.
    pub fn in_general(&self) -> Self {
        match self.0.detail {
            Some(_) => Self(Arc::new(Details { detail: None, ..Details::clone(&self.0) })),
            None => self.clone(),
        }
    }

    /// Puts what the message is about in front of it.
    pub(crate) fn about(mut self, subject: impl fmt::Display) -> Self {
        let details = Arc::make_mut(&mut self.0);
        details.message = format!("{}: {}", printable(&subject.to_string()), details.message);
        self
    }

    pub fn message(&self) -> String {
        let Details { message, detail, .. } = &*self.0;
        detail.as_ref().map_or_else(|| message.clone(), |detail| format!("{message} ({detail})"))
    }

    pub fn place(&self) -> Option<&Place> {
        self.0.places.first()
    }

    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    /// With its hint, for programs and for a status.
    pub fn one_line(&self) -> String {
        self.hint().map_or_else(|| self.to_string(), |hint| format!("{self}; {hint}"))
    }

    /// In rustc's style, with the lines shown.
    pub(crate) fn render_with<'a>(&self, find: impl Fn(&Place) -> Option<Excerpt<'a>>, colour: bool) -> String {
        let excerpts: Vec<_> = self.0.places.iter().filter_map(find).collect();
        let title = if excerpts.is_empty() { self.to_string() } else { self.message() };
        let mut group = Group::with_title(Level::ERROR.primary_title(title));
        for (index, excerpt) in excerpts.iter().enumerate() {
            let (text, span, cut) = excerpt.window();
            let annotation = match index {
                0 => AnnotationKind::Primary.span(span),
                _ => AnnotationKind::Context.span(span).label("the other place"),
            };
            // The renderer counts the column in the text that it is given.
            let path = match cut {
                true => format!("{} (column {})", printable(&excerpt.path), excerpt.column),
                false => printable(&excerpt.path),
            };
            group = group.element(Snippet::source(text).path(path).line_start(excerpt.line).annotation(annotation));
        }
        let group = group.elements(self.hint().map(|hint| Level::HELP.message(hint)));
        if colour { Renderer::styled() } else { Renderer::plain() }.render(&[group])
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place() {
            Some(place) => write!(formatter, "{place}: {}", self.message()),
            None => formatter.write_str(&self.message()),
        }
    }
}

impl std::error::Error for Diagnostic {}

/// The line that a [`Place`] points at.
pub(crate) struct Excerpt<'a> {
    pub path: String,
    pub line: usize,
    pub column: usize,
    pub text: &'a str,
}

impl Excerpt<'_> {
    /// The text around the column, the token there, and whether the line's start was cut off.
    fn window(&self) -> (String, Range<usize>, bool) {
        let before = self.column.saturating_sub(1);
        let skipped = if before > 8 * SHOWN_CHARS { before - SHOWN_CHARS } else { 0 };
        let mut chars = self.text.chars().skip(skipped).map(|c| if c != '\t' && is_unsafe(c) { '\u{fffd}' } else { c });
        let mut text: String = chars.by_ref().take(before - skipped).collect();
        let rest: String = chars.take(SHOWN_CHARS).collect();
        let token = rest.split([' ', ',', '}', ']']).next().unwrap_or_default().trim_end_matches(':');
        let span = text.len()..text.len() + token.len();
        text += &rest;
        (text, span, skipped > 0)
    }
}

/// Text whose lines can be found without reading it again for each error.
#[derive(Debug, Default)]
pub(crate) struct Lines {
    text: String,
    starts: OnceLock<Vec<usize>>,
}

impl Lines {
    pub fn new(text: &str) -> Self {
        Self { text: text.trim_start_matches('\u{feff}').to_owned(), starts: OnceLock::new() }
    }

    pub fn excerpt(&self, path: &str, line: u32, column: u32) -> Option<Excerpt<'_>> {
        let starts = self
            .starts
            .get_or_init(|| std::iter::once(0).chain(self.text.match_indices('\n').map(|(at, _)| at + 1)).collect());
        let (line, column) = (line as usize, column as usize);
        let start = *starts.get(line.checked_sub(1)?)?;
        let end = starts.get(line).copied().unwrap_or(self.text.len());
        let text = self.text[start..end].trim_end_matches(['\r', '\n']);
        Some(Excerpt { path: path.to_owned(), line, column, text })
    }
}

/// Control characters, those that reorder what a terminal shows, and those that it does not show.
fn is_unsafe(c: char) -> bool {
    c.is_control() || invisible_name(c).is_some()
}

pub(crate) fn invisible_name(c: char) -> Option<&'static str> {
    Some(match c {
        '\u{a0}' | '\u{202f}' => "no-break space",
        '\u{ad}' => "soft hyphen",
        '\u{2000}'..='\u{200a}' | '\u{205f}' | '\u{3000}' => "typographic space",
        '\u{200b}' => "zero-width space",
        '\u{200c}' | '\u{200d}' | '\u{2060}' => "zero-width joiner or non-joiner",
        '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => "mark of writing direction",
        '\u{2028}' | '\u{2029}' => "line or paragraph separator",
        '\u{feff}' => "byte order mark",
        _ => return None,
    })
}

/// The text with everything that a terminal would act on escaped.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe
}

/// A user's text for a message: in backticks, and cut if it is long.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(QUOTED_CHARS) {
        Some((end, _)) => format!("`{}...`", printable(&text[..end])),
        None => format!("`{}`", printable(text)),
    }
}

/// The candidate that `word` most likely stands for, if any is close.
pub(crate) fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if word.is_empty() || word.len() > 64 {
        return None;
    }
    let word = word.to_lowercase();
    let scored = candidates.into_iter().filter(|candidate| !candidate.is_empty()).filter_map(|candidate| {
        let lower = candidate.to_lowercase();
        let distance = strsim::osa_distance(&word, &lower);
        let contained = word.len().min(lower.len()) >= 3 && (lower.contains(&word) || word.contains(&lower));
        (distance <= word.len().max(lower.len()).div_ceil(3) || contained).then_some((distance, candidate))
    });
    scored.min().map(|(_, candidate)| candidate)
}

/// The end of a message about a misspelt word.
pub(crate) fn did_you_mean(spelling: Option<impl fmt::Display>) -> String {
    spelling.map(|spelling| format!("; did you mean `{spelling}`?")).unwrap_or_default()
}
