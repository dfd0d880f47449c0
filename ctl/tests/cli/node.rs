//! The node commands, against the agent's real server with a scripted node behind it.

use std::{fs, sync::Arc, time::Duration};

use kproxy_agent::handle::{Action, Failure, Handle, Request};
use kproxy_proto::{
    Check, GetConfigResponse, HistoryEntry, ImageSource, KubeProxy, Mode, Pending, Phase, Problem, Setting,
    SourcedValue, Status, UnmanagedHold, check::Outcome, unmanaged_hold::Source,
};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    sync::{mpsc, watch},
    task::JoinHandle,
};

use crate::Machine;

const IMAGE: &str = "registry.k8s.io/kube-proxy:v1.34.3";

pub struct Agent {
    status: watch::Sender<Arc<Status>>,
    requests: mpsc::Receiver<Request>,
    server: JoinHandle<()>,
    _unchanging: Box<dyn Send>,
}

pub fn healthy() -> Status {
    Status {
        node: "worker-1".into(),
        mode: Mode::Managed.into(),
        healthy: true,
        image: IMAGE.into(),
        desired_image: IMAGE.into(),
        image_source: ImageSource::Discovered.into(),
        revision: "0123456789".into(),
        kube_proxy: Some(KubeProxy { pod: "kube-proxy-0123456789-1-worker-1".into(), pid: 41, ..KubeProxy::default() }),
        api_server_reachable: true,
        agent_version: "0.1.0".into(),
        ..Status::default()
    }
}

