//! A Service that gets a new endpoint twice a second, and a client that asks it which one it reaches.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::ensure;
use http::Method;
use kproxy_tests::{
    api_server::{ApiServer, json_request},
    program::run,
    wait,
};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    process::Command,
    task::JoinSet,
    time::{interval, timeout},
};

use crate::node::{ADDRESS, PATIENCE, SLICES, create_service};

const CLUSTER_IP: &str = "10.96.0.80";
const BETWEEN_ENDPOINTS: Duration = Duration::from_millis(500);
const BETWEEN_REQUESTS: Duration = Duration::from_millis(20);
const ANSWER_WITHIN: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default)]
pub struct Sample {
    /// The longest that a new endpoint waited.
    pub lag_s: f64,
    /// The longest time with no answer.
    pub gap_s: f64,
    pub failed: u32,
    pub requests: u32,
}

#[derive(Default)]
struct State {
    published: Vec<Instant>,
    /// How many of those the rules have reached.
    seen: usize,
    answered: Option<Instant>,
    sample: Sample,
}

pub struct Client {
    state: Arc<Mutex<State>>,
    _tasks: JoinSet<()>,
}

impl Client {
    pub async fn start(server: &ApiServer) -> Self {
        create_service(&server.client(), "probe", Some(CLUSTER_IP)).await;
        let (state, mut tasks) = (Arc::<Mutex<State>>::default(), JoinSet::new());
        tasks.spawn(publish(server.client(), state.clone()));
        tasks.spawn(ask(state.clone()));
        Self { state, _tasks: tasks }
    }

    /// From rules that have caught up, until they have again.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> Sample {
        self.catches_up().await;
        // What an earlier outage left there would fail each later request from the same port.
        run(Command::new("conntrack").arg("--flush"), "").await.success();
        self.catches_up().await;
        self.state.lock().expect("no panic").sample = Sample::default();
        work.await;
        self.catches_up().await;
        self.state.lock().expect("no panic").sample
    }

    async fn catches_up(&self) {
        let goal = self.state.lock().expect("no panic").published.len() + 2;
        wait::within(PATIENCE, "the rules", async || {
            ensure!(self.state.lock().expect("no panic").seen >= goal, "they lag");
            Ok(())
        })
        .await;
    }
}

async fn publish(api: kube::Client, state: Arc<Mutex<State>>) {
    let (mut ticks, mut endpoints) = (interval(BETWEEN_ENDPOINTS), JoinSet::new());
    for number in 1u64.. {
        ticks.tick().await;
        let listener = TcpListener::bind((ADDRESS, 0)).await.expect("a port");
        let patch = json!({"ports": [{"name": "", "port": listener.local_addr().expect("its address").port()}]});
        let shared = state.clone();
        endpoints.spawn(async move {
            // One that the rules have left behind gives its port back.
            while shared.lock().expect("no panic").seen < usize::try_from(number).expect("few") + 100 {
                if let Ok(Ok((mut client, _))) = timeout(ANSWER_WITHIN * 10, listener.accept()).await {
                    let _ = client.write_u64(number).await;
                }
            }
        });
        api.request_text(json_request(Method::PATCH, &format!("{SLICES}/probe"), &patch)).await.expect("a patch");
        state.lock().expect("no panic").published.push(Instant::now());
    }
}

/// Each request is a task of its own, so that one with no answer holds up no other.
async fn ask(state: Arc<Mutex<State>>) {
    let mut ticks = interval(BETWEEN_REQUESTS);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        let state = state.clone();
        tokio::spawn(async move {
            let answer =
                timeout(ANSWER_WITHIN, async { TcpStream::connect((CLUSTER_IP, 80)).await?.read_u64().await }).await;
            state.lock().expect("no panic").note(answer.ok().and_then(Result::ok));
        });
    }
}

impl State {
    fn note(&mut self, endpoint: Option<u64>) {
        let since = |time: Option<&Instant>| time.map_or(0.0, |time| time.elapsed().as_secs_f64());
        let sample = &mut self.sample;
        sample.requests += 1;
        sample.lag_s = sample.lag_s.max(since(self.published.get(self.seen)));
        sample.gap_s = sample.gap_s.max(since(self.answered.as_ref()));
        match endpoint.and_then(|number| usize::try_from(number).ok()) {
            Some(number) => (self.seen, self.answered) = (self.seen.max(number), Some(Instant::now())),
            None => sample.failed += 1,
        }
    }
}
