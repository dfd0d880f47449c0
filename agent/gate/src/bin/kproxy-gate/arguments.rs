//! The command line.

use std::ffi::OsString;

use kproxy_gate::{Layout, PodId, slot::Slot};

pub const USAGE: &str = "usage: kproxy-gate [--state-dir DIR] [--run-dir DIR] (--pod ID -- COMMAND... | --slot a|b)";

pub enum Invocation {
    Gate(Arguments),
    Slot(Slot, Layout),
}

pub struct Arguments {
    pub pod: PodId,
    pub layout: Layout,
    pub command: Vec<OsString>,
    /// Only the gate itself passes one.
    pub task: Option<String>,
}

impl Invocation {
    pub fn parse(mut words: impl Iterator<Item = OsString>) -> Option<Self> {
        let (mut pod, mut layout, mut task) = (None, Layout::default(), None);
        loop {
            match words.next()?.to_str()? {
                "--pod" => pod = Some(words.next()?.into_string().ok()?.try_into().ok()?),
                "--slot" => return Some(Self::Slot(Slot::named(words.next()?.to_str()?)?, layout)),
                "--state-dir" => layout.state = words.next()?.into(),
                "--run-dir" => layout.run = words.next()?.into(),
                "--task" => task = Some(words.next()?.into_string().ok()?),
                "--" => break,
                _ => return None,
            }
        }
        let command = Vec::from_iter(words);
        (!command.is_empty()).then_some(Self::Gate(Arguments { pod: pod?, layout, command, task }))
    }
}
