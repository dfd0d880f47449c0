//! `rollout retry`.

use std::collections::BTreeSet;

use kube::Client;

use crate::{Error, FleetWatch, Grant, Ledger, Progress, Seat, state::Write};

/// Lifts every halt and has every failed node try again, from a new canary. Returns the nodes that this concerns.
pub async fn retry(client: Client) -> Result<BTreeSet<String>, Error> {
    let mut watch = FleetWatch::start(client).await?;
    let stuck = |seat: &Seat| {
        matches!(seat.report.progress, Progress::Failed { .. }) || seat.grant.halt_of(&seat.report.target).is_some()
    };
    let nodes = watch.fleet().seats.iter().filter(|(_, seat)| stuck(seat)).map(|(node, _)| node.clone()).collect();
    let stamp = format!("{:08x}", fastrand::u32(..));
    loop {
        let fleet = watch.fleet();
        let ledger = Ledger { halts: Vec::new(), retry: stamp.clone(), ..fleet.ledger.clone() };
        if watch.write_ledger(Write::ledger(fleet, &ledger, fleet.coordinator.as_deref())).await? {
            break;
        }
    }
    // Halted nodes call for no coordinator, so there may be none to tell them.
    loop {
        let fleet = watch.fleet();
        let grants = fleet.seats.iter().filter_map(|(node, seat)| {
            let grant = with_halt_and_retry(&fleet.ledger, seat, seat.grant.clone());
            (grant != seat.grant).then(|| (node.clone(), grant))
        });
        let grants: Vec<_> = grants.collect();
        if grants.is_empty() {
            return Ok(nodes);
        }
        watch.write_grants(grants).await?;
    }
}

/// Brings a node's `grant` in line with the ledger's halts and retry stamp, where they matter to it.
pub(crate) fn with_halt_and_retry(ledger: &Ledger, seat: &Seat, mut grant: Grant) -> Grant {
    // A halt stays when the node moves on, in case its target comes back.
    grant.halt.take_if(|halt| !ledger.halts.contains(halt));
    if let Some(halt) = ledger.halt_of(&seat.report.target).filter(|_| seat.report.progress != Progress::Done) {
        grant.halt = Some(halt.clone());
    }
    if grant != seat.grant || ledger.forgives(seat) {
        grant.retry = ledger.retry_for(seat).to_owned();
    }
    grant
}
