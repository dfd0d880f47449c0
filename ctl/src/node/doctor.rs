//! The checks of what the agent relies on. The agent runs them; without one, there are two that anyone can.

use std::process::ExitCode;

use anyhow::Result;
use kproxy_policy::names::NAMESPACE;
use kproxy_proto::{Check, DiagnoseRequest, Status, check::Outcome};
use serde_json::{Value, json};

use super::{
    access::{NodeAccess, answer},
    status::local_remedy,
};
use crate::{
    failure::{causes, exit_status},
    output::{Format, Span, Spinner, Text, bad, bold, count, good, plain, warn},
};

pub async fn run(format: Format, access: NodeAccess, is_local: bool) -> Result<ExitCode> {
    let spinner = Spinner::unlogged("Running the checks");
    let mut checks = checks(&access).await?;
    if is_local && let Ok(Status { node, .. }) = access.status().await {
        checks.iter_mut().for_each(|check| check.remedy = local_remedy(&check.remedy, &node));
    }
    drop(spinner);
    format.print(&data(&checks), || table(&checks))?;
    Ok(exit_status(number_of(&checks, Outcome::Failed) == 0))
}

pub async fn checks(access: &NodeAccess) -> Result<Vec<Check>> {
    Ok(match access {
        NodeAccess::Agent(agent) => answer(agent.client.clone().diagnose(DiagnoseRequest {}).await)?.checks,
        NodeAccess::DiskOnly { why, .. } => without_agent(why, access.status().await),
    })
}

pub fn data(checks: &[Check]) -> Value {
    let data = checks.iter().map(|check| {
        json!({"name": check.name, "outcome": outcome(check).0, "detail": check.detail, "remedy": check.remedy})
    });
    json!({"checks": Value::from_iter(data)})
}

fn without_agent(why: &str, status: Result<Status>) -> Vec<Check> {
    let check = |name: &str, outcome: Outcome, detail: &str, remedy: &str| Check {
        name: name.into(),
        outcome: outcome.into(),
        detail: detail.into(),
        remedy: remedy.into(),
    };
    let find_it = format!(
        "see `kubectl -n {NAMESPACE} get pods -o wide` and that pod's log; after a reboot the kubelet starts the \
         agent only once it reaches the API server"
    );
    let mut checks = vec![check("agent", Outcome::Failed, why, &find_it)];
    match status {
        Ok(status) if status.healthy => checks.push(check("kube-proxy", Outcome::Passed, &status.reason, "")),
        Ok(status) => {
            let remedy = status.problems.first().map_or("bring the agent back", |problem| &problem.remedy);
            checks.push(check("kube-proxy", Outcome::Failed, &status.reason, remedy));
        }
        Err(error) => checks.push(check("state", Outcome::Failed, &causes(error.as_ref()), "run this as root")),
    }
    checks
}

fn outcome(check: &Check) -> (&'static str, Span) {
    match check.outcome() {
        Outcome::Passed => ("passed", good("ok")),
        Outcome::Warning | Outcome::Unspecified => ("warning", warn("warning")),
        Outcome::Failed => ("failed", bad("FAILED")),
    }
}

fn number_of(checks: &[Check], outcome: Outcome) -> usize {
    checks.iter().filter(|check| check.outcome() == outcome).count()
}

fn table(checks: &[Check]) -> Text {
    let rows = checks.iter().flat_map(|check| {
        let remedy = vec!["".into(), "".into(), bold(format!("To do: {}", check.remedy))];
        let finding = vec![outcome(check).1, plain(&check.name), plain(&check.detail)];
        [finding].into_iter().chain((!check.remedy.is_empty()).then_some(remedy))
    });
    let (failed, warnings) = (number_of(checks, Outcome::Failed), number_of(checks, Outcome::Warning));
    let mut text = Text::default();
    text.table(&[], rows).line("");
    text.line(format!("{}: {failed} failed, {}", count(checks.len(), "check"), count(warnings, "warning")));
    text
}
