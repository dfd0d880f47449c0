//! The gate as a program, with a shell script in kube-proxy's place.

mod node;

use std::{fs, path::Path, time::Duration};

use kproxy_gate::{
    Check, Moment, Record, Trial, files,
    logs::Run,
    slot::{Assignment, IMAGE_VARIABLE, Slot},
};
use nix::sys::signal::Signal;
use node::{Node, pod, settled, signal, wait_for};

/// Logs its name and process id, and whether an earlier one is still alive.
const PROXY: &str = r#"
    case $1 in --write-config-to) touch "$2"; exit;; --cleanup) echo cleaned >>log; exit;; esac
    flock -n alive true || echo overlap >>log
    exec 9>alive; flock 9
    echo "$0 $$" >>log
    exec sleep 600"#;

impl Node {
    fn start_proxy(&mut self, name: &str) {
        self.start(name, &["sh", "-c", PROXY, name]);
    }

    fn park(&mut self, name: &str) {
        self.start_proxy(name);
        wait_for("it is checked", || matches!(self.report(name).check, Check::Passed { .. }));
    }

    /// Waits until exactly these have been started, in this order, and returns the last one's process id.
    #[track_caller]
    fn expect_starts(&self, names: &[&str]) -> u32 {
        wait_for(&format!("{names:?} have started"), || self.log().len() >= names.len());
        let log = self.log();
        let starts: Vec<_> = log.iter().map(|line| line.split_once(' ').unwrap_or((line, "0"))).collect();
        assert_eq!(starts.iter().map(|(name, _)| *name).collect::<Vec<_>>(), names);
        starts.last().unwrap().1.parse().unwrap()
    }
}

fn serving() -> (Node, u32) {
    let mut node = Node::new();
    node.write(&settled("old"));
    node.start_proxy("old");
    let pid = node.expect_starts(&["old"]);
    (node, pid)
}

fn trial(lasting: Duration) -> Record {
    let Moment { boot, time } = Moment::now().unwrap();
    let deadline = time + lasting;
    let trial = Trial { boot, began: time, sync_by: deadline, deadline, ..Trial::of(pod("new")) };
    Record { trial: Some(trial), ..settled("old") }
}

fn lives(pid: u32) -> bool {
    Path::new(&format!("/proc/{pid}")).exists()
}

#[test]
fn switches_never_overlap() {
    let (mut node, _) = serving();
    node.park("new");
    let mut expected = vec!["old"];
    for name in ["new", "old"].repeat(10) {
        node.write(&settled(name));
        expected.push(name);
        node.expect_starts(&expected);
    }
    assert_eq!(node.report("old").crashes + node.report("new").crashes, 0);
}

#[test]
fn the_gates_go_back_by_themselves_at_the_deadline() {
    let (mut node, _) = serving();
    node.park("new");
    node.write(&trial(Duration::from_secs(3)));
    node.expect_starts(&["old", "new", "old"]);
}

#[test]
fn a_lapsed_trial_stands_in_for_a_fallback_that_is_gone_until_it_returns() {
    let (mut node, _) = serving();
    node.write(&trial(Duration::ZERO));
    node.park("new");
    signal(node.gates[0].id(), Signal::SIGTERM);
    node.expect_starts(&["old", "new"]);
    node.start_proxy("old");
    node.expect_starts(&["old", "new", "old"]);
}

#[test]
fn a_crash_is_restarted_and_counted_but_a_restart_is_no_crash() {
    let (node, pid) = serving();
    signal(pid, Signal::SIGKILL);
    node.expect_starts(&["old", "old"]);
    node.write(&Record { restarts: 1, ..settled("old") });
    node.expect_starts(&["old", "old", "old"]);
    wait_for("the start is reported", || node.report("old").starts == 3);
    assert_eq!(node.report("old").crashes, 1);
    assert_eq!(node.report("old").last_crash.unwrap().how, "was ended by SIGKILL");
}

