//! The overrides ConfigMap: its keys, their documents, and what is wrong with them whatever the node.

mod document;
mod entry;
mod index;
mod rollout;
mod suggest;
mod validator;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub(crate) use document::Document;
pub(crate) use index::Index;
pub use rollout::{Halt, Rollout};
use serde::Serialize;
use serde_json::Value;

use crate::{
    compose::{Composed, conflicts},
    diagnostic::{Diagnostic, Excerpt, Lines, Place},
    json, pod,
    revision::short_hash,
    setting::{IMAGE, Path, REGISTRY, Setting},
    version::Version,
    yaml::Position,
};

/// Kubernetes' limit on the values of a ConfigMap.
pub const MAX_OVERRIDES_BYTES: usize = 1 << 20;

/// The parsed keys of the overrides ConfigMap. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Overrides(Arc<Parsed>);

#[derive(Debug)]
struct Parsed {
    texts: BTreeMap<String, Lines>,
    documents: Vec<Document>,
    diagnostics: Vec<Diagnostic>,
    digest: String,
}

/// An `overrides` entry.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct UnmanagedEntry {
    pub key: String,
    /// `None` for the agent's DaemonSet: every node that the document selects.
    pub node: Option<String>,
    pub unmanaged: bool,
    /// The document's `nodeSelector`, in kubectl's `-l` syntax.
    pub selector: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ImageOverride {
    pub key: String,
    /// `images.kubeProxy`, also for the patch's `image`, or `images.registry`.
    pub setting: String,
    pub value: String,
    pub selector: Option<String>,
    pub priority: i64,
}

impl Default for Overrides {
    fn default() -> Self {
        Self::parse(&BTreeMap::new())
    }
}

impl Overrides {
    pub fn parse(keys: &BTreeMap<String, String>) -> Self {
        Self::new(keys.iter().map(|(key, text)| (key.as_str(), Ok(text.as_str()))).collect())
    }

    /// A key under `binaryData`, or one that holds no text, counts as unreadable.
    pub fn from_config_map(object: &Value) -> Self {
        let data = json::fields(&object["data"]).map(|(key, value)| match value {
            Value::String(_) | Value::Null => (key.as_str(), Ok(json::text(value))),
            _ => (key.as_str(), Err(not_text())),
        });
        let binary = json::fields(&object["binaryData"]).map(|(key, _)| (key.as_str(), Err(binary_data())));
        Self::new(data.chain(binary).collect())
    }

    fn new(mut keys: BTreeMap<&str, Result<&str, Diagnostic>>) -> Self {
        let digest = short_hash(keys.iter().flat_map(|(key, text)| [*key, text.as_ref().map_or("\0", |text| text)]));
        refuse_oversize(&mut keys);
        let (mut documents, mut texts) = (Vec::new(), BTreeMap::new());
        for (key, text) in keys {
            match text {
                Ok(text) => {
                    documents.extend(Document::read_all(key, text));
                    texts.insert(key.to_owned(), Lines::new(text));
                }
                Err(error) => documents.push(Document::unreadable(key, error.at(Position::START.within(key)))),
            }
        }
        refuse_dangling_references(&mut documents);
        let mut diagnostics = certain_conflicts(&documents);
        diagnostics.extend(documents.iter().flat_map(|document| document.errors.iter().cloned()));
        diagnostics.sort();
        diagnostics.dedup();
        Self(Arc::new(Parsed { texts, documents, diagnostics, digest }))
    }

