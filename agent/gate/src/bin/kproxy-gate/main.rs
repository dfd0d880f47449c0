//! `kproxy-gate --pod ID -- COMMAND...` runs the command for as long as the record names its pod.

mod arguments;
mod child;
mod events;
mod gate;
mod listing;
mod output;
mod rehearsal;
mod rules;
mod slot;
mod switch;
mod task;

use std::{env, process::ExitCode};

use arguments::{Invocation, USAGE};

fn main() -> ExitCode {
    let result = match Invocation::parse(env::args_os().skip(1)) {
        Some(Invocation::Slot(name, layout)) => slot::run(name, &layout),
        Some(Invocation::Gate(arguments)) => match &arguments.task {
            Some(task) => task::run(task, &arguments),
            None => gate::run(arguments),
        },
        None => {
            output::say(USAGE);
            return ExitCode::from(2);
        }
    };
    result.map_err(output::say).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
