//! What other proxy modes have left in the kernel.

use std::io;

use kproxy_gate::{Layout, PodId, ProxyMode, Record, Report, files};
use kproxy_proto::{Phase, Status};

use crate::gate_request;

/// `None` where there is no kube-proxy of ours, or a change of it is under way.
pub async fn find(layout: &Layout, status: &Status) -> Option<Result<String, String>> {
    let mode = ProxyMode::named(&status.proxy_mode)?;
    let record: Record = files::read_json(&layout.record()).ok()?;
    let is_draining = status.pending.as_ref().is_some_and(|pending| pending.phase() == Phase::Draining);
    let pod = record.settled.filter(|_| record.trial.is_none() && !is_draining)?;
    let report: Report = files::read_json(&layout.report(&pod)).ok()?;
    let found = match report.handles_rules {
        true => ask(layout, &pod, mode).await,
        // A gate from an earlier release cannot look. This much shows without it.
        false => Ok(Vec::from_iter(
            has_ipvs_link().then(|| "the link kube-ipvs0".into()).filter(|_| mode != ProxyMode::Ipvs),
        )),
    };
    Some(match found {
        Ok(found) if !found.is_empty() => Err(format!("beside the {mode} rules, they have left {}", found.join(", "))),
        Ok(_) if report.handles_rules => Ok("have left nothing".into()),
        Ok(_) => Ok("none is seen; this pod's gate is too old to read the rules".into()),
        Err(error) => Err(format!("the gate did not say what they have left: {error}")),
    })
}

fn has_ipvs_link() -> bool {
    std::fs::read_to_string("/proc/net/dev").is_ok_and(|links| links.contains("kube-ipvs0:"))
}

async fn ask(layout: &Layout, pod: &PodId, mode: ProxyMode) -> io::Result<Vec<String>> {
    let answer = layout.leftovers(pod);
    gate_request::ask(&layout.leftovers_request(pod), &mode, &answer).await?;
    files::read_json(&answer)
}
