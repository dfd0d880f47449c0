//! What becomes of a Service's traffic through a node while a script runs, as `tests/lab/outage` measures it.

use serde::Deserialize;

use super::{N1, Node, overrides, quote, sh};

/// From iptables, each of the six changes of mode once.
pub const TOUR: [&str; 6] = ["nftables", "ipvs", "iptables", "ipvs", "nftables", "iptables"];

/// A script that moves n1 to `mode` and ends with the rollout. If n1 drains, the open connections soon end. `own`
/// are further documents for n1, and `fleets` for all.
pub fn change_of_mode(mode: &str, own: &[&str], fleets: &[&str]) -> String {
    let (mode, novelty) = (overrides::mode(mode), overrides::novelty());
    let own: Vec<_> = own.iter().chain([&mode.as_str(), &novelty.as_str()]).map(|text| N1.only(text)).collect();
    let change = overrides::script(&own.iter().map(String::as_str).chain(fleets.iter().copied()).collect::<Vec<_>>());
    let let_go = "until kproxyctl nodes | grep -q 'n1.*draining'; do sleep 1; done; sleep 3; kill -USR1 $OUTAGE";
    format!("{change}\n({let_go}) &\ntrap \"kill $! 2>/dev/null || true\" EXIT\nkproxyctl rollout status")
}

#[derive(Debug, Deserialize)]
pub struct Outage {
    pub gap_s: f64,
    pub failed: u32,
    pub requests: u32,
    pub cut: u32,
    pub held: u32,
    pub troubled: Vec<String>,
}

impl Outage {
    /// Over each IP family that the node has an address of.
    pub async fn during(node: Node, script: &str) -> Self {
        let printed = sh(&format!("outage {node} -- bash -ec {}", quote(script))).await;
        eprintln!("  {printed}");
        serde_json::from_str(&printed).expect("outage's result")
    }

    /// A busy emulator holds up a node for a second or two, so the benchmark is the judge of shorter gaps. Dropped
    /// packets show only as a gap, as the clients send them again.
    #[track_caller]
    pub fn assert_new_connections_worked(&self) {
        assert!(self.failed * 200 <= self.requests && self.gap_s < 3.0, "{self:#?}");
    }

    #[track_caller]
    pub fn assert_none(&self) {
        self.assert_new_connections_worked();
        assert_eq!(self.cut, 0, "{self:#?}");
    }
}
