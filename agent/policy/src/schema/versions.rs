//! What only some versions of kube-proxy take, and how that is told from a typo.

use serde_json::Value;

use super::{
    format::{Format, KEYWORDS},
    types::Schema,
};
use crate::{
    diagnostic::{Diagnostic, quoted},
    json,
};

/// The minor version whose fields are in the table. Any later one may have more.
const TABLE: u32 = 34;
/// From this one on, `nodePortAddresses` takes every keyword, and beside other items.
const KEYWORDS_SINCE: u32 = 37;
/// Fields that kube-proxy once had, and that old clusters keep.
pub(crate) const REMOVED_FIELDS: [&str; 3] = ["udpIdleTimeout", "resourceContainer", "conntrack.max"];
const NOT_FOR_LINUX: [&str; 2] = ["userspace", "kernelspace"];

/// A field or value that is an error for a kube-proxy older than 1.`since`.
#[derive(Clone, Debug)]
pub(crate) struct Newer {
    since: u32,
    /// kproxy does not know it, so only kube-proxy can tell whether it exists.
    pub is_unknown: bool,
    pub error: Diagnostic,
}

impl Newer {
    pub fn unknown(error: Diagnostic) -> Self {
        let remark = format!("with a kube-proxy newer than v1.{TABLE} (see --server-version), kube-proxy judges it");
        let hint = error.hint().map_or_else(|| remark.clone(), |hint| format!("{hint}; {remark}"));
        Self { since: TABLE + 1, is_unknown: true, error: error.with_hint(hint) }
    }

    /// With no version to go by, what kproxy knows passes and the rest does not.
    pub fn suits(&self, minor: Option<u32>) -> bool {
        minor.map_or(!self.is_unknown, |minor| minor >= self.since)
    }

    /// What in a value of the configuration needs a newer kube-proxy.
    pub fn in_value(schema: &Schema, value: &Value) -> Option<Self> {
        let Schema::List(item) = schema else {
            return is_novel(schema, value).then(|| schema.accept(value).err().map(Self::unknown))?;
        };
        let items = json::items(value);
        let is_keyword = |word: &&str| KEYWORDS.contains(word) && (*word != "primary" || items.len() > 1);
        items.iter().find_map(|value| Self::in_value(item, value)).or_else(|| {
            let keyword = quoted(items.iter().map(json::text).find(is_keyword)?);
            let error = Diagnostic::new(format!("this use of {keyword} needs kube-proxy v1.{KEYWORDS_SINCE} or later"))
                .with_hint("an older one takes `primary` alone, or CIDRs");
            Some(Self { since: KEYWORDS_SINCE, is_unknown: false, error })
        })
    }
}

/// Whether a value of the configuration is a word that is neither one of the known choices nor a slip for one.
pub(crate) fn is_novel(schema: &Schema, value: &Value) -> bool {
    let known = match schema {
        Schema::OneOf(words) => *words,
        Schema::Text(Format::NodePortRange) => &KEYWORDS,
        _ => return false,
    };
    let word = json::text(value);
    !known.contains(&word) && is_new_word(word, known.iter().chain(&NOT_FOR_LINUX).copied())
}

pub(crate) fn is_new_word<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> bool {
    let lower = word.to_lowercase();
    let is_slip_for = |known: &str| strsim::osa_distance(&lower, &known.to_lowercase()) <= (word.len() / 3).min(2);
    word.len() <= 64
        && word.starts_with(|c: char| c.is_ascii_alphabetic())
        && word.bytes().all(|c| c.is_ascii_alphanumeric())
        && !known.into_iter().any(is_slip_for)
}
