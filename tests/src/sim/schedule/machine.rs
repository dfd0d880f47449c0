//! A node with its agent, and what the schedule knows has been done to it.

use std::{collections::BTreeMap, time::Duration};

use kproxy_reconciler::{Action, Token};

use super::agent::Agent;
use crate::sim::node::SimNode;

#[derive(Default)]
pub struct Machine {
    pub name: String,
    pub node: SimNode,
    pub token: Option<Token>,
    pub agent: Option<Agent>,
    /// The agent stands still until then.
    pub frozen_until: Duration,
    /// Since when the agent has run without a break.
    pub awake_since: Duration,
    /// Actions that have had no reply, each with the revision that it must end on, if that is known.
    pub asked: BTreeMap<u64, (Action, Option<String>)>,
    /// An operator has had it try a revision by itself, since the overrides last changed.
    pub is_forced: bool,
    /// The revision that it was rolled back to, and the change that this stands against.
    pub rolled_back: Option<(String, &'static str)>,
    /// Whether a trial of a good revision may fairly have failed.
    pub was_harmed: bool,
    /// Outages of the API server that fell into its trials.
    pub outages: u32,
    /// A few of these are a crash loop.
    pub gates_killed: u32,
    /// It has died for good.
    pub is_dead: bool,
    /// When each of these was last so.
    pub last: Last,
}

impl Machine {
    /// Its first kube-proxy has cut it off, and there is none to go back to.
    pub fn is_stranded(&self) -> bool {
        self.node.is_cut_off() && !self.node.has_confirmed
    }

    /// What an operator does about that.
    pub fn reinstall(&mut self) {
        let SimNode { now, sabotage, writes, violations, .. } = std::mem::take(&mut self.node);
        let node = SimNode { now, sabotage, writes, violations, ..SimNode::default() };
        *self = Self { name: self.name.clone(), node, was_harmed: true, ..Self::default() };
    }
}

#[derive(Default)]
pub struct Last {
    pub served: Duration,
    pub api_up: Duration,
    pub api_down: Duration,
    pub alone: Duration,
    pub disk_failed: Duration,
    pub image_collected: Duration,
}
