//! The one form that every setting takes, whoever gave it and however it was spelt.

use std::{borrow::Cow, fmt};

use serde_json::Value;

use crate::{
    diagnostic::{Diagnostic, Place, printable},
    names::CONTAINER,
    schema::Schema,
};

/// Where a value came from.
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Override(Place),
    /// A flag of the agent.
    Flag(&'static str),
    Discovered {
        daemon_set: String,
        /// The value is from what `adopt` saved, or from what the node remembers.
        is_deleted: bool,
    },
    Default,
    /// The revision that a debug override is laid over.
    Revision(String),
}

impl Source {
    pub(crate) fn place(&self) -> Option<Place> {
        if let Self::Override(place) = self { Some(place.clone()) } else { None }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Override(place) => write!(formatter, "override {place}"),
            Self::Flag(flag) => write!(formatter, "flag {flag}"),
            Self::Discovered { daemon_set, is_deleted: false } => {
                write!(formatter, "discovered in DaemonSet {daemon_set}")
            }
            Self::Discovered { daemon_set, .. } => write!(formatter, "kept from the deleted DaemonSet {daemon_set}"),
            Self::Default => formatter.write_str("default"),
            Self::Revision(id) => write!(formatter, "revision {id}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Segment {
    Field(Cow<'static, str>),
    /// The item of a list whose merge key, such as `name`, has this value.
    Item(&'static str, String),
}

/// A setting's address, as in an override document.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Path(pub Vec<Segment>);

pub(crate) const IMAGE: &str = "images.kubeProxy";
pub(crate) const REGISTRY: &str = "images.registry";
pub(crate) const CONFIG: &str = "kubeProxy.config";
pub(crate) const MODE: &str = "kubeProxy.config.mode";
/// Flags that have no field in the configuration, by name.
pub(crate) const ARGS: &str = "kubeProxy.extraArgs";
/// kube-proxy's path in its image.
pub(crate) const PROGRAM: &str = "kubeProxy.program";
pub(crate) const POD: &str = "kubeProxy.podPatch";

impl Path {
    pub fn of(dotted: &'static str) -> Self {
        Self::default().join(dotted)
    }

    pub fn container() -> Self {
        Self::of(POD).join("spec.containers").item("name", CONTAINER)
    }

    pub fn volume(name: &str) -> Self {
        Self::of(POD).join("spec.volumes").item("name", name)
    }

    pub fn join(mut self, dotted: &'static str) -> Self {
        self.0.extend(dotted.split('.').map(|name| Segment::Field(name.into())));
        self
    }

    pub fn field(mut self, name: &str) -> Self {
        self.0.push(Segment::Field(name.to_owned().into()));
        self
    }

    pub fn item(mut self, key: &'static str, value: &str) -> Self {
        self.0.push(Segment::Item(key, value.to_owned()));
        self
    }

    pub fn starts_with(&self, prefix: &Self) -> bool {
        self.0.starts_with(&prefix.0)
    }

    /// The segments after `dotted`, if the path starts with it.
    pub fn under(&self, dotted: &str) -> Option<&[Segment]> {
        let (mut segments, mut rest) = (self.0.as_slice(), dotted);
        while !rest.is_empty() {
            let [Segment::Field(name), after @ ..] = segments else { return None };
            rest = rest.strip_prefix(name.as_ref())?;
            (segments, rest) = (after, if rest.is_empty() { rest } else { rest.strip_prefix('.')? });
        }
        Some(segments)
    }

    /// The name of the last field.
    pub fn leaf(&self) -> &str {
        if let Some(Segment::Field(name)) = self.0.last() { name } else { "" }
    }

    pub fn is(&self, dotted: &str) -> bool {
        self.under(dotted).is_some_and(<[Segment]>::is_empty)
    }
}

impl fmt::Display for Path {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, segment) in self.0.iter().enumerate() {
            match segment {
                Segment::Field(name) => write!(formatter, "{}{}", if index == 0 { "" } else { "." }, printable(name))?,
                Segment::Item(_, value) => write!(formatter, "[{}]", printable(value))?,
            }
        }
        Ok(())
    }
}

/// One source's word on one setting.
#[derive(Clone, Debug)]
pub(crate) struct Setting {
    pub path: Path,
    /// Null removes whatever lower ranks put at or under the path.
    pub value: Value,
    pub schema: &'static Schema,
    pub source: Source,
    pub syntax: Syntax,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Syntax {
    Field,
    /// Spelt as a flag of kube-proxy.
    Flag,
    /// `$patch: replace`: a removal that leaves room for settings of the same rank.
    Replace,
    /// Written, but in a way that says nothing.
    Unset,
}

impl Setting {
    pub fn new(path: Path, value: impl Into<Value>, source: Source) -> Self {
        Self { path, value: value.into(), schema: &Schema::Any, source, syntax: Syntax::Field }
    }

    /// Whether `value` means the same, as `60s` does for `1m`.
    pub fn agrees_with(&self, value: &Value) -> bool {
        self.value == *value || self.schema.canonical(&self.value) == self.schema.canonical(value)
    }

    pub fn error(&self, message: impl AsRef<str>) -> Diagnostic {
        Diagnostic::new(message).at(self.source.place())
    }
}
