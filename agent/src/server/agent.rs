//! `kproxy.v1.AgentService`: reads come from snapshots, and actions go to the driver.

use std::{io, sync::Arc};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use kproxy_gate::Layout;
use kproxy_node::logs;
use kproxy_proto::{self as proto, agent_service_server::AgentService, withhold};
use tokio::{
    net::unix::UCred,
    sync::{Mutex, oneshot},
};
use tonic::{Request, Response, Status};

use super::{arguments, liveness, rules};
use crate::handle::{self, Action, Failure, Handle};

type Reply<T> = Result<Response<T>, Status>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Control,
    ReadOnly,
}

pub struct Agent {
    handle: Handle,
    layout: Layout,
    access: Access,
    /// For the calls that put the API server, the runtime or a gate to work: they run one at a time.
    diagnosing: Mutex<()>,
}

impl Agent {
    pub fn new(handle: Handle, layout: Layout, access: Access) -> Self {
        Self { handle, layout, access, diagnosing: Mutex::default() }
    }

    /// The caller's credentials, if it may act.
    fn authorize<T>(&self, request: &Request<T>) -> Result<String, Status> {
        match (self.access, request.extensions().get::<UCred>()) {
            (Access::Control, Some(peer)) => {
                // A process outside the agent's PID namespace has the id 0.
                let pid = peer.pid().filter(|pid| *pid != 0).map(|pid| format!(" pid={pid}"));
                Ok(format!("uid={} gid={}{}", peer.uid(), peer.gid(), pid.unwrap_or_default()))
            }
            _ => Err(Status::permission_denied(
                "the status socket does not serve this: call it on control.sock, as root",
            )),
        }
    }

    /// Returns the status that shows the outcome.
    async fn act(&self, caller: String, action: Action) -> Result<Option<proto::Status>, Status> {
        let (reply, outcome) = oneshot::channel();
        liveness::current(&self.handle).map_err(Status::unavailable)?;
        let sent = self.handle.requests.send(handle::Request { action, caller, reply }).await;
        sent.map_err(|_| Status::unavailable(liveness::STOPPING))?;
        match outcome.await {
            Ok(Ok(())) => Ok(Some(proto::Status::clone(&self.handle.status.borrow()))),
            Ok(Err(Failure::Refused(message))) => Err(Status::failed_precondition(message)),
            Ok(Err(Failure::Failed(message))) => Err(Status::aborted(message)),
            Err(_) => Err(Status::unavailable("the agent stopped before it knew the outcome: check the status")),
        }
    }
}

fn served(status: liveness::Current, access: Access) -> Result<Option<proto::Status>, Status> {
    let mut status = Arc::unwrap_or_clone(status.map_err(Status::unavailable)?);
    if access == Access::ReadOnly {
        withhold::log(&mut status);
    }
    Ok(Some(status))
}

#[tonic::async_trait]
impl AgentService for Agent {
    type WatchStatusStream = BoxStream<'static, Result<proto::WatchStatusResponse, Status>>;
    type GetLogsStream = BoxStream<'static, Result<proto::GetLogsResponse, Status>>;
    type GetRulesStream = BoxStream<'static, Result<proto::GetRulesResponse, Status>>;

    async fn get_status(&self, _: Request<proto::GetStatusRequest>) -> Reply<proto::GetStatusResponse> {
        Ok(Response::new(proto::GetStatusResponse { status: served(liveness::current(&self.handle), self.access)? }))
    }

    async fn watch_status(&self, _: Request<proto::WatchStatusRequest>) -> Reply<Self::WatchStatusStream> {
        let (snapshots, access) = (liveness::follow(&self.handle), self.access);
        let response = move |status| Ok(proto::WatchStatusResponse { status: served(status, access)? });
        Ok(Response::new(snapshots.map(response).boxed()))
    }

    async fn get_config(&self, _: Request<proto::GetConfigRequest>) -> Reply<proto::GetConfigResponse> {
        let Some(mut config) = self.handle.config.borrow().as_deref().cloned() else {
            return Err(Status::unavailable("the node does not know yet what it should run: the status says why"));
        };
        if self.access == Access::ReadOnly {
            withhold::environment(&mut config);
        }
        Ok(Response::new(config))
    }