impl Agent {
    pub fn start(machine: &Machine, status: Status) -> Self {
        let sourced = |json: &str, source: &str| SourcedValue { json: json.into(), source: source.into() };
        let mode = Setting {
            path: "config.mode".into(),
            effective: Some(sourced(r#""nftables""#, "team:3:5")),
            beaten: vec![sourced(r#""ipvs""#, "DaemonSet kube-system/kube-proxy")],
        };
        let config = GetConfigResponse {
            config_json: r#"{"mode": "nftables"}"#.into(),
            pod_json: r#"{"kind": "Pod"}"#.into(),
            settings: vec![mode],
            ..GetConfigResponse::default()
        };
        let rejection =
            HistoryEntry { kind: "Rejected".into(), detail: "E0101 \x1b[2Jbind".into(), ..Default::default() };
        let check = Check {
            name: "runtime".into(),
            outcome: Outcome::Failed.into(),
            detail: "no socket".into(),
            remedy: "set it".into(),
        };

        let (status, status_reader) = watch::channel(Arc::new(status));
        let (config, history) = (watch::channel(Some(Arc::new(config))), watch::channel(Arc::new(vec![rejection])));
        let (sender, requests) = mpsc::channel(1);
        let handle = Handle {
            status: status_reader,
            heartbeat: watch::channel(kproxy_gate::BootTime::now()).1,
            config: config.1,
            history: history.1,
            requests: sender,
            list_images: Arc::new(|_| Box::pin(async { Ok(Vec::new()) })),
            diagnose: Arc::new(move || Box::pin(std::future::ready(vec![check.clone()]))),
        };
        fs::create_dir_all(machine.layout().state).unwrap();
        let server = tokio::spawn(kproxy_agent::server::serve(&machine.layout(), handle).unwrap());
        Self { status, requests, server, _unchanging: Box::new((config.0, history.0)) }
    }

    pub async fn answer(&mut self, expected: Action, after: Status, reply: Result<(), Failure>) {
        let request = self.requests.recv().await.unwrap();
        assert_eq!(request.action, expected);
        self.status.send_replace(Arc::new(after));
        request.reply.send(reply).unwrap();
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.server.abort();
    }
}

#[tokio::test]
async fn status_has_the_fixed_fields_in_json_and_yaml() {
    let machine = Machine::new();
    let _agent = Agent::start(&machine, healthy());
    let status = machine.run("status -o json").await.json(0);
    let fields = ["node", "mode", "reason", "healthy", "image", "desiredImage", "imageSource", "revision"];
    let expected = json!(["worker-1", "Managed", "", true, IMAGE, IMAGE, "discovered", "0123456789"]);
    assert_eq!(json!(fields.map(|field| &status[field])), expected);
    let yaml = machine.run("-o yaml status").await.stdout;
    assert_eq!(serde_saphyr::from_str::<serde_json::Value>(&yaml).unwrap(), status);
}

#[tokio::test]
async fn an_unhealthy_node_exits_with_1_and_says_why_and_what_to_do() {
    let machine = Machine::new();
    let problem =
        |message: &str, remedy: &str| Problem { message: message.into(), remedy: remedy.into(), ..Problem::default() };
    let problems = vec![
        problem("kube-proxy keeps crashing", "read `kproxyctl logs --previous --node worker-1`"),
        problem("revision abc is blocked for now: no such \x1b[2Jtag", "mirror v9"),
    ];
    let reason = format!("{}; {}", problems[0].message, problems[1].message);
    let pending = Pending {
        revision: "abc".into(),
        phase: Phase::Blocked.into(),
        reason: "blocked for now: no such \x1b[2Jtag".into(),
        ..Pending::default()
    };
    let _agent =
        Agent::start(&machine, Status { healthy: false, reason, problems, pending: Some(pending), ..healthy() });
    let screen = machine.run("status").await.expect(1, &[], &[]).stdout;
    let opening = "worker-1: UNHEALTHY, Managed\n\
        Problem: kube-proxy keeps crashing\n  To do: read `kproxyctl logs --previous`\n\n\
        Problem: revision abc is blocked for now: no such \\u{1b}[2Jtag\n  To do: mirror v9\n\n  Image";
    assert!(screen.starts_with(opening) && !screen.contains("Pending"), "{screen}");
}

#[tokio::test]
async fn config_history_and_doctor_show_what_the_agent_knows() {
    let machine = Machine::new();
    let _agent = Agent::start(&machine, healthy());
    machine.run("config").await.expect(0, &["team:3:5", "beats", "ipvs", "mode: nftables"], &[]);
    assert_eq!(machine.run("config -o json").await.json(0)["settings"][0]["beaten"][0]["value"], "ipvs");
    machine.run("history").await.expect(0, &["Rejected", "| E0101 \\u{1b}[2Jbind"], &[]);
    machine.run("doctor").await.expect(1, &["FAILED", "no socket", "To do: set it"], &[]);
}

#[tokio::test]
async fn actions_reach_the_agent_and_its_refusal_reaches_the_user() {
    let machine = Machine::new();
    let mut agent = Agent::start(&machine, healthy());
    let refusal = Err(Failure::Refused("the node is unmanaged".into()));
    let (ended, ()) =
        tokio::join!(machine.run("restart"), agent.answer(Action::Restart { force: false }, healthy(), refusal));
    assert_eq!(ended.expect(1, &[], &["error: the node is unmanaged"]).stdout, "");

    let by_entry = UnmanagedHold { source: Source::Override.into(), detail: "team".into(), ..Default::default() };
    let held = Status { mode: Mode::Unmanaged.into(), unmanaged: vec![by_entry], ..healthy() };
    let unmanage = Action::Unmanage { reason: "a test".into(), duration: Some(Duration::from_secs(5400)) };
    for (arguments, action, words) in [
        ("restart --force", Action::Restart { force: true }, "pid 41"),
        ("rollback", Action::Rollback, "revision 0123456789"),
        ("retry", Action::Retry, "tried again"),
        ("unmanage --reason 'a test' --for 1h30m", unmanage, "unmanaged"),
        ("manage", Action::Manage, "stays unmanaged\n  by an `overrides` entry in the key `team`"),
    ] {
        let (ended, ()) = tokio::join!(machine.run(arguments), agent.answer(action, held.clone(), Ok(())));
        ended.expect(0, &[words], &[]);
    }
}

#[tokio::test]
async fn a_watch_prints_changes_and_outlasts_the_agent() {
    let machine = Machine::new();
    let agent = Agent::start(&machine, healthy());
    let mut watch = machine.command("status --watch").spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut read_until = async |words: &str| while !lines.next_line().await.unwrap().unwrap().contains(words) {};
    read_until("worker-1: healthy").await;
    agent.status.send_replace(Arc::new(Status { healthy: false, ..healthy() }));
    read_until("UNHEALTHY").await;
    drop(agent);
    let _successor = Agent::start(&machine, Status { revision: "fedcba9876".into(), ..healthy() });
    read_until("fedcba9876").await;
}

#[tokio::test]
async fn a_host_with_no_agent_can_still_be_unmanaged() {
    let machine = Machine::new();
    machine.run("status").await.expect(1, &[], &["does not run on this machine", "--node NAME"]);
    fs::create_dir(machine.layout().state).unwrap();
    machine.run("unmanage --reason debugging").await.expect(0, &["debugging"], &[]);
    let status: serde_json::Value = serde_json::from_str(&machine.run("status -o json").await.stdout).unwrap();
    assert_eq!((&status["mode"], &status["unmanaged"][0]["detail"]), (&json!("Unmanaged"), &json!("debugging")));
    machine.run("manage").await.expect(0, &["is lifted"], &[]);
    assert!(!machine.layout().unmanaged_flag().exists());
    machine.run("restart").await.expect(1, &[], &["needs the agent"]);
    machine.run("doctor").await.expect(1, &["FAILED", "control.sock"], &[]);
}