#[test]
fn a_child_that_ignores_sigterm_is_killed() {
    let mut node = Node::new();
    node.write(&settled("old"));
    node.start("old", &["sh", "-c", &format!("trap '' TERM; {PROXY}"), "old"]);
    let pid = node.expect_starts(&["old"]);
    signal(node.gates[0].id(), Signal::SIGTERM);
    assert!(node.gates[0].wait().unwrap().success());
    assert!(!lives(pid));
}

#[test]
fn the_child_keeps_the_lock_when_its_gate_is_killed() {
    let (mut node, pid) = serving();
    node.park("new");
    node.gates[0].kill().unwrap();
    node.gates[0].wait().unwrap();
    assert!(files::is_locked(&node.layout.proxy_lock()));
    node.write(&settled("new"));
    signal(pid, Signal::SIGKILL);
    node.expect_starts(&["old", "new"]);
}

#[test]
fn with_an_unreadable_record_nothing_stops_and_only_a_confirmed_pod_starts() {
    let (mut node, pid) = serving();
    fs::write(node.layout.record(), "{").unwrap();
    node.park("new");
    assert!(lives(pid));

    signal(node.gates[0].id(), Signal::SIGTERM);
    files::write(&node.layout.confirmed_mark(&pod("old")), b"", files::PRIVATE).unwrap();
    node.start_proxy("old");
    node.expect_starts(&["old", "old"]);
}

