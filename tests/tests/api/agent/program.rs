//! The agent as a program, with real files, and no kubelet or runtime.

use std::{fs, path::Path};

use anyhow::{Context, ensure};
use kproxy_tests::{agent_program::NodeFolder, program::built, wait};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;

use super::*;

async fn until_logged(log: &Path, words: &str) -> String {
    wait::until(words, async || {
        let text = fs::read_to_string(log)?;
        ensure!(text.contains(words), text);
        Ok(text)
    })
    .await
}

#[tokio::test]
async fn a_second_agent_waits_until_sigterm_has_ended_the_first_and_then_changes_nothing() {
    let server = ApiServer::shared().await;
    let node = NodeFolder::new(&server, "n1").await;
    let mut first = node.start(&built("kproxy-agent"), "first.log");
    let manifest = wait::until("a manifest", async || {
        let mut files = fs::read_dir(node.path().join("manifests"))?.flatten();
        files.find(|file| file.file_name().to_string_lossy().starts_with("kproxy-")).context("none yet")
    })
    .await;
    let written = fs::read_to_string(manifest.path()).unwrap();
    let pod: Value = serde_saphyr::from_str(&written).unwrap();
    assert_eq!(pod["spec"]["containers"][0]["image"], DEFAULT_IMAGE);
    server
        .request(http::Method::POST, "/api/v1/namespaces/kube-system/pods?dryRun=All&fieldValidation=Strict", &pod)
        .await
        .unwrap();

    let _second = node.start(&built("kproxy-agent"), "second.log");
    let waiting = until_logged(&node.path().join("second.log"), "another agent").await;
    assert_eq!(waiting.lines().count(), 2, "{waiting}");
    kill(Pid::from_raw(first.id().unwrap().cast_signed()), Signal::SIGTERM).unwrap();
    assert!(first.wait().await.unwrap().success());

    let log = until_logged(&node.path().join("second.log"), "does not answer").await;
    assert_eq!(fs::read_to_string(manifest.path()).unwrap(), written);
    assert_eq!(fs::read_dir(node.path().join("manifests")).unwrap().count(), 1);
    assert!(log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()), "{log}");
    let token =
        fs::read_to_string(node.path().join("state/credentials/token")).unwrap_or_else(|_| "no token yet".into());
    assert!(!log.contains(&token));
}

#[tokio::test]
async fn an_agent_that_is_told_to_stop_leaves_the_condition_unknown() {
    let server = ApiServer::shared().await;
    let node = NodeFolder::new(&server, "n1").await;
    let agent = node.start(&built("kproxy-agent"), "agent.log");
    node::until_condition(&server, "False").await;
    kill(Pid::from_raw(agent.id().unwrap().cast_signed()), Signal::SIGTERM).unwrap();
    assert_eq!(node::until_condition(&server, "Unknown").await["reason"], "AgentStopped");
}
