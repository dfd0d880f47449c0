//! One node's share of a bundle. A part that fails is named, and holds up no other.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::core::v1::Pod;
use kproxy_policy::names::NAMESPACE;
use kproxy_proto::{
    GetConfigRequest, GetHistoryRequest, GetLogsRequest, GetRulesRequest, get_logs_request::Runs, withhold,
};
use kube::{Client, ResourceExt, api::LogParams};
use serde_json::Value;

use super::redact::Redactor;
use crate::{
    cluster::{agents::agent_pods, api},
    failure::causes,
    node::{AgentClient, NodeAccess, answer, config, doctor, history, logs, status},
    output,
};

pub const STATUS: &str = "status.yaml";
const PART_PATIENCE: Duration = Duration::from_secs(90);
const AGENT_LOG_LINES: i64 = 5000;

pub struct Gathered {
    pub node: String,
    /// Each with its name, and with no secret.
    pub files: Vec<(String, String)>,
    /// Why, by the part's name.
    pub missing: BTreeMap<&'static str, String>,
}

/// Nothing reaches [`Gathered`] but through the redactor.
struct Gatherer {
    gathered: Gathered,
    redactor: Redactor,
}

pub async fn here(access: NodeAccess) -> Gathered {
    let name = access.status().await.map(|status| status.node).unwrap_or_default();
    let mut gatherer = Gatherer::new(crate::arguments::node_name(&name).unwrap_or("this-node".into()));
    gatherer.ask(&access).await;
    gatherer.gathered
}

/// `absence` is why its agent will not answer.
pub async fn remote(client: &Client, node: &str, absence: Option<&str>) -> Gathered {
    let mut gatherer = Gatherer::new(node.into());
    let connect = async {
        absence.map_or(Ok(()), |absence| Err(anyhow!("{absence}")))?;
        AgentClient::remote(client, node).await
    };
    if let Some(agent) = gatherer.part("agent", connect).await {
        gatherer.ask(&NodeAccess::Agent(Box::new(agent))).await;
    }
    if let Some(log) = gatherer.part("agent's log", agent_log(client, node)).await {
        gatherer.text("agent.log".into(), &log);
    }
    gatherer.gathered
}

impl Gatherer {
    fn new(node: String) -> Self {
        Self { gathered: Gathered { node, files: Vec::new(), missing: BTreeMap::new() }, redactor: Redactor::default() }
    }

    async fn ask(&mut self, access: &NodeAccess) {
        // First, so that its secrets are known wherever else they turn up.
        let asked = async { answer(access.client()?.get_config(GetConfigRequest {}).await) };
        if let Some(mut config) = self.part("config", asked).await {
            self.redactor = Redactor::knowing(withhold::environment(&mut config));
            self.data("config", "config.yaml", async { Ok(config::view(&config)?.0) }).await;
        }
        self.data("status", STATUS, async { Ok(status::data(&access.status().await?)) }).await;
        self.data("history", "history.yaml", async {
            let mut entries = answer(access.client()?.get_history(GetHistoryRequest {}).await)?.entries;
            // A file that was edited by hand may hold anything.
            withhold::details(entries.iter_mut().filter(|entry| entry.kind == "HandEdit"));
            Ok(history::data(&entries))
        })
        .await;
        self.data("doctor", "doctor.yaml", async { Ok(doctor::data(&doctor::checks(access).await?)) }).await;

        let request = GetLogsRequest { runs: Runs::All.into(), follow: false };
        for (index, piece) in self.part("logs", logs::whole_runs(access, request)).await.iter().flatten().enumerate() {
            let run = piece.run.clone().unwrap_or_default();
            let name = format!("{index:02}-{}-{}", run.revision, run.job).replace(['/', '.'], "-");
            let gap = if piece.gap.is_empty() { String::new() } else { format!("; {}", piece.gap) };
            self.text(format!("logs/{name}.log"), &format!("# {}{gap}\n{}", logs::title(&run), piece.text));
        }
        if let Some(rules) = self.part("rules", rules(access)).await {
            self.text("rules.txt".into(), &String::from_utf8_lossy(&rules));
        }
    }

    async fn part<T>(&mut self, name: &'static str, asked: impl Future<Output = Result<T>>) -> Option<T> {
        let answered = tokio::time::timeout(PART_PATIENCE, asked).await;
        let answered = answered.unwrap_or_else(|_| Err(anyhow!("no answer within {PART_PATIENCE:?}")));
        answered.map_err(|error| self.gathered.missing.insert(name, self.redactor.text(&causes(error.as_ref())))).ok()
    }

    async fn data(&mut self, part: &'static str, file: &str, asked: impl Future<Output = Result<Value>>) {
        let redactor = self.redactor.clone();
        let yaml = self.part(part, async { output::yaml(&redactor.data(asked.await?)) }).await;
        self.gathered.files.extend(yaml.map(|yaml| (file.into(), yaml)));
    }

    fn text(&mut self, file: String, text: &str) {
        self.gathered.files.push((file, self.redactor.text(text)));
    }
}

async fn rules(access: &NodeAccess) -> Result<Vec<u8>> {
    let (mut pieces, mut rules) = (answer(access.client()?.get_rules(GetRulesRequest {}).await)?, Vec::new());
    while let Some(piece) = answer(pieces.message().await.map(tonic::Response::new))? {
        rules.extend(piece.data);
    }
    Ok(rules)
}

async fn agent_log(client: &Client, node: &str) -> Result<String> {
    let pod = agent_pods(client, Some(node)).await?.pop().context("it has no agent pod")?;
    let which = LogParams { tail_lines: Some(AGENT_LOG_LINES), ..LogParams::default() };
    Ok(api::<Pod>(client, NAMESPACE).logs(&pod.name_any(), &which).await?)
}
