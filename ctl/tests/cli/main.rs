//! kproxyctl as a program, where it needs no cluster.

mod logs;
mod node;
mod offline;
mod tunnel;
mod usage;

use std::{fs, process::Stdio};

use serde_json::Value;
use tempfile::TempDir;
use tokio::{io::AsyncWriteExt, process::Command};

/// A folder that is kproxyctl's home, working folder and node.
struct Machine(TempDir);

#[derive(Debug)]
struct Ended {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Machine {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn layout(&self) -> kproxy_gate::Layout {
        kproxy_gate::Layout { state: self.0.path().join("state"), run: self.0.path().join("run") }
    }

    fn file(&self, name: &str, text: impl AsRef<[u8]>) -> &Self {
        fs::write(self.0.path().join(name), text).unwrap();
        self
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kproxyctl"));
        command
            .args(shlex::split(arguments).unwrap())
            .current_dir(self.0.path())
            .env_clear()
            .env("HOME", self.0.path());
        command.env("KPROXY_STATE_DIR", self.layout().state).env("KPROXY_RUN_DIR", self.layout().run);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        command
    }

    async fn run(&self, arguments: &str) -> Ended {
        self.feed(arguments, "").await
    }

    async fn feed(&self, arguments: &str, input: &str) -> Ended {
        let mut child = self.command(arguments).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
        let output = child.wait_with_output().await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ended { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Ended {
    /// Checks the exit status, and that standard output and standard error hold these words.
    #[track_caller]
    fn expect(self, code: i32, stdout: &[&str], stderr: &[&str]) -> Self {
        let holds = |text: &str, words: &[&str]| words.iter().all(|word| text.contains(word));
        let as_expected = self.code == Some(code) && holds(&self.stdout, stdout) && holds(&self.stderr, stderr);
        assert!(as_expected, "exit {:?}\n{}\n-- standard error:\n{}", self.code, self.stdout, self.stderr);
        self
    }

    #[track_caller]
    fn json(self, code: i32) -> Value {
        serde_json::from_str(&self.expect(code, &[], &[]).stdout).unwrap()
    }
}
