//! On a node that cannot use static pods, two containers of one ordinary pod stand in for them.

use std::{
    collections::BTreeMap,
    fmt, io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{files, layout::PodId};

/// Holds the image that a slot's container was started from, which a process cannot find out for itself.
pub const IMAGE_VARIABLE: &str = "KPROXY_SLOT_IMAGE";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slot {
    A,
    B,
}

impl Slot {
    pub const BOTH: [Self; 2] = [Self::A, Self::B];

    /// Its container's.
    pub fn name(self) -> &'static str {
        match self {
            Self::A => "a",
            Self::B => "b",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::BOTH.into_iter().find(|slot| slot.name() == name)
    }

    pub fn file(self, state: &Path) -> PathBuf {
        state.join(format!("slot-{self}.json"))
    }

    pub fn read(self, state: &Path) -> io::Result<Content> {
        Ok(match files::read_if_present(&self.file(state))? {
            Some(bytes) if bytes.is_empty() => Content::Empty,
            bytes => bytes.and_then(|it| serde_json::from_slice(&it).ok()).map_or(Content::Lost, Content::Assigned),
        })
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// Of a slot's file.
#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Assigned(Assignment),
    /// A file can be emptied on a full disk too.
    Empty,
    /// Missing or damaged, which stops nothing.
    Lost,
}

impl Content {
    pub fn assignment(self) -> Option<Assignment> {
        if let Self::Assigned(assignment) = self { Some(assignment) } else { None }
    }
}

/// The pod that a slot stands in for. Old slots read new agents' files, so fields are only ever added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub pod: PodId,
    pub image: String,
    /// The pod's own gate, and what that runs.
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// What the rest was made from.
    pub manifest: String,
}
