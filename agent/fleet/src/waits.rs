//! Ways to wait.

use std::{
    future::pending,
    time::{Duration, Instant},
};

use tokio::sync::watch;

/// Waits that double, and that no two nodes share.
pub struct Waits {
    next: Duration,
    longest: Duration,
}

impl Waits {
    pub fn up_to(longest: Duration) -> Self {
        Self { next: Duration::from_secs(1), longest }
    }

    pub async fn sleep(&mut self) {
        let wait = self.next.mul_f64(0.5 + fastrand::f64());
        self.next = (self.next * 2).min(self.longest);
        tokio::time::sleep(wait).await;
    }
}

/// With no deadline, never returns.
pub async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => pending().await,
    }
}

/// Once the sender is gone, never returns.
pub async fn next_change<T>(receiver: &mut watch::Receiver<T>) {
    if receiver.changed().await.is_err() {
        pending().await
    }
}
