//! Waiting on a condition.

use std::time::{Duration, Instant};

use anyhow::Result;

/// Long enough for a busy machine. Only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Asks `probe` until it succeeds, and returns its value.
///
/// # Panics
/// After [`PATIENCE`], with `what` and the last error.
pub async fn until<T>(what: &str, probe: impl AsyncFnMut() -> Result<T>) -> T {
    within(PATIENCE, what, probe).await
}

/// [`until`] with another limit.
pub async fn within<T>(limit: Duration, what: &str, mut probe: impl AsyncFnMut() -> Result<T>) -> T {
    let start = Instant::now();
    loop {
        match tokio::time::timeout(limit, probe()).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(value) => return value,
            Err(error) if start.elapsed() > limit => panic!("waited {limit:?} for {what}: {error:#}"),
            Err(_) => {}
        }
        let pause = (start.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(250));
        tokio::time::sleep(pause).await;
    }
}
