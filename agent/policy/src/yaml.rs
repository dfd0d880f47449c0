//! YAML (and so JSON) as a tree that keeps positions, with bounds on nesting and on what aliases add.

use std::{collections::HashMap, collections::HashSet, ops::Range, rc::Rc};

use serde_json::{Number, Value};
use serde_saphyr::granit_parser::{Event, Options, Parser, ScalarStyle, Span, StrInput, Tag};

use crate::diagnostic::{Diagnostic, Place, quoted};

const MAX_DEPTH: usize = 100;
/// What a node counts for against the alias budget, beside its text.
const NODE_WEIGHT: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Position {
    pub line: u32,
    pub column: u32,
}

impl Position {
    pub const START: Self = Self { line: 1, column: 1 };

    pub fn within(self, key: &str) -> Place {
        Place { key: key.to_owned(), line: self.line, column: self.column }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub at: Position,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    /// Nothing was written, not even `null`.
    Empty,
    Scalar(Value),
    List(Rc<[Node]>),
    /// Keeps every one of duplicate keys.
    Map(Rc<[Pair]>),
}

#[derive(Clone, Debug)]
pub(crate) struct Pair {
    pub name: String,
    pub at: Position,
    pub value: Node,
}

impl Node {
    pub fn pairs(&self) -> &[Pair] {
        if let Kind::Map(pairs) = &self.kind { pairs } else { &[] }
    }

    pub fn items(&self) -> &[Node] {
        if let Kind::List(items) = &self.kind { items } else { &[] }
    }

    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Node> {
        self.pairs().iter().filter(move |pair| pair.name == name).map(|pair| &pair.value)
    }

    /// The value of a field, unless it is null.
    pub fn get(&self, name: &str) -> Option<&Node> {
        self.all(name).last().filter(|node| !node.is_null())
    }

    pub fn scalar(&self) -> Option<&Value> {
        if let Kind::Scalar(value) = &self.kind { Some(value) } else { None }
    }

    pub fn text(&self) -> Option<&str> {
        self.scalar()?.as_str()
    }

    pub fn is_null(&self) -> bool {
        matches!(self.kind, Kind::Empty | Kind::Scalar(Value::Null))
    }

    /// As JSON, without the fields that are null.
    pub fn to_value(&self) -> Value {
        match &self.kind {
            Kind::Empty => Value::Null,
            Kind::Scalar(value) => value.clone(),
            Kind::List(items) => items.iter().map(Self::to_value).collect(),
            Kind::Map(pairs) => pairs
                .iter()
                .filter(|pair| !pair.value.is_null())
                .map(|pair| (pair.name.clone(), pair.value.to_value()))
                .collect(),
        }
    }
}

pub(crate) struct Document {
    /// Its part of the text, in bytes.
    pub range: Range<usize>,
    pub root: Result<Node, Diagnostic>,
    pub duplicates: Vec<Diagnostic>,
}

/// Reads every document of `text`, going on after one that cannot be read. `key` names the text in errors.
pub(crate) fn parse(key: &str, text: &str) -> Vec<Document> {
    let mut documents = Vec::new();
    let mut budget = (20 * text.len()).min(text.len() + (256 << 10));
    let mut offset = text.len() - text.trim_start_matches('\u{feff}').len();
    let mut lines_before = 0;
    loop {
        let mut options = Options::default();
        options.set_emit_comments(false);
        let events = Parser::new_from_str_with_options(&text[offset..], options);
        let mut reader =
            Reader { key, events, lines_before, budget, started: 0, anchors: HashMap::new(), duplicates: Vec::new() };
        let error = loop {
            match reader.document() {
                Ok(None) => return close_ranges(documents, text.len()),
                Ok(Some(root)) => {
                    let (start, duplicates) = (offset + reader.started, std::mem::take(&mut reader.duplicates));
                    documents.push(Document { range: start..start, root: Ok(root), duplicates });
                }
                Err(error) => break error,
            }
        };
        let start = offset + reader.started;
        documents.push(Document { range: start..start, root: Err(error), duplicates: Vec::new() });
        let Some(next) = next_marker(&text[start..]) else { return close_ranges(documents, text.len()) };
        lines_before += text[offset..start + next].matches('\n').count();
        (offset, budget) = (start + next, reader.budget);
    }
}

/// The first readable document, for text that someone else owns.
pub(crate) fn first_value(name: &str, text: &str) -> Result<Value, Diagnostic> {
    let mut roots = parse(name, text).into_iter().map(|document| document.root);
    let first = roots.find(|root| !root.as_ref().is_ok_and(Node::is_null));
    Ok(first.transpose()?.map(|root| root.to_value()).unwrap_or_default())
}

fn next_marker(text: &str) -> Option<usize> {
    let ends_there = |after: &str| after.chars().next().is_none_or(char::is_whitespace);
    text.match_indices("\n---").map(|(at, _)| at + 1).find(|at| ends_there(&text[at + 3..]))
}

fn close_ranges(mut documents: Vec<Document>, mut end: usize) -> Vec<Document> {
    for document in documents.iter_mut().rev() {
        document.range.end = end;
        end = document.range.start;
    }
    documents
}

/// A node, with what it would cost to walk it with its aliases spelt out.
#[derive(Clone)]
struct Weighed {
    node: Node,
    weight: usize,
    height: usize,
}

struct Reader<'a> {
    key: &'a str,
    events: Parser<'a, StrInput<'a>>,
    lines_before: usize,
    budget: usize,
    /// The byte at which the current document starts.
    started: usize,
    anchors: HashMap<usize, Weighed>,
    duplicates: Vec<Diagnostic>,
}

