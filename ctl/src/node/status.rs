//! A node's status, for programs and on one screen.

use jiff::Timestamp;
use kproxy_proto::{KubeProxy, Mode, Pending, Status, UnmanagedHold, unmanaged_hold::Source};
use serde_json::{Value, json};

use super::time::{elapsed, exact, relative};
use crate::output::{Span, Text, bad, bold, count, dim, good, plain, warn};

pub fn data(status: &Status) -> Value {
    let problems = status
        .problems
        .iter()
        .map(|problem| json!({"kind": problem.kind, "message": problem.message, "remedy": problem.remedy}));
    let holds = status.unmanaged.iter().map(|hold| {
        json!({"source": source_name(hold), "detail": hold.detail, "since": exact(hold.since), "until": exact(hold.until)})
    });
    json!({
        "node": status.node,
        "mode": status.mode().name(),
        "modeSince": exact(status.mode_since),
        "reason": status.reason,
        "healthy": status.healthy,
        "image": status.image,
        "desiredImage": status.desired_image,
        "imageSource": status.image_source().name(),
        "revision": status.revision,
        "proxyMode": status.proxy_mode,
        "desiredRevision": status.desired_revision,
        "pending": status.pending.as_ref().map(|pending| json!({
            "revision": pending.revision, "phase": pending.phase().name(), "reason": pending.reason,
            "log": pending.log,
        })),
        "problems": Value::from_iter(problems),
        "notes": status.notes,
        "kubeProxy": status.kube_proxy.as_ref().map(|proxy| json!({
            "pod": proxy.pod,
            "slot": proxy.slot,
            "pid": proxy.pid,
            "version": proxy.version,
            "startedAt": exact(proxy.started_at),
            "lastSyncAt": exact(proxy.last_sync_at),
            "restarts": proxy.restarts,
            "crashes": proxy.crashes,
            "cpuSeconds": proxy.cpu_seconds,
            "memoryBytes": proxy.memory_bytes,
        })),
        "unmanaged": Value::from_iter(holds),
        "debug": status.debug.as_ref().map(|debug| json!({
            "changes": debug.changes, "revision": debug.revision, "since": exact(debug.since), "until": exact(debug.until),
        })),
        "apiServerReachable": status.api_server_reachable,
        "tokenExpiresAt": exact(status.token_expires_at),
        "agentVersion": status.agent_version,
    })
}

fn source_name(hold: &UnmanagedHold) -> &'static str {
    match hold.source() {
        Source::Unspecified => "",
        Source::Override => "override",
        Source::Annotation => "annotation",
        Source::Local => "local",
    }
}

/// The verdict, what is wrong and what to do, then the facts.
pub fn screen(status: &Status, now: Timestamp) -> Text {
    let mut text = Text::default();
    let since = elapsed(status.mode_since, now).map(|time| format!(" for {time}")).unwrap_or_default();
    text.spans([bold(&status.node), ": ".into(), health(status), format!(", {}{since}", status.mode().name()).into()]);
    for problem in &status.problems {
        let mut lines = problem.message.lines();
        text.spans([bad("Problem: "), lines.next().unwrap_or_default().into()]);
        for line in lines {
            text.block(4, line);
        }
        if !problem.remedy.is_empty() {
            text.spans([bold("  To do: "), plain(&problem.remedy)]);
        }
        text.line("");
    }
    let rows = facts(status, now).into_iter().map(|(label, value)| vec![dim(format!("  {label}")), value]);
    text.table(&[], rows);
    if let Some(log) = status.pending.as_ref().map(|pending| &pending.log).filter(|log| !log.is_empty()) {
        text.line("").spans([bold("The rejected kube-proxy's last lines:")]).block(2, log);
    }
    if !status.healthy && status.problems.is_empty() && status.pending.is_none() {
        text.line("").spans([bold("To do: "), "run `kproxyctl doctor`".into()]);
    }
    text
}

/// On the node itself there may be no kubeconfig, and the commands in a remedy need none without `--node`.
pub fn local_remedy(remedy: &str, node: &str) -> String {
    remedy.replace(&format!(" --node {node}`"), "`")
}

pub fn with_local_remedies(mut status: Status) -> Status {
    status.problems.iter_mut().for_each(|problem| problem.remedy = local_remedy(&problem.remedy, &status.node));
    status
}

fn health(status: &Status) -> Span {
    if status.healthy { good("healthy") } else { bad("UNHEALTHY") }
}

