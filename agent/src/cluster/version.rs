//! The API server's version, which cannot be watched, and on which servers disagree in mid-upgrade.

use std::time::Duration;

use kproxy_fleet::backoff;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use super::client::{Api, call};

const INTERVAL: Duration = Duration::from_secs(3600);
const WHILE_SERVERS_DISAGREE: Duration = Duration::from_secs(60);
const AGREEING_READS: usize = 5;
const BETWEEN_READS: Duration = Duration::from_secs(1);

/// `Err` only while no version is known at all.
pub async fn follow(api: &Api, reconnected: &Notify, version: watch::Sender<Option<Result<String, String>>>) {
    let mut wait = backoff(Duration::from_secs(16));
    while !matches!(*version.borrow(), Some(Ok(_))) {
        version.send_replace(Some(read(api).await.map_err(|error| error.to_string())));
        if matches!(*version.borrow(), Some(Err(_))) {
            sleep(wait()).await;
        }
    }
    let mut pause = INTERVAL;
    loop {
        let _ = timeout(pause, reconnected.notified()).await;
        pause = match read(api).await {
            Ok(read) if version.borrow().as_ref().and_then(|known| known.as_ref().ok()) == Some(&read) => INTERVAL,
            Ok(read) if all_agree(api, &read).await => {
                version.send_replace(Some(Ok(read)));
                INTERVAL
            }
            _ => WHILE_SERVERS_DISAGREE,
        };
    }
}

/// Each read has a connection of its own, or all would reach the same server.
async fn all_agree(api: &Api, version: &str) -> bool {
    for _ in 1..AGREEING_READS {
        sleep(BETWEEN_READS).await;
        let Ok(api) = api.afresh() else { return false };
        if !read(&api).await.is_ok_and(|read| read == version) {
            return false;
        }
    }
    true
}

async fn read(api: &Api) -> anyhow::Result<String> {
    Ok(call(api.client().apiserver_version()).await?.git_version)
}