impl<'a> Reader<'a> {
    fn position(&self, line: usize, column: usize) -> Position {
        Position { line: (self.lines_before + line) as u32, column: column as u32 + 1 }
    }

    fn error(&self, at: Position, message: impl AsRef<str>) -> Diagnostic {
        Diagnostic::new(message).at(at.within(self.key))
    }

    fn next(&mut self) -> Result<(Event<'a>, Span), Diagnostic> {
        match self.events.next() {
            Some(Ok(event)) => Ok(event),
            Some(Err(error)) => {
                let at = self.position(error.marker().line(), error.marker().col());
                Err(self.error(at, format!("not valid YAML: {}", error.info())))
            }
            None => Err(self.error(Position::START, "not valid YAML: the text ends too early")),
        }
    }

    fn document(&mut self) -> Result<Option<Node>, Diagnostic> {
        let mut root = None;
        loop {
            match self.next()? {
                (Event::StreamEnd, _) => return Ok(None),
                (Event::DocumentEnd, _) => return Ok(root),
                (Event::StreamStart, _) => {}
                (Event::DocumentStart(..), span) => self.started = span.start.byte_offset().unwrap_or(self.started),
                event => root = Some(self.node(event, 0)?.node),
            }
        }
    }

    fn node(&mut self, (event, span): (Event<'a>, Span), depth: usize) -> Result<Weighed, Diagnostic> {
        let at = self.position(span.start.line(), span.start.col());
        self.check_depth(at, depth)?;
        if let Some(tag) = event.tag().filter(|tag| tag.is_custom()) {
            let error = self.error(at, format!("the YAML tag {} has no meaning here", quoted(&tag.original())));
            return Err(error.with_hint("put a value that starts with `!` in quotes"));
        }
        let anchor = event.anchor_id();
        let (mut weight, mut height) = (NODE_WEIGHT, 0);
        let mut count = |child: Weighed| {
            (weight, height) = (weight + child.weight, height.max(child.height + 1));
            child.node
        };
        let kind = match event {
            Event::Alias(id) => return self.alias(id, at, depth),
            Event::Scalar(text, style, _, tag) => {
                weight += text.len();
                if span.is_empty() && style == ScalarStyle::Plain {
                    Kind::Empty
                } else {
                    Kind::Scalar(scalar(&text, style, tag.as_deref()))
                }
            }
            Event::SequenceStart(..) => {
                let mut items = Vec::new();
                while let Some(item) = self.child(depth)? {
                    items.push(count(item));
                }
                Kind::List(items.into())
            }
            Event::MappingStart(..) => {
                let mut pairs = Vec::new();
                while let Some(key) = self.child(depth)? {
                    let (key, Some(value)) = (count(key), self.child(depth)?) else { break };
                    pairs.push(Pair { at: key.at, name: self.name(key)?, value: count(value) });
                }
                Kind::Map(self.merged(pairs)?.into())
            }
            _ => return Err(self.error(at, "not valid YAML: expected a value")),
        };
        let weighed = Weighed { node: Node { at, kind }, weight, height };
        self.anchors.extend(anchor.map(|id| (id, weighed.clone())));
        Ok(weighed)
    }

    fn child(&mut self, depth: usize) -> Result<Option<Weighed>, Diagnostic> {
        match self.next()? {
            (Event::SequenceEnd | Event::MappingEnd, _) => Ok(None),
            event => self.node(event, depth + 1).map(Some),
        }
    }

    fn check_depth(&self, at: Position, depth: usize) -> Result<(), Diagnostic> {
        if depth > MAX_DEPTH {
            Err(self.error(at, format!("nested more than {MAX_DEPTH} levels deep")))
        } else {
            Ok(())
        }
    }

    fn alias(&mut self, id: usize, at: Position, depth: usize) -> Result<Weighed, Diagnostic> {
        let target = self.anchors.get(&id).ok_or_else(|| self.error(at, "an alias refers to a value that holds it"))?;
        self.check_depth(at, depth + target.height)?;
        self.budget = self.budget.checked_sub(target.weight).ok_or_else(|| {
            self.error(at, "aliases expand to too much text").with_hint("write the values out, or use fewer aliases")
        })?;
        Ok(target.clone())
    }

    fn name(&self, key: Node) -> Result<String, Diagnostic> {
        match key.kind {
            Kind::Scalar(Value::String(name)) => Ok(name),
            Kind::Scalar(other) => Ok(other.to_string()),
            _ => Err(self
                .error(key.at, "a field's name must be text")
                .with_hint("put a value that starts with `{` or `[` in quotes")),
        }
    }

    /// Notes duplicate keys, and applies `<<`.
    fn merged(&mut self, mut pairs: Vec<Pair>) -> Result<Vec<Pair>, Diagnostic> {
        let mut sorted: Vec<_> = pairs.iter().collect();
        sorted.sort_by_key(|pair| &pair.name);
        for same in sorted.chunk_by(|a, b| a.name == b.name) {
            for again in &same[1..] {
                let message = format!("duplicate key {}, first given on line {}", quoted(&again.name), same[0].at.line);
                let error = self.error(again.at, message).at(same[0].at.within(self.key));
                self.duplicates.push(error.with_hint("keep one, or join the two"));
            }
        }
        let merges: Vec<_> = pairs.extract_if(.., |pair| pair.name == "<<").collect();
        if merges.is_empty() {
            return Ok(pairs);
        }
        let mut names: HashSet<_> = pairs.iter().map(|pair| pair.name.clone()).collect();
        for Pair { value, .. } in &merges {
            let sources = if let Kind::List(items) = &value.kind { items } else { std::slice::from_ref(value) };
            for source in sources {
                let Kind::Map(more) = &source.kind else { return Err(self.error(source.at, "`<<` takes mappings")) };
                pairs.extend(more.iter().filter(|pair| names.insert(pair.name.clone())).cloned());
            }
        }
        Ok(pairs)
    }
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Value {
    let is_text = tag.map_or(style != ScalarStyle::Plain, |tag| tag.is_yaml_core_schema_tag("str"));
    match text {
        _ if is_text => text.into(),
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        _ => number(text).map_or_else(|| text.into(), Value::Number),
    }
}

/// As Kubernetes and Go's flags read numbers: a leading zero means octal.
pub(crate) fn number(text: &str) -> Option<Number> {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    if !digits.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
        return None;
    }
    let (radix, digits) = match digits.as_bytes() {
        [b'0', b'x', b'0'..=b'f', ..] => (16, &digits[2..]),
        [b'0', b'o', b'0'..=b'7', ..] => (8, &digits[2..]),
        [b'0', b'0'..=b'7', ..] => (8, digits),
        _ => (10, digits),
    };
    match i64::from_str_radix(digits, radix) {
        Ok(whole) => Some(if text.starts_with('-') { -whole } else { whole }.into()),
        Err(_) => Number::from_f64(text.parse().ok()?),
    }
}
