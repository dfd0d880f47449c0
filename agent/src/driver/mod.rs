//! Feeds the reconciler with events, and carries out its effects. It decides nothing.

mod announce;
mod images;
mod tasks;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use futures::FutureExt;
use kproxy_fleet::{Grant, NodeRef, Report, update};
use kproxy_gate::{BootTime, files};
use kproxy_node::{Disk, credentials};
use kproxy_policy::Rollout;
use kproxy_proto::{GetConfigResponse, HistoryEntry, Status};
use kproxy_reconciler::{self as reconciler, Config, Effect, Entry, Event, Failure, Reconciler, Time, Watches};
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::{AbortHandle, JoinSet},
};

use self::tasks::Tasks;
use crate::{
    cluster::{Api, Chosen, address, events, node::SignOff, snapshots},
    doctor,
    handle::{Handle, Request},
    host::Host,
    settings::{Settings, VERSION},
};

const EVENTS_WAITING: usize = 32;

struct Driver<D, H> {
    reconciler: Reconciler,
    settings: Settings,
    api: Api,
    disk: D,
    tasks: Tasks<H>,
    /// What watches the cluster, posts Events and keeps the Lease. They end with the driver.
    services: JoinSet<()>,
    /// The Node's UID that the Lease is kept for.
    fleet: Option<(String, AbortHandle)>,
    inbox: Inbox,
    outbox: Outbox,
    replies: BTreeMap<u64, oneshot::Sender<Result<(), Failure>>>,
}

struct Inbox {
    watches: watch::Receiver<Watches>,
    changes: watch::Receiver<()>,
    route: watch::Receiver<Chosen>,
    grant: watch::Receiver<Grant>,
    requests: mpsc::Receiver<Request>,
}

struct Outbox {
    status: watch::Sender<Arc<Status>>,
    config: watch::Sender<Option<Arc<GetConfigResponse>>>,
    history: watch::Sender<Arc<Vec<HistoryEntry>>>,
    heartbeat: watch::Sender<BootTime>,
    report: watch::Sender<Option<Report>>,
    rollout: watch::Sender<Rollout>,
    grant: watch::Sender<Grant>,
    events: mpsc::Sender<(Entry, String)>,
}

/// Returns once the handle has a status. The future drives the reconciler from then on, and never ends. It writes to
/// the disk as it goes, so it should have a thread to itself.
pub async fn start<D: Disk + Send + 'static, H: Host>(
    settings: Settings,
    disk: D,
    host: H,
) -> anyhow::Result<(Handle, impl Future<Output = ()> + Send, SignOff)> {
    let (chosen, mut route) = watch::channel(address::best(&host.kubelet().borrow()));
    route.mark_changed();
    let (api, host) = (Api::new(&settings.api, route.clone())?, Arc::new(host));
    let (watched, watches) = watch::channel(Watches::default());
    let ((events, entries), (request_sender, requests)) = (mpsc::channel(EVENTS_WAITING), mpsc::channel(16));
    let (status, config, history, heartbeat, report, rollout, grant) = Default::default();
    let outbox = Outbox { status, config, history, heartbeat, report, rollout, grant, events };

    let sign_off = SignOff { api: api.clone(), node: settings.node.clone() };
    let examined = Arc::new((api.clone(), settings.clone(), host.clone(), outbox.status.subscribe()));
    let needs = Arc::new((api.clone(), host.clone(), outbox.config.subscribe()));
    let handle = Handle {
        list_images: Arc::new(move |check| {
            let (api, host, config) = (*needs).clone();
            let config = config.borrow().clone();
            async move { images::list(&api, &*host, config.as_deref(), check).await }.boxed()
        }),
        status: outbox.status.subscribe(),
        heartbeat: outbox.heartbeat.subscribe(),
        config: outbox.config.subscribe(),
        history: outbox.history.subscribe(),
        requests: request_sender,
        diagnose: Arc::new(move || {
            let (api, settings, host, status) = (*examined).clone();
            let status = status.borrow().clone();
            async move { doctor::diagnose(&api, &settings, &*host, &status).await }.boxed()
        }),
    };
    let mut driver = Driver {
        reconciler: Reconciler::new(Config {
            node: settings.node.clone(),
            static_pod_dir: host.kubelet().borrow().static_pods.clone().map(|it| it.on_host).unwrap_or_default(),
            api_server: api.route().ok().map(|route| route.to_string()),
            version: VERSION.into(),
            seed: fastrand::u64(..),
        }),
        tasks: Tasks::new(api.clone(), settings.clone(), host.clone()),
        inbox: Inbox { watches, changes: host.changes(), route, grant: outbox.grant.subscribe(), requests },
        services: JoinSet::new(),
        fleet: None,
        replies: BTreeMap::new(),
        settings: settings.clone(),
        api: api.clone(),
        disk,
        outbox,
    };
    driver.handle(credentials::read_token(&settings.layout).map_or(Event::Tick, Event::TokenFound));
    let known_version = driver.reconciler.server_version();
    driver.services.spawn(events::post(api.clone(), settings.node.clone(), entries));
    driver.services.spawn(address::choose(
        api.clone(),
        settings.node.clone(),
        host.kubelet(),
        watched.subscribe(),
        chosen,
    ));
    driver.services.spawn(snapshots::gather(api, settings, known_version, watched));
    while handle.status.borrow().node.is_empty() {
        driver.step().await;
    }
    let drive = async move {
        loop {
            driver.step().await;
        }
    };
    Ok((handle, drive, sign_off))
}