#[test]
fn the_check_needs_a_program_that_succeeds_and_writes() {
    let mut node = Node::new();
    let mut check = |name: &str, command: &[&str]| {
        node.start(name, command);
        wait_for("the check has ended", || node.report(name).check != Check::Pending);
        format!("{:?}", node.report(name).check)
    };
    assert!(check("missing", &["/no/kube-proxy"]).contains("could not be started"));
    assert!(check("failing", &["sh", "-c", "echo unknown flag; exit 3"]).contains("exited with status 3"));
    assert!(check("idle", &["true"]).contains("wrote no configuration"));
    let lenient = check("lenient", &["sh", "-c", r#"echo lenient decoding of x >&2; touch "$1""#]);
    assert_eq!(lenient, r#"Passed { ignored: ["lenient decoding of x"] }"#);
    check("flooding", &["sh", "-c", "seq 200000"]);
    let kept = |name| fs::read_to_string(node.layout.output(&pod(name))).unwrap();
    assert_eq!(kept("failing"), "unknown flag\n");
    assert!(kept("flooding").ends_with("\n200000\n") && kept("flooding").len() < 80 * 1024);
}

#[test]
fn the_rules_are_cleared_once_after_kube_proxy_has_stopped() {
    let (node, pid) = serving();
    node.write(&Record { cleanup: Some(pod("old")), ..Record::default() });
    wait_for("the cleanup is reported", || node.report("old").cleanup.is_some_and(|exit| exit.success));
    node.expect_starts(&["old", "cleaned"]);
    assert!(!lives(pid));
}

#[test]
fn only_the_last_lines_of_output_are_kept() {
    let mut node = Node::new();
    node.write(&settled("old"));
    node.start("old", &["sh", "-c", "seq 200000; exec sleep 600"]);
    let kept = || fs::read_to_string(node.layout.output(&pod("old"))).unwrap_or_default();
    wait_for("the last line is there", || kept().ends_with("\n200000\n"));
    assert!(kept().len() < 80 * 1024);
}

impl Node {
    fn assign(&self, name: &str, image: &str) {
        let (state, run) = (self.layout.state.to_str().unwrap(), self.layout.run.to_str().unwrap());
        let (gate, id) = (env!("CARGO_BIN_EXE_kproxy-gate"), pod(name));
        let script = PROXY.replace("$0", "$NAME");
        let command =
            [gate, "--pod", id.as_str(), "--state-dir", state, "--run-dir", run, "--", "sh", "-c", &script, "sh"];
        let (command, env) = (command.map(Into::into).into(), [("NAME".into(), name.into())].into());
        let assignment = Assignment { pod: id, image: image.into(), command, env, manifest: String::new() };
        files::write_json(&Slot::A.file(&self.layout.state), &assignment).unwrap();
    }

    fn has_gate(&self, name: &str) -> bool {
        files::is_locked(&self.layout.presence(&pod(name)))
    }
}

#[test]
fn a_slot_runs_one_pod_after_another_if_they_are_of_its_image() {
    let mut node = Node::new();
    let file = Slot::A.file(&node.layout.state);
    node.write(&settled("old"));
    node.gates.push(node.gate().args(["--slot", "a"]).env(IMAGE_VARIABLE, "proxy:1").spawn().unwrap());
    node.assign("old", "proxy:1");
    node.expect_starts(&["old"]);

    // Only an empty file stops it, so the restart is still heard.
    fs::write(&file, "{damaged").unwrap();
    node.write(&Record { restarts: 1, ..settled("old") });
    node.expect_starts(&["old", "old"]);
    assert_eq!(node.report("old").crashes, 0);
    fs::write(&file, "").unwrap();
    wait_for("the gate has gone", || !node.has_gate("old"));

    node.write(&settled("other"));
    node.assign("other", "proxy:2");
    node.write(&settled("new"));
    node.assign("new", "proxy:1");
    node.expect_starts(&["old", "old", "new"]);
    assert!(!node.layout.slot_mark(&pod("other")).exists());

    signal(node.gates[0].id(), Signal::SIGTERM);
    assert!(node.gates[0].wait().unwrap().success() && !node.has_gate("new"));
}

#[test]
fn each_run_has_its_own_log_with_how_it_ended_and_a_log_that_cannot_be_kept_stops_nothing() {
    let mut node = Node::new();
    node.write(&settled("old"));
    node.start("old", &["sh", "-c", &format!("printf 'I am %s' $$; {PROXY}"), "old"]);
    let pid = node.expect_starts(&["old"]);
    signal(pid, Signal::SIGKILL);
    let second = node.expect_starts(&["old", "old"]);
    node.start("bad", &["sh", "-c", "echo no such flag; exit 3"]);
    let ended = || {
        let runs = Run::all(&node.layout).unwrap().into_iter().filter(|run| run.ended(&node.layout).is_some());
        Vec::from_iter(runs.map(|run| fs::read_to_string(run.segment(&node.layout, 0)).unwrap()))
    };
    wait_for("two runs have ended", || ended().len() == 2);
    let crash = format!("I am {pid}\nkproxy-gate: kube-proxy was ended by SIGKILL\n");
    assert_eq!(ended(), [&crash, "no such flag\nkproxy-gate: the check failed: kube-proxy exited with status 3\n"]);

    fs::remove_dir_all(node.layout.logs()).unwrap();
    fs::write(node.layout.logs(), "in the way").unwrap();
    signal(second, Signal::SIGKILL);
    assert!(lives(node.expect_starts(&["old"; 3])));
}

#[test]
fn the_rules_are_listed_when_asked_for() {
    let (node, _) = serving();
    files::write_json(&node.layout.listing_request(&pod("old")), &()).unwrap();
    wait_for("the answer", || node.layout.listing(&pod("old")).exists());
    let listing = fs::read_to_string(node.layout.listing(&pod("old"))).unwrap();
    assert_eq!(listing.lines().filter(|line| line.starts_with("### ")).count(), 6, "{listing}");
}

#[test]
fn a_tool_ends_with_the_listing_that_ran_it() {
    let mut node = Node::new();
    let tools = node.layout.state.clone();
    // It ends the listing, as that one's time limit would.
    files::write(
        &tools.join("iptables-save"),
        b"#!/bin/sh\nexec 9>tool; flock 9; echo began >>log; kill $PPID; sleep 600",
        0o755,
    )
    .unwrap();
    let mut gate = node.gate();
    gate.env("PATH", format!("{}:{}", tools.display(), std::env::var("PATH").unwrap()));
    node.gates.push(gate.args(["--pod", pod("old").as_str(), "--", "sh", "-c", PROXY, "old"]).spawn().unwrap());
    wait_for("the gate", || node.report("old").check != Check::Pending);

    files::write_json(&node.layout.listing_request(&pod("old")), &()).unwrap();
    wait_for("the tool", || node.log() == ["began"]);
    wait_for("its end", || !files::is_locked(&tools.with_file_name("tool")));
}
