//! `logs`, on what the gates' own writer leaves.

use std::fs;

use kproxy_gate::{
    BootTime, PodId, Report, files,
    logs::{Purpose, Run, Writer},
};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{
    Machine,
    node::{Agent, healthy},
};

pub fn run(machine: &Machine, started: u64, revision: &str, purpose: Purpose) -> Writer {
    Writer::begin(machine.layout(), Run { started: BootTime(started), pod: PodId::new(revision, 1), purpose }).unwrap()
}

#[tokio::test]
async fn the_run_that_serves_and_the_one_that_ended_last_are_told_apart_with_or_without_an_agent() {
    let machine = Machine::new();
    let agent = Agent::start(&machine, healthy());
    machine.run("logs").await.expect(1, &[], &["has started no kube-proxy"]);
    let mut serving = run(&machine, 1, "good", Purpose::Serving);
    serving.write(b"synced \x1b[2J\xff\n").unwrap();
    machine.run("logs --previous").await.expect(1, &[], &["no run of kube-proxy has ended"]);
    run(&machine, 2, "bad", Purpose::Rehearsal).write(b"cannot bind\n").unwrap();

    for agent in [Some(agent), None] {
        assert_eq!(machine.run("logs").await.expect(0, &[], &["revision good"]).stdout, "synced \\u{1b}[2J\u{fffd}\n");
        assert_eq!(machine.run("logs --previous").await.expect(0, &[], &["bad, rehearsal"]).stdout, "cannot bind\n");
        assert_eq!(machine.run("logs --all -o json").await.json(0)["runs"][1]["lines"][0], "cannot bind");
        drop(agent);
    }
}

#[tokio::test]
async fn a_run_that_is_stopped_as_it_starts_does_not_hide_the_crash_before_it() {
    let machine = Machine::new();
    let _agent = Agent::start(&machine, healthy());
    let stopped = b"kproxy-gate: kube-proxy was ended by SIGTERM\n";
    run(&machine, 1, "bad", Purpose::Serving).write(b"cannot bind\n").unwrap();
    run(&machine, 2, "bad", Purpose::Serving).write(stopped).unwrap();
    machine.run("logs --previous").await.expect(0, &["SIGTERM"], &[]);

    run(&machine, 3, "bad", Purpose::Serving).write(b"cannot bind\n").unwrap();
    run(&machine, BootTime::now().0, "bad", Purpose::Serving).write(stopped).unwrap();
    machine.run("logs --previous").await.expect(0, &["cannot bind"], &[]);
}

#[tokio::test]
async fn following_loses_no_line_from_segment_to_segment_and_from_run_to_run() {
    let machine = Machine::new();
    let _agent = Agent::start(&machine, healthy());
    let line = |number: u64| format!("{number} {}", "x".repeat(1000));
    let mut log = run(&machine, 0, "old", Purpose::Serving);
    let mut follow = machine.command("logs -f").spawn().unwrap();
    let mut printed = BufReader::new(follow.stdout.take().unwrap()).lines();
    for batch in 0..6 {
        let numbers = batch * 200..(batch + 1) * 200;
        numbers.clone().for_each(|number| log.write((line(number) + "\n").as_bytes()).unwrap());
        if batch % 2 == 1 {
            log = run(&machine, batch, "new", Purpose::Serving);
        }
        for number in numbers {
            assert_eq!(printed.next_line().await.unwrap(), Some(line(number)));
        }
    }
    (0..3000).for_each(|number| log.write((line(number) + "\n").as_bytes()).unwrap());
    machine.run("logs").await.expect(0, &["2999 x"], &["earlier lines were dropped"]);
}

#[tokio::test]
async fn an_earlier_releases_gate_gives_its_last_lines_and_says_so() {
    let machine = Machine::new();
    let _agent = Agent::start(&machine, healthy());
    let (layout, pod) = (machine.layout(), PodId::new("old", 1));
    files::write_json(&layout.report(&pod), &Report { starts: 2, ..Report::default() }).unwrap();
    fs::write(layout.output(&pod), "first\nsecond\n").unwrap();
    assert_eq!(machine.run("logs").await.expect(0, &[], &["earlier release"]).stdout, "first\nsecond\n");
    machine.run("logs --previous").await.expect(1, &[], &["earlier release", "rollout restart"]);
}
