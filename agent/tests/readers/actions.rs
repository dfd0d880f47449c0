//! Who may act, with which arguments, and how an outcome is reported.

use std::time::Duration;

use kproxy_agent::handle::{Action, Failure};
use kproxy_proto::*;
use nix::unistd::{getegid, geteuid};
use tonic::Code;

use crate::fixture::{Client, Servers};

const ACTIONS: [Action; 8] = [
    Action::Restart { force: true },
    Action::Rollback,
    Action::Retry,
    Action::Unmanage { reason: String::new(), duration: Some(Duration::from_secs(7200)) },
    Action::Manage,
    Action::Debug { documents: String::new(), duration: Duration::from_secs(600) },
    Action::EndDebug,
    Action::Purge,
];

async fn call(client: &mut Client, action: &Action) -> tonic::Result<()> {
    match action.clone() {
        Action::Restart { force } => client.restart(RestartRequest { force }).await.map(drop),
        Action::Rollback => client.rollback(RollbackRequest {}).await.map(drop),
        Action::Retry => client.retry(RetryRequest {}).await.map(drop),
        Action::Unmanage { reason, duration } => {
            let duration = duration.map(|duration| duration.try_into().unwrap());
            client.unmanage(UnmanageRequest { reason, duration }).await.map(drop)
        }
        Action::Manage => client.manage(ManageRequest {}).await.map(drop),
        Action::Debug { documents, duration } => {
            client.start_debug(StartDebugRequest { documents, duration: duration.try_into().ok() }).await.map(drop)
        }
        Action::EndDebug => client.end_debug(EndDebugRequest {}).await.map(drop),
        Action::Purge => client.purge(PurgeRequest {}).await.map(drop),
    }
}

#[tokio::test]
async fn each_action_reaches_the_owner_with_the_callers_credentials() {
    let (servers, mut driver) = Servers::start().await;
    let mut client = servers.control().await;
    for action in ACTIONS {
        let (outcome, ()) = tokio::join!(call(&mut client, &action), async {
            let request = driver.requests.recv().await.unwrap();
            assert_eq!(request.action, action);
            assert_eq!(request.caller, format!("uid={} gid={} pid={}", geteuid(), getegid(), std::process::id()));
            request.reply.send(Ok(())).unwrap();
        });
        outcome.unwrap();
    }
    assert_eq!(client.diagnose(DiagnoseRequest {}).await.unwrap().into_inner().checks[0].name, "runtime");
}

#[tokio::test]
async fn the_status_socket_refuses_every_action() {
    let (servers, driver) = Servers::start().await;
    let mut client = servers.read_only().await;
    for action in ACTIONS {
        assert_eq!(call(&mut client, &action).await.unwrap_err().code(), Code::PermissionDenied, "{action:?}");
    }
    assert_eq!(client.diagnose(DiagnoseRequest {}).await.unwrap_err().code(), Code::PermissionDenied);
    assert_eq!(client.get_logs(GetLogsRequest::default()).await.unwrap_err().code(), Code::PermissionDenied);
    assert_eq!(client.get_rules(GetRulesRequest {}).await.unwrap_err().code(), Code::PermissionDenied);
    assert_eq!(client.list_images(ListImagesRequest::default()).await.unwrap_err().code(), Code::PermissionDenied);
    assert!(driver.requests.is_empty());
}

#[tokio::test]
async fn each_failure_has_its_code() {
    let (servers, mut driver) = Servers::start().await;
    let mut client = servers.control().await;
    for (failure, code, message) in [
        (Some(Failure::Refused("it is unmanaged".into())), Code::FailedPrecondition, "it is unmanaged"),
        (Some(Failure::Failed("no sync:\n100% é".into())), Code::Aborted, "no sync:\n100% é"),
        (None, Code::Unavailable, "the agent stopped before it knew the outcome: check the status"),
    ] {
        let (outcome, ()) = tokio::join!(call(&mut client, &Action::Rollback), async {
            let request = driver.requests.recv().await.unwrap();
            if let Some(failure) = failure {
                request.reply.send(Err(failure)).unwrap();
            }
        });
        let error = outcome.unwrap_err();
        assert_eq!((error.code(), error.message()), (code, message));
    }
}

#[tokio::test]
async fn the_status_answers_during_an_action_and_the_reply_shows_the_outcome() {
    let (servers, mut driver) = Servers::start().await;
    let mut client = servers.control().await;
    let mut reader = client.clone();
    let (reply, ()) = tokio::join!(client.restart(RestartRequest::default()), async {
        let request = driver.requests.recv().await.unwrap();
        reader.get_status(GetStatusRequest {}).await.unwrap();
        driver.change(|status| status.reason = "restarted".into());
        request.reply.send(Ok(())).unwrap();
    });
    assert_eq!(reply.unwrap().into_inner().status.unwrap().reason, "restarted");
}

#[tokio::test]
async fn bad_arguments_never_reach_the_owner() {
    let (servers, driver) = Servers::start().await;
    let mut client = servers.control().await;
    let durations = [(0, 0), (-1, 0), (1, -1), (0, 1_000_000_000), (315_360_001, 0), (i64::MAX, i32::MAX)];
    let durations = durations.map(|(seconds, nanos)| (String::new(), Some(prost_types::Duration { seconds, nanos })));
    for (reason, duration) in durations.into_iter().chain([("é".repeat(513), None)]) {
        let error = client.unmanage(UnmanageRequest { reason, duration }).await.unwrap_err();
        assert_eq!(error.code(), Code::InvalidArgument, "{duration:?}");
    }
    assert!(driver.requests.is_empty());
}
