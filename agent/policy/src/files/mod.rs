//! The FILE arguments of `validate`, `plan` and `apply`: bare override documents, manifests, or both.

mod near_miss;
mod objects;

use std::collections::{BTreeMap, HashMap};

pub use objects::{agent_flags, default_node, host_facts};
use serde_json::Value;

use crate::{
    checks::is_neighbour,
    diagnostic::{Diagnostic, Excerpt, Lines, Place, did_you_mean, nearest, quoted},
    image::AgentFlags,
    invisible, json,
    names::{AGENT_DAEMON_SET, NAMESPACE, OVERRIDES},
    overrides::{Overrides, binary_data, not_text},
    pod_images::PodImages,
    provider::matters,
    yaml::{self, Node, Position},
};

/// The most that one file may hold. Read one byte more, and [`Files::read`] refuses it.
pub const MAX_FILE_BYTES: usize = 256 << 20;
const CONFIG_MAP_FIELDS: [&str; 6] = ["apiVersion", "kind", "metadata", "data", "binaryData", "immutable"];

/// What some files hold. Objects that do not matter are skipped, and of two with one name the later counts.
#[derive(Debug, Default)]
pub struct Files {
    /// Override keys: one for each bare file, and those of the overrides ConfigMap.
    pub keys: BTreeMap<String, String>,
    /// Whether the overrides ConfigMap itself was among the objects.
    pub has_config_map: bool,
    /// Those for which [`matters`] or [`is_neighbour`] holds.
    pub daemon_sets: Vec<Value>,
    pub config_maps: Vec<Value>,
    pub nodes: Vec<Value>,
    pub pods: Vec<Value>,
    /// From the agent's own DaemonSet, if it was there.
    pub flags: Option<AgentFlags>,
    /// Likewise.
    pub own_images: Option<PodImages>,
    /// What is wrong with the files as files. `Overrides::parse(&files.keys)` finds the rest.
    pub diagnostics: Vec<Diagnostic>,
    /// The files that errors may point into, by path.
    texts: BTreeMap<String, Lines>,
    origins: BTreeMap<String, Origin>,
    /// Where each object is in its list, by kind and name.
    positions: HashMap<(String, String), usize>,
}

/// Where a key's text is.
#[derive(Debug)]
struct Origin {
    path: String,
    /// For a key of the ConfigMap, the line of its name, or 0 if that is not known.
    key_line: Option<u32>,
}

impl Files {
    /// Adds one file. `path` is as the user gave it, `-` for standard input. A bare file's key is its base
    /// name (`stdin` for `-`), with a number added if another file has taken that.
    pub fn read(&mut self, path: &str, bytes: &[u8]) {
        let path = if path == "-" { "stdin" } else { path };
        let refused = |message: String| Diagnostic::new(message).about(path);
        match std::str::from_utf8(bytes) {
            _ if bytes.len() > MAX_FILE_BYTES => {
                self.diagnostics.push(refused(format!("too large: the limit is {} MiB", MAX_FILE_BYTES >> 20)));
            }
            Err(error) => self.diagnostics.push(refused(format!("not text: {error}")).with_hint("save it as UTF-8")),
            Ok(text) => self.read_text(path, text.trim_start_matches('\u{feff}')),
        }
    }

    fn read_text(&mut self, path: &str, text: &str) {
        // kubectl's JSON can be huge, and several outputs in a row are no YAML.
        let values: Result<Vec<Value>, _> = serde_json::Deserializer::from_str(text).into_iter().collect();
        if let Some(values) = values.ok().filter(|values| !values.is_empty() && values.iter().all(is_object)) {
            return values.into_iter().for_each(|object| self.add(path, object, None));
        }
        // The key's text is the file's with its objects blanked out, so that lines keep their numbers.
        let (mut bare, mut copied) = (String::new(), 0);
        let (mut has_objects, mut has_documents) = (false, false);
        // A bare file is parsed again as a key, so it is spared this pass where it can be.
        let may_hold_objects = text.contains("kind") || text.lines().any(names_a_kind);
        for document in if may_hold_objects { yaml::parse(path, text) } else { Vec::new() } {
            let source = &text[document.range.clone()];
            let invisible = || match invisible::is_in(source) {
                true => invisible::errors(path, source, text[..document.range.start].matches('\n').count() as u32 + 1),
                false => Vec::new(),
            };
            match document.root {
                Ok(root) if root.is_null() => continue,
                Ok(root) if is_object(&heading(&root)) => match has_invisible_heading(&root) {
                    true => self.diagnostics.extend(invisible()),
                    false => self.add(path, root.to_value(), Some(&root)),
                },
                Err(error) if source.lines().any(names_a_kind) => {
                    self.diagnostics.extend(invisible().into_iter().chain([error]))
                }
                _ => {
                    has_documents = true;
                    continue;
                }
            }
            has_objects = true;
            bare += &text[copied..document.range.start];
            bare.extend(source.matches('\n'));
            copied = document.range.end;
        }
        if has_documents || !has_objects {
            self.add_bare(path, bare + &text[copied..]);
        }
        self.texts.insert(path.to_owned(), Lines::new(text));
    }

