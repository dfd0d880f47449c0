//! What every command shares.

use crate::Machine;

#[tokio::test]
async fn wrong_usage_exits_with_2() {
    for (arguments, words) in [
        ("validate", "<FILE>"),
        ("status -o xml", "json"),
        ("plan --offline --server-version 1.34", "whole version"),
        ("unmanage --for 2", "a number and a unit"),
        ("unmanage --for 0s", "longer than zero"),
        ("debug --v 4", "--for"),
        ("debug --for 10m", "--v"),
        ("debug --for 10m --v 4 a.yaml", "cannot be used with"),
        ("debug --for 10m --end", "cannot be used with"),
        ("debug --for 8d --v 4", "7 days"),
        ("bundle", "--file"),
        ("status --node ../secrets", "a node's name"),
        ("uninstall --node worker-1", "concerns the cluster"),
        ("adopt worker-1 --retire-provider", "goes with ALL"),
        ("override add ALL worker-1", "not both"),
    ] {
        Machine::new().run(arguments).await.expect(2, &[], &[words]);
    }
}

#[tokio::test]
async fn as_a_plugin_it_calls_itself_kubectl_kproxy() {
    let output = Machine::new().command("plan --help").arg0("/usr/bin/kubectl-kproxy").output().await.unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("Usage: kubectl kproxy plan"));
}

#[tokio::test]
async fn a_closed_pipe_is_no_failure() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let machine = Machine::new();
    let output = machine.command("completion bash").stdout(writer).spawn().unwrap().wait_with_output().await.unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[tokio::test]
async fn a_broken_kubeconfig_is_not_quoted() {
    let machine = Machine::new();
    machine.file("config", "users: [{user: {token: s3cret}, name: [");
    let ended = machine.run("plan --kubeconfig config").await.expect(1, &[], &["kubeconfig", "hint: "]);
    assert!(!ended.stderr.contains("s3cret"));
}
