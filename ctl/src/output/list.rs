//! A document of one long list, put together from items that were written out one by one.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Serialize;

pub struct List {
    key: &'static str,
    is_json: bool,
}

impl List {
    pub fn json(key: &'static str) -> Self {
        Self { key, is_json: true }
    }

    pub fn yaml(key: &'static str) -> Self {
        Self { key, is_json: false }
    }

    /// The item's lines, as they stand in the document.
    pub fn item(&self, item: &impl Serialize) -> Result<String> {
        let (alone, (head, _, tail)) = (self.whole(&[item])?, self.frame());
        let lines = alone.strip_prefix(&head).and_then(|rest| rest.strip_suffix(tail));
        Ok(lines.context("cannot write the result")?.to_owned())
    }

    pub fn document(&self, items: &[String]) -> Result<String> {
        let (head, between, tail) = self.frame();
        if items.is_empty() { self.whole(items) } else { Ok(head + &items.join(between) + tail) }
    }

    fn whole(&self, items: &[impl Serialize]) -> Result<String> {
        let data = BTreeMap::from([(self.key, items)]);
        Ok(if self.is_json { serde_json::to_string_pretty(&data)? + "\n" } else { serde_saphyr::to_string(&data)? })
    }

    /// What comes before, between and after the items.
    fn frame(&self) -> (String, &str, &str) {
        match self.is_json {
            true => (format!("{{\n  \"{}\": [\n", self.key), ",\n", "\n  ]\n}\n"),
            false => (format!("{}:\n", self.key), "", ""),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_document_is_the_same_as_if_written_at_once() {
        let items = [json!({"a": [1, {"b": "two\nlines\n\n"}]}), json!({"a": []}), json!({"c": null})];
        for list in [List::json("nodes"), List::yaml("nodes")] {
            for items in (0..=items.len()).map(|length| &items[..length]) {
                let written: Vec<_> = items.iter().map(|item| list.item(item).unwrap()).collect();
                assert_eq!(list.document(&written).unwrap(), list.whole(items).unwrap());
            }
        }
    }
}