    fn add_bare(&mut self, path: &str, text: String) {
        let base_name = path.rsplit('/').next().unwrap_or(path);
        let allowed = |c: char| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c } else { '-' };
        let name: String = base_name.trim_start_matches('.').chars().take(240).map(allowed).collect();
        let (mut key, mut number) = (name.clone(), 1);
        while key.is_empty() || self.keys.get(&key).is_some_and(|taken| *taken != text) {
            number += 1;
            key = format!("{name}-{number}");
        }
        self.origins.insert(key.clone(), Origin { path: path.to_owned(), key_line: None });
        self.keys.insert(key, text);
    }

    fn add(&mut self, path: &str, mut object: Value, node: Option<&Node>) {
        let kind = json::text(&object["kind"]).to_owned();
        if let (Some(item_kind), Some(Value::Array(items))) = (kind.strip_suffix("List"), object.get_mut("items")) {
            let nodes = node.and_then(|list| list.get("items")).map_or(&[][..], Node::items);
            for (index, mut item) in std::mem::take(items).into_iter().enumerate().filter(|(_, item)| item.is_object())
            {
                // The API server leaves the kind out of a typed list's items.
                if item["kind"].is_null() {
                    item["kind"] = item_kind.into();
                }
                // What a listing of the cluster holds beside the overrides, the cluster ignores too.
                match item["metadata"]["uid"].is_string() {
                    true => self.keep(path, item, nodes.get(index)),
                    false => self.add(path, item, nodes.get(index)),
                }
            }
            return;
        }
        match near_miss::in_object(&object) {
            Some((field, error)) => self.refuse(path, node.and_then(|node| Some(node.get(field)?.at)), error),
            None => self.keep(path, object, node),
        }
    }

    fn keep(&mut self, path: &str, object: Value, node: Option<&Node>) {
        let kind = json::text(&object["kind"]).to_owned();
        let ours = |name| {
            json::name(&object) == name
                && object["metadata"]["namespace"].as_str().is_none_or(|given| given == NAMESPACE)
        };
        // Other groups have kinds of the same names.
        let group = json::text(&object["apiVersion"]).split_once('/').map_or("", |(group, _)| group);
        let list = match (group, kind.as_str()) {
            ("", "ConfigMap") if ours(OVERRIDES) => return self.add_overrides(path, &object, node),
            ("" | "apps", "DaemonSet") if ours(AGENT_DAEMON_SET) => {
                self.own_images = Some(PodImages::of(&object));
                return match agent_flags(&object) {
                    Ok(flags) => self.flags = Some(flags),
                    Err(error) => self.refuse(path, node.map(|node| node.at), error),
                };
            }
            ("", "Node") if json::name(&object).is_empty() => {
                let error = Diagnostic::new("a Node needs `metadata.name`")
                    .with_hint("an `unmanaged` entry goes under `overrides:`");
                return self.refuse(path, node.map(|node| node.at), error);
            }
            ("" | "apps", "DaemonSet") if matters(&object) || is_neighbour(&object) => &mut self.daemon_sets,
            ("", "ConfigMap") => &mut self.config_maps,
            ("", "Node") => &mut self.nodes,
            ("", "Pod") => &mut self.pods,
            _ => return,
        };
        match *self.positions.entry((kind, json::full_name(&object))).or_insert(list.len()) {
            position if position < list.len() => list[position] = object,
            _ => list.push(object),
        }
    }

    fn refuse(&mut self, path: &str, at: Option<Position>, error: Diagnostic) {
        self.diagnostics.push(match at {
            Some(at) => error.at(at.within(path)),
            None => error.about(path),
        });
    }

    fn add_overrides(&mut self, path: &str, object: &Value, node: Option<&Node>) {
        self.has_config_map = true;
        let top = |name: &str| Some(node?.pairs().iter().find(|pair| pair.name == name)?.at);
        for (name, _) in json::fields(object).filter(|(name, _)| !CONFIG_MAP_FIELDS.contains(&name.as_str())) {
            let spelling = did_you_mean(nearest(name, CONFIG_MAP_FIELDS));
            self.refuse(
                path,
                top(name),
                Diagnostic::new(format!("a ConfigMap has no field {}{spelling}", quoted(name))),
            );
        }
        for (key, _) in json::fields(&object["binaryData"]) {
            self.refuse(path, top("binaryData"), binary_data().about(quoted(key)));
        }
        if !object["data"].is_object() && !object["data"].is_null() {
            self.refuse(path, top("data"), Diagnostic::new("`data` must map keys to text"));
        }
        let mut positions = HashMap::new();
        for pair in node.into_iter().flat_map(|node| node.all("data")).flat_map(Node::pairs) {
            if positions.insert(&pair.name, pair.at).is_some() {
                self.refuse(path, Some(pair.at), Diagnostic::new(format!("duplicate key {}", quoted(&pair.name))));
            }
        }
        for (key, value) in json::fields(&object["data"]).filter(|(_, value)| !value.is_null()) {
            let at = positions.get(key).copied();
            let Some(text) = value.as_str() else {
                self.refuse(path, at, not_text().about(quoted(key)));
                continue;
            };
            let origin = Origin { path: path.to_owned(), key_line: Some(at.map_or(0, |at| at.line)) };
            match (self.keys.insert(key.clone(), text.to_owned()), self.origins.insert(key.clone(), origin)) {
                // Each bare file is a key of its own, whatever it is called.
                (Some(old), Some(Origin { path, key_line: None })) => self.add_bare(&path, old),
                (Some(old), Some(other)) if old != text => {
                    let message = format!("the key {} is also in {}, with other text", quoted(key), other.path);
                    self.refuse(path, at, Diagnostic::new(message).with_hint("give the ConfigMap once"));
                }
                _ => {}
            }
        }
    }

    /// Like [`Overrides::render`], but shows the file and its line for keys that came from a file.
    pub fn render(&self, diagnostic: &Diagnostic, overrides: &Overrides, colour: bool) -> String {
        let in_file = |place: &Place| self.texts.get(&place.key)?.excerpt(&place.key, place.line, place.column);
        match self.diagnostics.contains(diagnostic) {
            true => diagnostic.render_with(in_file, colour),
            false => diagnostic.render_with(|place| self.excerpt(place, overrides), colour),
        }
    }

    fn excerpt<'a>(&'a self, place: &Place, overrides: &'a Overrides) -> Option<Excerpt<'a>> {
        let in_key = overrides.excerpt(place)?;
        let Some(Origin { path, key_line }) = self.origins.get(&place.key) else { return Some(in_key) };
        let Some(key_line) = key_line else { return Some(Excerpt { path: path.clone(), ..in_key }) };
        // In a `|` block the key's lines are the file's, indented. In any other style only the key has such a line.
        let in_file = self.texts.get(path).and_then(|text| text.excerpt(path, key_line + place.line, place.column));
        let in_block = in_file.and_then(|line| {
            let indent = line.text.strip_suffix(in_key.text).filter(|indent| indent.trim().is_empty())?;
            Some(Excerpt { column: line.column + indent.len(), path: format!("key {} in {path}", place.key), ..line })
        });
        in_block.or_else(|| Some(Excerpt { path: format!("{path}, in key {}", place.key), ..in_key }))
    }
}

/// The fields that tell an object from an override document.
fn heading(root: &Node) -> Value {
    ["apiVersion", "kind"].into_iter().map(|name| (name, root.get(name).and_then(Node::text))).collect()
}

fn is_object(document: &Value) -> bool {
    let is_ours = |version: &str| version.starts_with("kproxy") || version.starts_with("kubeproxy.");
    document["kind"].as_str().is_some_and(|kind| kind != "KubeProxyConfiguration")
        && document["apiVersion"].as_str().is_some_and(|version| !is_ours(version))
}

/// Whether an invisible character is in what says which object this is.
fn has_invisible_heading(root: &Node) -> bool {
    let mut pairs = root.pairs().iter().chain(root.all("metadata").flat_map(Node::pairs));
    pairs.any(|pair| invisible::is_in(&pair.name) || pair.value.text().is_some_and(invisible::is_in))
}

/// Whether a line of a document that cannot be parsed shows it to be a manifest.
fn names_a_kind(line: &str) -> bool {
    line.starts_with("kind:") || line.trim_start().starts_with("\"metadata\":")
}
