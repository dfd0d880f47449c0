//! Only the gate in kube-proxy's pod may read the rules. It is asked through one file, and answers in another.

use std::{io, path::Path, time::Duration};

use kproxy_gate::files;
use serde::Serialize;

const ANSWER_WITHIN: Duration = Duration::from_secs(20);
const INTERVAL: Duration = Duration::from_millis(50);

/// Returns once `answer` is there.
pub async fn ask(request: &Path, question: &impl Serialize, answer: &Path) -> io::Result<()> {
    files::remove(answer)?;
    files::write_json(request, question)?;
    let answered = async {
        while !answer.exists() {
            tokio::time::sleep(INTERVAL).await;
        }
    };
    Ok(tokio::time::timeout(ANSWER_WITHIN, answered).await?)
}
