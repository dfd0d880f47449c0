//! Gives freed memory back to the node.
//!
//! glibc keeps what a burst took, such as the reports of a rollout that this node coordinated, for as long as anything
//! lives above it on the heap.

use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(10);

pub async fn keep_trimmed() {
    loop {
        tokio::time::sleep(INTERVAL).await;
        #[cfg(target_env = "gnu")]
        #[expect(unsafe_code, reason = "it takes no pointer, and only releases pages that hold nothing")]
        unsafe {
            nix::libc::malloc_trim(0);
        }
    }
}
