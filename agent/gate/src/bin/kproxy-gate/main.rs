//! `kproxy-gate --pod ID -- COMMAND...` runs the command for as long as the record names its pod.

mod child;
mod events;
mod gate;
mod output;

use std::{env, ffi::OsString, process::ExitCode};

use kproxy_gate::{Layout, PodId};

const USAGE: &str = "usage: kproxy-gate --pod ID [--state-dir DIR] [--run-dir DIR] -- COMMAND...";

struct Arguments {
    pod: PodId,
    layout: Layout,
    command: Vec<OsString>,
}

fn parse(mut words: impl Iterator<Item = OsString>) -> Option<Arguments> {
    let (mut pod, mut layout) = (None, Layout::default());
    loop {
        match words.next()?.to_str()? {
            "--pod" => pod = Some(words.next()?.into_string().ok()?.try_into().ok()?),
            "--state-dir" => layout.state = words.next()?.into(),
            "--run-dir" => layout.run = words.next()?.into(),
            "--" => break,
            _ => return None,
        }
    }
    Some(Arguments { pod: pod?, layout, command: words.collect() }).filter(|arguments| !arguments.command.is_empty())
}

fn main() -> ExitCode {
    let Some(arguments) = parse(env::args_os().skip(1)) else {
        output::say(USAGE);
        return ExitCode::from(2);
    };
    match gate::run(arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::say(error);
            ExitCode::FAILURE
        }
    }
}
