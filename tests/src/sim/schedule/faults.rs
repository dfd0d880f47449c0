//! What befalls a node, and what an operator does to it.

use kproxy_gate::BootTime;
use kproxy_node::{Files, Goal, Target};

use super::{Schedule, TICK, target};
use crate::sim::Behaviour;

impl Schedule {
    pub(super) fn disturb(&mut self) {
        let pod = self.rng.choice(self.node.folders.keys()).cloned();
        let number = self.rng.usize(..8);
        let fault = self.rng.u8(..30);
        self.tell(format!("fault {fault}, for {pod:?}"));
        match (fault, pod) {
            (0..=7, _) => self.set_goal(Goal::Run(target(number))),
            (8, _) => self.set_goal(Goal::Run(Target { restarted_at: Some(number.to_string()), ..target(number % 3) })),
            (9, _) => self.set_goal(match number {
                0 | 1 => Goal::HandsOff,
                2 => Goal::Disable,
                3 => Goal::Yield { prepare: None },
                4 => Goal::Yield { prepare: Some(target(1)) },
                5 => Goal::Unknown,
                _ => Goal::Keep { otherwise: Some(target(0)) },
            }),
            (10..=14, _) => self.node.writes_left = Some(self.rng.u32(..8)),
            (15, _) => self.node.writes_left = Some(0),
            (16, _) => {
                self.node.reboot();
                (self.agent, self.api_changed) = (None, BootTime::default());
            }
            (17 | 18, _) => self.set_api_down(!self.node.api_down && number < 4),
            (19, _) => self.node.read_only = !self.node.read_only && number < 4,
            (20, _) => self.node.jump(TICK * self.rng.u32(21..400)),
            (21, _) => {
                self.proxy_was_harmed = true;
                if number < 4 { self.node.kill_proxy() } else { self.node.freeze_proxy() }
            }
            (22, Some(pod)) => self.node.kill_gate(&pod),
            (23, Some(pod)) => self.node.manifests.retain(|other| *other != pod),
            (24, Some(pod)) => {
                let files = if number < 4 { Files::Lost } else { Files::Edited };
                self.node.folders.entry(pod).and_modify(|folder| folder.files = files);
            }
            (25, _) if number < 4 => self.node.record = None,
            (25, _) => self.node.journal = Some(Err("damaged".into())),
            (26..=28, _) => self.operate(fault),
            _ => {}
        }
    }

    fn operate(&mut self, action: u8) {
        let is_managed = matches!(self.want.goal, Goal::Run(_)) && !self.node.api_down;
        let Some(agent) = self.agent.as_mut().filter(|_| is_managed) else { return };
        if agent.look(&mut self.node) && !agent.seen().in_trial() {
            match action {
                26 => drop(agent.restart(&mut self.node, "operator")),
                27 => drop(agent.roll_back("operator")),
                _ => _ = agent.retry_here("operator"),
            }
        }
    }

    /// Ends the faults, and leaves a goal that can be met or safely refused.
    pub(super) fn calm_down(&mut self) {
        (self.has_faults, self.node.read_only, self.node.writes_left) = (false, false, None);
        self.set_api_down(false);
        let has_fallback = self.node.record.as_ref().and_then(|record| self.node.folders.get(record.settled.as_ref()?));
        let has_fallback =
            has_fallback.is_some_and(|it| it.confirmed && it.target.is_some() && it.files != Files::Edited);
        match &self.want.goal {
            Goal::Run(target) if Behaviour::of(&target.revision) != Behaviour::Works && has_fallback => {}
            Goal::Yield { prepare: None } | Goal::Disable => {}
            _ => self.set_goal(Goal::Run(Target { restarted_at: Some("last".into()), ..target(1) })),
        }
        // As an operator would, after killing a kube-proxy in its trial.
        if self.proxy_was_harmed {
            self.agent = None;
            self.node.journal.iter_mut().flatten().for_each(|journal| journal.rejections.clear());
        }
    }

    fn set_goal(&mut self, goal: Goal) {
        self.node.foreign = matches!(goal, Goal::Yield { .. });
        self.tell(match &goal {
            Goal::Run(target) => format!("wanted: {}", target.key()),
            other => format!("wanted: {other:.0?}").chars().take(40).collect(),
        });
        self.want.goal = goal;
    }

    fn set_api_down(&mut self, down: bool) {
        if std::mem::replace(&mut self.node.api_down, down) != down {
            self.api_changed = self.node.now.time;
        }
    }
}