    async fn get_history(&self, _: Request<proto::GetHistoryRequest>) -> Reply<proto::GetHistoryResponse> {
        let mut entries = self.handle.history.borrow().to_vec();
        if self.access == Access::ReadOnly {
            withhold::details(&mut entries);
        }
        Ok(Response::new(proto::GetHistoryResponse { entries }))
    }

    async fn diagnose(&self, request: Request<proto::DiagnoseRequest>) -> Reply<proto::DiagnoseResponse> {
        self.authorize(&request)?;
        let _turn = self.diagnosing.lock().await;
        Ok(Response::new(proto::DiagnoseResponse { checks: (self.handle.diagnose)().await }))
    }

    async fn get_logs(&self, request: Request<proto::GetLogsRequest>) -> Reply<Self::GetLogsStream> {
        self.authorize(&request)?;
        let reader =
            logs::Reader::open(self.layout.clone(), request.into_inner()).map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => Status::not_found(error.to_string()),
                _ => Status::unavailable(error.to_string()),
            })?;
        let pieces = stream::unfold(reader, |mut reader| async move { Some((Ok(reader.next().await?), reader)) });
        Ok(Response::new(pieces.boxed()))
    }

    async fn get_rules(&self, request: Request<proto::GetRulesRequest>) -> Reply<Self::GetRulesStream> {
        self.authorize(&request)?;
        let _turn = self.diagnosing.lock().await;
        Ok(Response::new(stream::iter(rules::list(&self.layout).await?).boxed()))
    }

    async fn list_images(&self, request: Request<proto::ListImagesRequest>) -> Reply<proto::ListImagesResponse> {
        self.authorize(&request)?;
        let _turn = self.diagnosing.lock().await;
        let images = (self.handle.list_images)(request.get_ref().check).await.map_err(Status::unavailable)?;
        Ok(Response::new(proto::ListImagesResponse { images }))
    }

    async fn start_debug(&self, request: Request<proto::StartDebugRequest>) -> Reply<proto::StartDebugResponse> {
        let status = self.act(self.authorize(&request)?, arguments::debug(request.into_inner())?).await?;
        Ok(Response::new(proto::StartDebugResponse { status }))
    }

    async fn end_debug(&self, request: Request<proto::EndDebugRequest>) -> Reply<proto::EndDebugResponse> {
        let status = self.act(self.authorize(&request)?, Action::EndDebug).await?;
        Ok(Response::new(proto::EndDebugResponse { status }))
    }

    async fn restart(&self, request: Request<proto::RestartRequest>) -> Reply<proto::RestartResponse> {
        let status = self.act(self.authorize(&request)?, Action::Restart { force: request.get_ref().force }).await?;
        Ok(Response::new(proto::RestartResponse { status }))
    }

    async fn rollback(&self, request: Request<proto::RollbackRequest>) -> Reply<proto::RollbackResponse> {
        let status = self.act(self.authorize(&request)?, Action::Rollback).await?;
        Ok(Response::new(proto::RollbackResponse { status }))
    }

    async fn retry(&self, request: Request<proto::RetryRequest>) -> Reply<proto::RetryResponse> {
        let status = self.act(self.authorize(&request)?, Action::Retry).await?;
        Ok(Response::new(proto::RetryResponse { status }))
    }

    async fn unmanage(&self, request: Request<proto::UnmanageRequest>) -> Reply<proto::UnmanageResponse> {
        let status = self.act(self.authorize(&request)?, arguments::unmanage(request.into_inner())?).await?;
        Ok(Response::new(proto::UnmanageResponse { status }))
    }

    async fn manage(&self, request: Request<proto::ManageRequest>) -> Reply<proto::ManageResponse> {
        let status = self.act(self.authorize(&request)?, Action::Manage).await?;
        Ok(Response::new(proto::ManageResponse { status }))
    }

    async fn purge(&self, request: Request<proto::PurgeRequest>) -> Reply<proto::PurgeResponse> {
        self.act(self.authorize(&request)?, Action::Purge).await?;
        Ok(Response::new(proto::PurgeResponse {}))
    }
}
