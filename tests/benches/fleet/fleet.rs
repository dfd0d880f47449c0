//! A fleet of agents, and its rollouts as the nodes themselves see them.

use std::time::{Duration, Instant};

use futures::StreamExt;
use http::Method;
use kproxy_fleet::LEDGER_LEASE;
use kproxy_tests::{
    agent::Agent,
    api_server::{ApiServer, LEASES},
};
use serde_json::Value;

/// The soak is short, yet hundreds of samples long. The canary's would only add waiting.
const SETTINGS: &str = "rollout: {maxUnavailable: 10%, soak: 3s, canarySoak: 1s}";
const SAMPLE_EVERY: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(900);

pub struct Fleet {
    pub server: ApiServer,
    pub agents: Vec<Agent>,
    /// Coordinators killed so far.
    pub kills: usize,
}

#[derive(Default)]
pub struct Course {
    pub took: Duration,
    /// The most nodes in a trial at once.
    pub widest: usize,
    /// Each time that no node was in a trial, from the second wave on, shortest first.
    pub gaps: Vec<Duration>,
}

impl Course {
    pub fn median_gap(&self) -> Duration {
        self.gaps.get(self.gaps.len() / 2).copied().unwrap_or_default()
    }

    pub fn longest_gap(&self) -> Duration {
        self.gaps.last().copied().unwrap_or_default()
    }
}

impl Fleet {
    pub async fn start(nodes: usize) -> Self {
        let server = ApiServer::start().await;
        server.install_chart(&[]).await;
        server.set_override("settings", SETTINGS).await;
        set_tag(&server, "v1.34.0").await;
        let start = async |index| Agent::on_new_node(&server, &format!("node-{index}"), &[]).await;
        let agents = futures::stream::iter(0..nodes).map(start).buffered(4).collect().await;
        let mut fleet = Self { server, agents, kills: 0 };
        fleet.follow("v1.34.0", None).await;
        fleet
    }

    /// With `kill_every`, whichever agent coordinates is killed about that often.
    pub async fn roll_out(&mut self, tag: &str, kill_every: Option<Duration>) -> Course {
        set_tag(&self.server, tag).await;
        self.follow(tag, kill_every).await
    }

    async fn follow(&mut self, tag: &str, kill_every: Option<Duration>) -> Course {
        let (start, mut course) = (Instant::now(), Course::default());
        let (mut last_busy, mut was_idle, mut dead) = (None::<Instant>, true, None);
        let next_kill = || kill_every.map(|every| Instant::now() + every.mul_f64(0.5 + fastrand::f64()));
        let mut kill_at = next_kill();
        while !self.agents.iter().all(|agent| has_arrived(agent, tag)) {
            assert!(start.elapsed() < PATIENCE, "the rollout of {tag} does not end");
            let switching = self.agents.iter().filter(|agent| agent.is_switching()).count();
            course.widest = course.widest.max(switching);
            if switching > 0 {
                course.gaps.extend(last_busy.replace(Instant::now()).filter(|_| was_idle).map(|last| last.elapsed()));
            }
            was_idle = switching == 0;
            if kill_at.is_some_and(|time| time <= Instant::now()) {
                dead = self.replace_victim(dead).await;
                kill_at = next_kill();
            }
            tokio::time::sleep(SAMPLE_EVERY).await;
        }
        if let Some(index) = dead {
            self.agents[index].start().await;
        }
        for agent in &self.agents {
            assert_eq!(agent.node().violations, [""; 0]);
        }
        // The first is the canary's soak.
        course.gaps = course.gaps.into_iter().skip(1).collect();
        course.gaps.sort();
        Course { took: start.elapsed(), ..course }
    }

    /// Kills a new coordinator, and only then starts the `dead` one again, so that another node has had to take over.
    async fn replace_victim(&mut self, dead: Option<usize>) -> Option<usize> {
        let holder = self.coordinator().await;
        let victim = self.agents.iter().position(|agent| Some(&agent.settings.node) == holder.as_ref());
        let others_wait =
            || self.agents.iter().enumerate().any(|(index, it)| Some(index) != dead && it.node().manifests.len() > 1);
        if victim.is_some() && victim == dead && others_wait() {
            return dead;
        }
        if let Some(index) = dead {
            self.agents[index].start().await;
        }
        let victim = victim.filter(|_| victim != dead)?;
        self.agents[victim].kill().await;
        self.kills += 1;
        Some(victim)
    }

    async fn coordinator(&self) -> Option<String> {
        let ledger = self.server.request(Method::GET, &format!("{LEASES}/{LEDGER_LEASE}"), &Value::Null).await.ok()?;
        ledger["spec"]["holderIdentity"].as_str().map(str::to_owned)
    }
}

async fn set_tag(server: &ApiServer, tag: &str) {
    server.set_override("image", &format!("images: {{kubeProxy: 'registry.example.com/kube-proxy:{tag}'}}")).await;
}

fn has_arrived(agent: &Agent, tag: &str) -> bool {
    let node = agent.node();
    let confirmed = node.serving().any(|(pod, revision)| {
        revision.image.ends_with(tag) && node.folders.get(pod).is_some_and(|folder| folder.confirmed)
    });
    confirmed && node.manifests.len() == 1
}
