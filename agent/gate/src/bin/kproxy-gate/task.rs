//! Work that the gate has a second run of its own program do. So it can be killed like kube-proxy, and the memory
//! that a node's rules take is given back.

use std::{
    io,
    path::{Path, PathBuf},
};

use kproxy_gate::{ModeChange, ProxyMode, Rehearsal, Sweep, Verdict, files};
use nix::{
    sys::{prctl, signal::Signal},
    unistd::alarm,
};
use serde::{Deserialize, Serialize};

use crate::{arguments::Arguments, listing, rehearsal, switch};

const INSPECTION_SECONDS: u32 = 60;

#[derive(Serialize, Deserialize)]
pub enum Task {
    Rehearse(Box<Rehearsal>),
    Save,
    Preload(ModeChange),
    Restore { cut_off: bool },
    Sweep(Sweep),
    Inspect(ProxyMode),
    List,
}

/// Where a rehearsal leaves its verdict, and a sweep its outcome.
pub fn outcome(scratch: &Path) -> PathBuf {
    scratch.join("outcome.json")
}

pub fn run(task: &str, arguments: &Arguments) -> io::Result<()> {
    let Arguments { pod, layout, .. } = arguments;
    let scratch = layout.scratch(pod);
    match serde_json::from_str(task)? {
        Task::Rehearse(order) => {
            let verdict = rehearsal::run(&order, arguments);
            files::write_json(&outcome(&scratch), &verdict)?;
            // At the switch this adds to the time without a kube-proxy, so it is tried here first.
            let must_save = order.mode_change.is_none() && matches!(verdict, Verdict::Passed { .. });
            if must_save { switch::save(&scratch) } else { Ok(()) }
        }
        Task::Save => switch::save(&scratch),
        Task::Preload(change) => switch::preload(&scratch, change),
        Task::Restore { cut_off } => switch::restore(&scratch, cut_off),
        Task::Sweep(order) => {
            // It holds the lock, perhaps for minutes.
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            let swept = switch::sweep(&order, &layout.draining_mark(pod));
            files::write_json(&outcome(&scratch), &swept.map_err(|error| error.to_string()))
        }
        Task::Inspect(mode) => {
            alarm::set(INSPECTION_SECONDS);
            switch::inspect(mode, &layout.leftovers(pod))
        }
        Task::List => {
            alarm::set(INSPECTION_SECONDS);
            files::write(&layout.listing(pod), &listing::of_node(), files::PRIVATE)
        }
    }
}
