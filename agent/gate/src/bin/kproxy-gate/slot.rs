//! `kproxy-gate --slot NAME` does in its container what the kubelet does for a static pod: it runs the gate of
//! whichever pod the slot's file names. It leaves to the kubelet whatever ends badly, by ending the container.

use std::{env, fs, io, os::unix::process::CommandExt, process::Command, sync::mpsc, time::Duration};

use kproxy_gate::{
    BootTime, Layout, files,
    slot::{Assignment, Content, IMAGE_VARIABLE, Slot},
};
use nix::sys::signal::Signal;

use crate::{
    child::{self, Child},
    events::{self, Event},
    output::say,
};

/// What a static pod gets, between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);
/// The deletion of a mounted folder itself brings no event.
const FOLDER_CHECK: Duration = Duration::from_secs(10);

struct Running {
    assignment: Assignment,
    gate: Child,
    /// Once it has been told to stop.
    stop_by: Option<BootTime>,
}

pub fn run(slot: Slot, layout: &Layout) -> io::Result<()> {
    let (sender, events) = mpsc::channel();
    events::watch_signals(sender.clone())?;
    fs::create_dir_all(layout.gates())?;
    events::watch_files(layout, sender)?;
    let image = env::var(IMAGE_VARIABLE).unwrap_or_default();
    let (mut wanted, mut running, mut is_leaving) = (None, None::<Running>, false);
    loop {
        is_leaving |= files::is_deleted(&layout.state) || files::is_deleted(&layout.gates());
        wanted = match slot.read(&layout.state) {
            _ if is_leaving => None,
            Ok(Content::Lost) | Err(_) => wanted,
            // For another image, the kubelet is about to replace this container.
            Ok(content) => content.assignment().filter(|assignment| assignment.image == image),
        };
        let now = BootTime::now();
        match &mut running {
            None if is_leaving => return Ok(()),
            None => running = wanted.clone().map(|assignment| start(slot, layout, assignment)).transpose()?,
            Some(Running { stop_by: Some(limit), .. }) if now >= *limit => {
                return Err(io::Error::other("the gate does not stop"));
            }
            Some(Running { assignment, gate, stop_by: stop_by @ None }) if wanted.as_ref() != Some(assignment) => {
                gate.signal(Signal::SIGTERM);
                *stop_by = Some(now + GRACE);
            }
            Some(_) => {}
        }
        let stop_by = running.as_ref().and_then(|running| running.stop_by);
        match events.recv_timeout(stop_by.map_or(FOLDER_CHECK, |limit| limit.since(now))) {
            Ok(Event::ChildEnded) => match child::reap([running.as_ref().map(|running| &running.gate)]) {
                [Some(exit)] if exit.success && stop_by.is_some() => running = None,
                [Some(exit)] => return Err(io::Error::other(format!("the gate {}", exit.how))),
                [None] => {}
            },
            Ok(Event::Leave) => is_leaving = true,
            Ok(Event::Broken(error)) => return Err(error),
            Ok(_) | Err(_) => {}
        }
    }
}

fn start(slot: Slot, layout: &Layout, assignment: Assignment) -> io::Result<Running> {
    say(format_args!("slot {slot} takes pod {}", assignment.pod));
    files::write(&layout.slot_mark(&assignment.pod), slot.name().as_bytes(), files::PRIVATE).unwrap_or_else(say);
    let (program, arguments) = assignment.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let gate = Command::new(program).args(arguments).envs(&assignment.env).process_group(0).spawn();
    let gate = gate.map_err(|error| io::Error::other(format!("cannot start {program}: {error}")))?;
    Ok(Running { assignment, gate: gate.into(), stop_by: None })
}