impl<D: Disk, H: Host> Driver<D, H> {
    async fn step(&mut self) {
        let inbox = &mut self.inbox;
        // Every arm is cancel safe.
        let event = tokio::select! {
            Ok(()) = inbox.watches.changed() => Event::Watches(inbox.watches.borrow_and_update().clone()),
            Ok(()) = inbox.changes.changed() => Event::FilesChanged,
            Ok(()) = inbox.route.changed() => {
                let route = inbox.route.borrow_and_update().clone();
                announce::route(&route);
                Event::RouteChosen(route.ok().map(|route| route.to_string()))
            }
            Ok(()) = inbox.grant.changed() => Event::Grant(inbox.grant.borrow_and_update().clone()),
            Some(Request { action, caller, reply }) = inbox.requests.recv() => {
                let id = self.replies.last_key_value().map_or(0, |(last, _)| last + 1);
                self.replies.insert(id, reply);
                Event::Request(reconciler::Request { id, action, caller })
            }
            event = self.tasks.next() => event,
            () = tokio::time::sleep(self.reconciler.wake_at().since(BootTime::now())) => Event::Tick,
        };
        self.handle(event);
    }

    /// Also handles the answers of the effects that follow, until there are none.
    fn handle(&mut self, event: Event) {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            for effect in self.reconciler.handle(event, Time { boot: BootTime::now(), wall: jiff::Timestamp::now() }) {
                events.extend(self.carry_out(effect));
            }
        }
        self.outbox.heartbeat.send_replace(BootTime::now());
    }

    fn carry_out(&mut self, effect: Effect) -> Option<Event> {
        let (outbox, Settings { layout, ca_file, .. }) = (&self.outbox, &self.settings);
        match effect {
            Effect::Disk(effect) => return Some(self.disk.carry_out(effect)),
            Effect::WriteCredentials(token) => {
                let written = match token {
                    Some(token) => credentials::write(layout, &token, self.api.route().ok().as_ref(), ca_file),
                    None => files::remove(&layout.credentials()),
                };
                return Some(Event::CredentialsWritten(written.map_err(|error| error.to_string())));
            }
            Effect::Start(task) => self.tasks.start(task),
            Effect::JoinFleet { node_uid, rollout } => {
                update(&outbox.rollout, rollout);
                self.join_fleet(node_uid);
            }
            Effect::Report(report) => update(&outbox.report, Some(*report)),
            Effect::Status(status) => {
                announce::changes(&outbox.status.borrow(), &status);
                update(&outbox.status, status.into());
            }
            Effect::Config(config) => _ = outbox.config.send_replace(config.map(Into::into)),
            Effect::History(history) => update(&outbox.history, history.into()),
            Effect::Announce(entry, node_uid) => {
                announce::entry(&entry);
                if let Some(uid) = node_uid {
                    let _ = outbox.events.try_send((entry, uid));
                }
            }
            Effect::Reply(id, outcome) => _ = self.replies.remove(&id).map(|reply| reply.send(outcome)),
            Effect::Leave => self.services.abort_all(),
        }
        None
    }

    /// A Node that was registered again has lost its Lease.
    fn join_fleet(&mut self, uid: String) {
        if self.fleet.as_ref().is_some_and(|(known, _)| *known == uid) {
            return;
        }
        self.fleet.take().inspect(|(_, task)| task.abort());
        let (node, outbox) = (NodeRef { name: self.settings.node.clone(), uid: uid.clone() }, &self.outbox);
        let (report, rollout) = (outbox.report.subscribe(), outbox.rollout.subscribe());
        let member = kproxy_fleet::participate(self.api.client(), node, report, rollout, outbox.grant.clone());
        self.fleet = Some((uid, self.services.spawn(member)));
    }
}
