//! The supervisor's moves, with no process and no clock.

use std::time::Duration;

use kproxy_gate::{BootTime, Check, Duty, Exit, Job, Move, Orders, Role, Supervisor, Verdict};

const SETTLED: Orders = Orders { duty: Duty::Run, role: Role::Alone, rehearsal: None, sweep: None };
const PARKED: Orders = Orders { duty: Duty::Park, role: Role::Spare, ..SETTLED };
const PASSED: Verdict = Verdict::Passed { took: Duration::ZERO };

struct Gate {
    supervisor: Supervisor,
    now: BootTime,
}

impl Gate {
    fn checked() -> Self {
        let mut gate = Self { supervisor: Supervisor::new(BootTime(100)), now: BootTime(100) };
        assert_eq!(gate.moves(PARKED), [Move::Start(Job::Check)]);
        gate.end();
        gate
    }

    fn end(&mut self) {
        let exit = Exit { at: self.now, success: true, how: "ended".into() };
        self.supervisor.ended(exit, |_| Check::Passed { ignored: Vec::new() }, |_| PASSED);
    }

    /// Up to the next wait. The lock is free, and a child that is told to stop does.
    fn moves(&mut self, orders: Orders) -> Vec<Move> {
        let mut moves = Vec::new();
        loop {
            let next = self.supervisor.next_move(orders, self.now);
            match next {
                Move::Wait { until: Some(until) } if self.supervisor.job().is_none() => self.now = until,
                Move::Wait { .. } | Move::Exit => return moves,
                Move::AskLock => self.supervisor.locked(),
                Move::Terminate => self.end(),
                Move::KillSweep => self.supervisor.sweep_ended(Err("killed".into())),
                _ => {}
            }
            moves.extend(Some(next).filter(|next| !matches!(next, Move::Wait { .. })));
        }
    }

    /// Crashes kube-proxy after `lifetime`, and returns how long its successor had to wait.
    fn crash_after(&mut self, lifetime: u64) -> u64 {
        self.now.0 += lifetime;
        let crashed = self.now;
        self.end();
        assert_eq!(self.moves(SETTLED).last(), Some(&Move::Start(Job::Serve)));
        self.now.0 - crashed.0
    }
}

fn candidate(duty: Duty, changes_mode: bool, cut_off: bool) -> Orders {
    Orders { duty, role: Role::Candidate { changes_mode, cut_off }, ..SETTLED }
}

#[test]
fn crashes_are_restarted_at_once_then_with_a_capped_delay() {
    let mut gate = Gate::checked();
    gate.moves(SETTLED);
    let waits: Vec<_> = (0..9).map(|_| gate.crash_after(0)).collect();
    assert_eq!(waits, [0, 50, 150, 350, 750, 1550, 3150, 5000, 5000]);
    assert_eq!(gate.crash_after(6000), 0);
    assert_eq!(gate.supervisor.report().crashes, 10);
}

#[test]
fn a_rehearsal_runs_once_without_the_lock_and_makes_way_for_a_switch() {
    let mut gate = Gate::checked();
    let rehearse = |asked| Orders { rehearsal: Some(BootTime(asked)), ..PARKED };
    assert_eq!(gate.moves(rehearse(200)), [Move::Start(Job::Rehearse(BootTime(200)))]);
    gate.end();
    assert_eq!(gate.moves(rehearse(200)), []);
    assert_eq!(gate.supervisor.report().rehearsed.as_ref().unwrap().verdict, PASSED);

    gate.moves(rehearse(300));
    assert_eq!(gate.moves(SETTLED), [Move::Terminate, Move::AskLock, Move::Start(Job::Serve)]);
    assert_eq!(gate.supervisor.report().rehearsed.as_ref().unwrap().asked, BootTime(200));
}

#[test]
fn a_rehearsal_that_the_last_gate_did_not_survive_is_not_run_again() {
    let mut gate = Gate::checked();
    assert_eq!(gate.moves(Orders { rehearsal: Some(BootTime(50)), ..PARKED }), []);
    assert!(matches!(gate.supervisor.report().rehearsed.as_ref().unwrap().verdict, Verdict::Skipped { .. }));
}

#[test]
fn a_change_of_mode_keeps_the_lock_from_its_preload_to_its_restore() {
    let (mut gate, on_trial) = (Gate::checked(), candidate(Duty::Run, true, false));
    assert_eq!(gate.moves(on_trial), [Move::AskLock, Move::Start(Job::Preload)]);
    for _ in ["the preload", "a crash", "another"] {
        gate.end();
        assert_eq!(gate.moves(on_trial), [Move::Start(Job::Serve)]);
    }
    // The gate may never see the closed trial.
    assert_eq!(gate.moves(PARKED), [Move::Terminate, Move::Start(Job::Restore { cut_off: false })]);
    gate.supervisor.leave();
    assert_eq!(gate.moves(PARKED), []);
    assert!(gate.supervisor.report().on_trial);
    gate.end();
    assert_eq!(gate.moves(PARKED), [Move::ReleaseLock]);
    assert!(!gate.supervisor.report().on_trial);
}

#[test]
fn within_one_mode_only_a_trial_that_was_cut_off_is_restored() {
    for (cut_off, then) in [(false, Move::ReleaseLock), (true, Move::Start(Job::Restore { cut_off: true }))] {
        let mut gate = Gate::checked();
        assert_eq!(gate.moves(candidate(Duty::Run, false, false)), [Move::AskLock, Move::Start(Job::Serve)]);
        assert_eq!(gate.moves(candidate(Duty::Park, false, cut_off)), [Move::Terminate, then]);
    }
}

#[test]
fn rules_that_the_rehearsal_has_not_saved_are_saved_at_the_switch() {
    let skipped = Verdict::Skipped { cause: "no memory".into() };
    for (success, verdict, first) in
        [(true, PASSED, Job::Serve), (false, PASSED, Job::Preload), (true, skipped, Job::Preload)]
    {
        let (mut gate, on_trial) = (Gate::checked(), candidate(Duty::Run, false, false));
        gate.moves(Orders { rehearsal: Some(BootTime(200)), ..PARKED });
        gate.supervisor.ended(Exit { at: gate.now, success, how: "ended".into() }, |_| unreachable!(), |_| verdict);
        assert_eq!(gate.moves(on_trial), [Move::AskLock, Move::Start(first)]);
        gate.end();
        assert_eq!(gate.moves(on_trial), [Move::Start(Job::Serve)]);
    }
}

#[test]
fn a_confirmed_pod_restores_nothing_and_sweeps_once_beside_its_kube_proxy() {
    let (mut gate, sweep) = (Gate::checked(), Orders { sweep: Some(BootTime(200)), ..SETTLED });
    gate.moves(candidate(Duty::Run, true, false));
    gate.end();
    gate.moves(candidate(Duty::Run, true, false));
    assert_eq!(gate.moves(sweep), [Move::StartSweep]);

    gate.end();
    let restart = [Move::KillSweep, Move::ReleaseLock, Move::AskLock, Move::Start(Job::Serve), Move::StartSweep];
    assert_eq!(gate.moves(sweep), restart);
    gate.supervisor.sweep_ended(Ok("done".into()));
    assert_eq!(gate.moves(sweep), []);
    assert_eq!(gate.moves(PARKED), [Move::Terminate, Move::ReleaseLock]);
}
