//! The node's rules, for a bug report.

use std::{
    fs::File,
    io::{self, Read},
};

use kproxy_gate::{Layout, PodId, Report, files};
use kproxy_proto::GetRulesResponse;
use tonic::Status;

use crate::gate_request;

const PIECE_BYTES: u64 = 64 << 10;

/// In pieces, as a large node's would double the agent's memory.
pub async fn list(layout: &Layout) -> Result<impl Iterator<Item = Result<GetRulesResponse, Status>> + use<>, Status> {
    let pod = able_gate(layout).map_err(Status::failed_precondition)?;
    let answer = layout.listing(&pod);
    let open = async {
        gate_request::ask(&layout.listing_request(&pod), &(), &answer).await?;
        let file = File::open(&answer)?;
        files::remove(&answer).map(|()| file)
    };
    let failed = |error: io::Error| Status::aborted(format!("the gate of pod {pod} did not list the rules: {error}"));
    let file = open.await.map_err(failed)?;
    Ok(std::iter::from_fn(move || {
        let mut data = Vec::new();
        match (&file).take(PIECE_BYTES).read_to_end(&mut data) {
            Ok(0) => None,
            read => Some(read.map(|_| GetRulesResponse { data }).map_err(Status::from)),
        }
    }))
}

/// The one whose kube-proxy runs, if it can: its image has the tools that wrote the rules.
fn able_gate(layout: &Layout) -> Result<PodId, &'static str> {
    let names = files::names_in(&layout.pods()).unwrap_or_default();
    let pods = names.into_iter().flat_map(PodId::try_from).filter(|pod| files::is_locked(&layout.presence(pod)));
    let gates = pods.map(|pod| (files::read_json::<Report>(&layout.report(&pod)).unwrap_or_default(), pod));
    match gates.max_by_key(|(report, _)| (report.keeps_logs, report.running_since)) {
        Some((report, pod)) if report.keeps_logs => Ok(pod),
        Some(_) => Err("this pod's gate is too old to list the rules; `kproxyctl rollout restart` brings the new one"),
        None => Err("only kproxy's kube-proxy pod may read the rules, and none runs here"),
    }
}
