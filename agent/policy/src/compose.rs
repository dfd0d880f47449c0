//! Finds conflicts among claims of one rank, and lays ranks over each other.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    claim::{Claim, Form, Path, Source, Step},
    diagnostic::{Diagnostic, quoted},
    json,
};

/// An effective value, where it came from, and what it beat, strongest first.
#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub path: String,
    pub value: Value,
    pub source: Source,
    pub beaten: Vec<(Value, Source)>,
}

/// An error, and the claims that it is about.
pub(crate) struct Fault<'a> {
    pub error: Diagnostic,
    pub claims: Vec<&'a Claim>,
}

/// Sorts claims of one rank by path, with removals first, and returns those that contradict each other.
pub(crate) fn conflicts<'a>(claims: &mut [&'a Claim]) -> Vec<Fault<'a>> {
    claims.sort_by_key(|claim| (&claim.path, claim.form != Form::Replace, !claim.value.is_null()));
    let stated: Vec<_> = claims.iter().copied().filter(|claim| claim.form != Form::Replace).collect();
    let (mut faults, mut rest) = (Vec::new(), stated.as_slice());
    while let [first, ..] = rest {
        let meets = |claim: &&&Claim| {
            claim.path == first.path || (first.value.is_null() && claim.path.starts_with(&first.path))
        };
        let (rivals, after) = rest.split_at(rest.iter().take_while(meets).count());
        // All are at fault, also those that agree with the first: which one is first means nothing.
        let mut blamed = rivals;
        for claim in rivals[1..].iter().filter(|claim| !claim.agrees_with(&first.value)) {
            faults.push(Fault { error: conflict(first, claim), claims: std::mem::take(&mut blamed).to_vec() });
        }
        rest = after;
    }
    faults
}

fn conflict(first: &Claim, second: &Claim) -> Diagnostic {
    // Environment variables may hold passwords, and errors go to logs and Events.
    let secret = second.path.0.contains(&Step::Field("env".into()));
    let shown = |claim: &Claim, hidden: &str| match &claim.value {
        Value::Null => "removed".to_owned(),
        _ if secret => hidden.to_owned(),
        value => quoted(&json::plain(value)),
    };
    let there = first.source.place().map_or_else(|| first.source.to_string(), |place| place.to_string());
    let (here, other) = (shown(second, "one value"), shown(first, "another"));
    second
        .error(format!("conflict: `{}` is {here} here but {other} at {there}", second.path))
        .at(first.source.place())
        .with_hint("remove one, make them equal, or put the one that should win in a document of higher `priority`")
}

/// The claim that won a setting, and those that it beat.
struct Winner<'a> {
    claim: &'a Claim,
    beaten: Vec<&'a Claim>,
}

/// Every effective value.
#[derive(Default)]
pub(crate) struct Composed<'a>(BTreeMap<&'a Path, Winner<'a>>);

impl<'a> Composed<'a> {
    /// Lays a stronger rank on top. Its claims come in the order that [`conflicts`] leaves.
    pub fn lay(&mut self, rank: &[&'a Claim]) {
        for same in rank.chunk_by(|a, b| a.path == b.path && a.value.is_null() == b.value.is_null()) {
            // Of several spellings of one value, the same is taken whatever the keys are called.
            let is_plain = same.iter().all(|claim| claim.value == same[0].value);
            let chosen = if is_plain { same.first() } else { same.iter().min_by_key(|claim| claim.value.to_string()) };
            chosen.into_iter().for_each(|claim| self.set(claim));
        }
    }

    pub fn set(&mut self, claim: &'a Claim) {
        let replaced: Vec<_> = self.within(&claim.path).map(|old| &old.path).collect();
        let mut beaten = Vec::new();
        for old in replaced.into_iter().filter_map(|path| self.0.remove(path)) {
            if beaten.is_empty() {
                beaten = old.beaten
            } else {
                beaten.extend(old.beaten)
            }
            beaten.extend(Some(old.claim).filter(|old| !claim.agrees_with(&old.value)));
        }
        self.0.insert(&claim.path, Winner { claim, beaten });
    }

    fn within<'s>(&'s self, path: &'s Path) -> impl Iterator<Item = &'a Claim> {
        let from = self.0.range::<Path, _>(path..).map(|(_, winner)| winner.claim);
        from.take_while(move |claim| claim.path.starts_with(path))
    }

    pub fn claims(&self) -> impl Iterator<Item = &'a Claim> {
        self.0.values().map(|winner| winner.claim).filter(|claim| !claim.value.is_null())
    }

    pub fn removals(&self) -> impl Iterator<Item = &'a Claim> {
        self.0.values().map(|winner| winner.claim).filter(|claim| claim.value.is_null())
    }

    pub fn get(&self, path: &Path) -> Option<&'a Claim> {
        self.0.get(path).map(|winner| winner.claim).filter(|claim| !claim.value.is_null())
    }

    pub fn value(&self, dotted: &'static str) -> &'a Value {
        self.get(&Path::of(dotted)).map_or(&Value::Null, |claim| &claim.value)
    }

    /// Whether anything is set at or under `path`.
    pub fn has(&self, path: &Path) -> bool {
        self.within(path).any(|claim| !claim.value.is_null())
    }

    /// Everything under `dotted`, as one object. The items of merged lists are in the order of their keys.
    pub fn tree(&self, dotted: &'static str) -> Value {
        let (prefix, mut tree) = (Path::of(dotted), json!({}));
        for claim in self.within(&prefix).filter(|claim| !claim.value.is_null()) {
            *claim.path.0[prefix.0.len()..].iter().fold(&mut tree, descend) = claim.value.clone();
        }
        tree
    }

    /// The settings, under the names that `kproxyctl config` shows.
    pub fn settings(&self) -> Vec<Setting> {
        let shown = self.0.values().filter(|winner| winner.claim.path.under("rollout").is_none());
        shown
            .map(|Winner { claim, beaten }| Setting {
                path: short_name(&claim.path),
                value: claim.value.clone(),
                source: claim.source.clone(),
                beaten: beaten.iter().rev().map(|old| (old.value.clone(), old.source.clone())).collect(),
            })
            .collect()
    }
}

/// Paths come sorted, so an item that exists already is the last of its list.
fn descend<'v>(parent: &'v mut Value, step: &Step) -> &'v mut Value {
    match step {
        Step::Field(name) => json::field_mut(parent, name),
        Step::Item(key, value) => {
            let list = json::list_mut(parent);
            if list.last().is_none_or(|last| last[key] != *value) {
                list.push(json!({ *key: value }));
            }
            let last = list.len() - 1;
            &mut list[last]
        }
    }
}

fn short_name(path: &Path) -> String {
    let full = path.to_string();
    let renames = [("kubeProxy.podPatch", "pod"), ("kubeProxy.extraArgs", "args"), ("kubeProxy.", "")];
    renames.iter().find_map(|(long, short)| Some(format!("{short}{}", full.strip_prefix(long)?))).unwrap_or(full)
}