fn facts(status: &Status, now: Timestamp) -> Vec<(&'static str, Span)> {
    let mut facts = Vec::new();
    // The reason includes the worst problems, and names the holds. Both have a place of their own here.
    let reason = status.problems.iter().fold(status.reason.clone(), |rest, it| rest.replacen(&it.message, "", 1));
    let reason = reason.trim_matches([';', ' ']);
    if !reason.is_empty() && status.unmanaged.is_empty() {
        facts.push(("Reason", plain(reason)));
    }
    facts.extend(status.unmanaged.iter().map(|held| ("Unmanaged", warn(format!("by {}", hold(held, now))))));
    let source = status.image_source().name();
    if status.image.is_empty() {
        let is_meant_to = status.kube_proxy.is_some() || status.mode() == Mode::Managed;
        facts.push((
            "Image",
            plain(if is_meant_to { "none at the moment" } else { "none: kproxy runs no kube-proxy here" }),
        ));
    } else if status.image == status.desired_image {
        facts.push(("Image", format!("{} ({source})", status.image).into()));
    } else {
        facts.push(("Image", plain(&status.image)));
    }
    if !status.desired_image.is_empty() && status.desired_image != status.image {
        let label = if status.mode() == Mode::Managed { "Desired" } else { "If managed" };
        facts.push((label, format!("{} ({source})", status.desired_image).into()));
    }
    if !status.revision.is_empty() {
        facts.push(("Revision", plain(&status.revision)));
    }
    if !status.proxy_mode.is_empty() {
        facts.push(("Proxy", format!("{} mode", status.proxy_mode).into()));
    }
    if let Some(proxy) = &status.kube_proxy {
        let pod = match (proxy.slot.as_str(), proxy.pod.as_str()) {
            ("", pod) => format!("kube-system/{pod}"),
            (slot, "") => format!("slot {slot}"),
            (slot, pod) => format!("kproxy-system/{pod}, slot {slot}"),
        };
        facts.push(("Pod", pod.into()));
        facts.push(("Process", process(proxy, now)));
    }
    let is_told = |change: &&Pending| status.problems.iter().any(|problem| problem.message.ends_with(&change.reason));
    facts.extend(
        status.pending.as_ref().filter(|change| !is_told(change)).map(|change| ("Pending", warn(pending_line(change)))),
    );
    facts.extend(status.debug.as_ref().map(|debug| {
        let end = relative(debug.until, now).unwrap_or_default();
        ("Debug", warn(format!("{}; ends {end}, or with `kproxyctl debug --end`", debug.changes)))
    }));
    facts.push(("Agent", agent(status, now)));
    facts.extend(status.notes.iter().map(|note| ("Note", plain(note))));
    facts
}

fn process(proxy: &KubeProxy, now: Timestamp) -> Span {
    let restarts = count(proxy.restarts as usize, "restart");
    let history = if proxy.crashes == 0 { restarts } else { format!("{restarts} ({} after a crash)", proxy.crashes) };
    if proxy.pid == 0 {
        return bad(format!("not running, {history}"));
    }
    let parts = [
        Some(format!("pid {}", proxy.pid)),
        relative(proxy.started_at, now).map(|ago| format!("started {ago}")),
        Some(relative(proxy.last_sync_at, now).map_or("no sync yet".into(), |ago| format!("last sync {ago}"))),
        Some(history),
        (proxy.memory_bytes > 0).then(|| format!("{} MiB, {:.1}s CPU", proxy.memory_bytes >> 20, proxy.cpu_seconds)),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ").into()
}

fn agent(status: &Status, now: Timestamp) -> Span {
    let version = &status.agent_version;
    let token = relative(status.token_expires_at, now).map(|when| format!("; kube-proxy's token runs out {when}"));
    let token = token.unwrap_or_default();
    if version.is_empty() {
        warn(format!("not running, so this is read from disk{token}"))
    } else if status.api_server_reachable {
        plain(format!("{version}{token}"))
    } else {
        warn(format!("{version}; the API server does not answer, so what is desired may be out of date{token}"))
    }
}

pub fn pending_line(change: &Pending) -> String {
    let what =
        if change.revision.is_empty() { "stopping kube-proxy".into() } else { format!("revision {}", change.revision) };
    format!("{what}: {}", change.reason)
}

/// What holds the node unmanaged, and how to lift it.
pub fn hold(hold: &UnmanagedHold, now: Timestamp) -> String {
    match hold.source() {
        Source::Override => {
            format!("an `overrides` entry in the key `{}` (see `kproxyctl override list`)", hold.detail)
        }
        Source::Annotation => format!("the Node's annotation {}", kproxy_policy::names::UNMANAGED_ANNOTATION),
        Source::Local | Source::Unspecified => {
            let since = relative(hold.since, now).map(|ago| format!(" {ago}")).unwrap_or_default();
            let until = exact(hold.until).unwrap_or("`kproxyctl manage`".into());
            let why = if hold.detail.is_empty() { String::new() } else { format!(": {}", hold.detail) };
            format!("`kproxyctl unmanage`{since}, until {until}{why}")
        }
    }
}

/// One line for `--watch`, unless only counters and clocks have moved.
pub fn change(before: &Status, after: &Status, now: Timestamp) -> Option<Text> {
    let summary = |status: &Status| {
        let pid = status.kube_proxy.as_ref().filter(|proxy| proxy.pid != 0).map(|proxy| format!("pid {}", proxy.pid));
        let parts = [status.mode().name(), &status.image, &status.revision].map(str::to_owned).into_iter().chain(pid);
        let pending = status.pending.as_ref().filter(|change| !status.reason.contains(&change.reason));
        let parts = parts.chain(pending.map(pending_line)).chain([status.reason.clone()]);
        let untold = status.problems.iter().filter(|problem| !status.reason.contains(&problem.message));
        let parts = parts.chain(untold.map(|problem| problem.kind.clone()));
        let parts = parts.chain(status.agent_version.is_empty().then(|| "no agent".to_owned()));
        (status.healthy, parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("  "))
    };
    let line = summary(after);
    (summary(before) != line).then(|| {
        let mut text = Text::default();
        text.spans([dim(format!("{now:.0}  ")), health(after), format!("  {}", line.1).into()]);
        text
    })
}