    /// Everything that is wrong whatever the node, in the order of keys and lines. That includes conflicts
    /// between documents with the same selector, which no node can tell apart.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.0.diagnostics
    }

    /// Those, and what is too new for any kube-proxy under this API server, since none may be newer than that.
    pub fn diagnostics_for(&self, server_version: Option<&str>) -> Vec<Diagnostic> {
        let minor = Version::minor_of(server_version);
        let too_new = self.documents().iter().flat_map(|document| document.too_new(minor));
        let mut diagnostics: Vec<_> = self.0.diagnostics.iter().chain(too_new).cloned().collect();
        diagnostics.sort();
        diagnostics.dedup();
        diagnostics
    }

    /// A short hash of the keys and their text.
    pub fn digest(&self) -> &str {
        &self.0.digest
    }

    pub fn rollout(&self) -> Rollout {
        rollout(self.documents(), Some(u32::MAX))
    }

    /// Without the documents that are too new for this API server.
    pub(crate) fn rollout_for(&self, server_version: Option<&str>) -> Rollout {
        rollout(self.documents(), Version::minor_of(server_version))
    }

    /// Every readable `overrides` entry.
    pub fn entries(&self) -> Vec<UnmanagedEntry> {
        let mut entries = Vec::new();
        for document in self.documents() {
            entries.extend(document.entries.iter().map(|target| UnmanagedEntry {
                key: document.key.clone(),
                node: target.node.clone(),
                unmanaged: target.unmanaged,
                selector: document.selector_text(),
            }));
        }
        entries
    }

    /// Every readable setting of the image or the registry.
    pub fn images(&self) -> Vec<ImageOverride> {
        let mut images = Vec::new();
        for document in self.documents() {
            let settings =
                document.settings.iter().filter(|setting| setting.path.is(IMAGE) || setting.path.is(REGISTRY));
            images.extend(settings.map(|setting| ImageOverride {
                key: document.key.clone(),
                setting: setting.path.to_string(),
                value: json::plain(&setting.value),
                selector: document.selector_text(),
                priority: document.priority,
            }));
        }
        images
    }

    /// An error in rustc's style, with the lines shown.
    pub fn render(&self, diagnostic: &Diagnostic, colour: bool) -> String {
        diagnostic.render_with(|place| self.excerpt(place), colour)
    }

    pub(crate) fn documents(&self) -> &[Document] {
        &self.0.documents
    }

    pub(crate) fn excerpt(&self, place: &Place) -> Option<Excerpt<'_>> {
        self.0.texts.get(&place.key)?.excerpt(&place.key, place.line, place.column)
    }
}

pub(crate) fn not_text() -> Diagnostic {
    Diagnostic::new("a key of the ConfigMap must hold text")
        .with_hint("write `KEY: |`, and the document indented below")
}

pub(crate) fn binary_data() -> Diagnostic {
    Diagnostic::new("the key is under `binaryData`, which is not read").with_hint("save it as UTF-8, under `data`")
}

/// Refuses the largest keys, unread, until the rest would fit in a ConfigMap.
fn refuse_oversize(keys: &mut BTreeMap<&str, Result<&str, Diagnostic>>) {
    let size = |text: &Result<&str, Diagnostic>| text.as_ref().map_or(0, |text| text.len());
    let total: usize = keys.values().map(size).sum();
    let mut texts: Vec<_> = keys.values_mut().collect();
    texts.sort_by_key(|text| size(text));
    let mut left = total;
    while left > MAX_OVERRIDES_BYTES
        && let Some(largest) = texts.pop()
    {
        left -= size(largest);
        *largest =
            Err(Diagnostic::new(format!("too large: the overrides take {total} bytes, and a ConfigMap holds 1 MiB"))
                .with_hint("select nodes by a shared label instead of one by one"));
    }
}

/// Breaks the documents whose mounts or volumes lack a part that no document at all supplies.
fn refuse_dangling_references(documents: &mut [Document]) {
    let defaults = pod::default_settings();
    let settings = documents.iter().flat_map(|document| &document.settings).chain(&defaults);
    let paths: BTreeSet<_> = settings
        .filter(|setting| pod::is_storage(setting) && !setting.value.is_null())
        .map(|setting| setting.path.clone())
        .collect();
    let has = |path: &Path| paths.contains(path);
    for document in documents.iter_mut().filter(|document| !document.is_broken()) {
        document.errors.extend(document.settings.iter().filter_map(|setting| pod::dangling_reference(setting, has)));
    }
}

fn certain_conflicts(documents: &[Document]) -> Vec<Diagnostic> {
    let mut by_selector = BTreeMap::<_, Vec<&Document>>::new();
    for document in documents.iter().filter(|document| !document.is_broken()) {
        by_selector.entry((document.priority, &document.selector)).or_default().push(document);
    }
    // Each document has been checked against itself.
    let groups = by_selector.into_values().filter(|group| group.len() > 1);
    let settings = groups.map(|group| group.into_iter().flat_map(|document| &document.settings).collect::<Vec<_>>());
    settings.flat_map(|mut settings| conflicts(&mut settings)).map(|violation| violation.error).collect()
}

/// A pause holds even in a broken document: lifting it would be a change.
fn rollout(documents: &[Document], minor: Option<u32>) -> Rollout {
    let for_all = || documents.iter().filter(|document| document.is_for_all());
    let mut ranks = BTreeMap::<_, Vec<&Setting>>::new();
    for document in for_all().filter(|document| !document.is_broken() && document.too_new(minor).next().is_none()) {
        let settings = document.settings.iter().filter(|setting| setting.path.under("rollout").is_some());
        ranks.entry(document.priority).or_default().extend(settings);
    }
    let mut composed = Composed::default();
    for mut rank in ranks.into_values() {
        if conflicts(&mut rank).is_empty() {
            composed.lay(&rank);
        }
    }
    Rollout::new(&composed, for_all().any(|document| document.paused))
}
