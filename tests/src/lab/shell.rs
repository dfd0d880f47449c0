//! Commands in the lab's network, where `lab`, `kubectl`, `helm`, `crane` and `kproxyctl` are on PATH.

use anyhow::{Result, ensure};
use tokio::process::Command;

use crate::program::{Ended, in_repository, run};

const LAB: &str = "tests/lab/lab";
/// Ends a script that hangs. The slowest, `stale`, gives up sooner.
const SECONDS_AT_MOST: &str = "600";

pub(super) async fn lab(verb: &str, settings: &[(&str, &str)]) -> Ended {
    run(Command::new(in_repository(LAB)).arg(verb).envs(settings.iter().copied()), "").await
}

/// One of the running lab's. It is read each time, as an upgrade changes it.
pub(super) fn setting(name: &str) -> String {
    let asked =
        std::process::Command::new(in_repository(LAB)).args(["setting", name]).output().expect("the lab's script");
    assert!(asked.status.success(), "{}", String::from_utf8_lossy(&asked.stderr));
    String::from_utf8_lossy(&asked.stdout).trim().to_owned()
}

/// Runs a bash script, which ends at its first failing command.
pub async fn try_sh(script: &str) -> Ended {
    // On standard input, as an argument is limited to 128 KiB. The braces have it all read before any of it runs.
    let mut bash = Command::new(in_repository(LAB));
    bash.args(["run", "timeout", SECONDS_AT_MOST, "bash", "-eo", "pipefail"]);
    run(&mut bash, &format!("{{\n{script}\n}} </dev/null")).await
}

/// The output of a script that must succeed.
pub async fn sh(script: &str) -> String {
    output(try_sh(script).await).unwrap_or_else(|error| panic!("`{script:.2000}` {error}"))
}

pub(super) fn output(ended: Ended) -> Result<String> {
    ensure!(ended.code == Some(0), "ended with {:?}:\n{}{}", ended.code, ended.stdout, ended.stderr);
    Ok(ended.stdout.trim().to_owned())
}

/// Lets a script print to the terminal. It blocks, so that it can be called while a panic unwinds.
pub(super) fn show(script: &str) {
    let mut bash = std::process::Command::new(in_repository(LAB));
    if let Err(error) =
        bash.args(["run", "timeout", "60", "bash", "-c", script]).stdin(std::process::Stdio::null()).status()
    {
        eprintln!("cannot run `{script}`: {error}");
    }
}

/// `text` as one word of a script.
pub fn quote(text: &str) -> String {
    shlex::try_quote(text).expect("scripts hold no NUL").into_owned()
}
