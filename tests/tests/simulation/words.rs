//! What a node says in trouble, word for word.

use kproxy_proto::{Phase, Status};
use kproxy_tests::sim::schedule::stories::{GOOD_CHANGE, Story};

fn is_in(status: &Status, phase: Phase) -> bool {
    status.pending.as_ref().is_some_and(|pending| pending.phase() == phase)
}

#[test]
fn after_a_crash_the_reason_is_the_crash_and_the_rules_stand() {
    let mut story = Story::of(GOOD_CHANGE, 1);
    story.end();
    assert_eq!(
        story.crash().until(|status| !status.healthy).reason,
        "kube-proxy was ended by SIGKILL, and is starting again; the earlier rules stand, but follow no change"
    );
}

#[test]
fn a_crash_loop_names_its_revision_its_logs_and_the_way_back() {
    let mut story = Story::of(GOOD_CHANGE, 1);
    let earlier = story.statuses().remove(0).revision;
    story.end();
    let well = story.wait(3700).statuses().remove(0);
    let statuses: Vec<_> = (0..60).map(|_| story.crash().statuses().remove(0)).collect();
    assert!(statuses.iter().any(|it| it.kube_proxy.as_ref().unwrap().started_at.is_none()), "never between two starts");
    for status in &statuses {
        assert_eq!((&status.revision, &status.image), (&well.revision, &well.image));
    }
    let last = statuses.last().unwrap();
    assert!(last.reason.starts_with("kube-proxy keeps crashing, and last was ended by SIGKILL;"), "{last:#?}");
    assert_eq!(
        last.problems[0].remedy,
        format!(
            "read `kproxyctl logs --previous --node n0`; \
             if it goes on, `kproxyctl rollback --node n0` goes back to revision {earlier}"
        )
    );
}

#[test]
fn each_way_to_be_stopped_says_where_it_failed_and_what_comes_next() {
    let mut story = Story::of("kubeProxy: {config: {bindAddressHardFail: true}}", 3);
    let rejected = story.until(|status| is_in(status, Phase::Rejected) && status.healthy);
    let halted = story.until(|status| is_in(status, Phase::Held));
    let (revision, node) = (&rejected.desired_revision, &rejected.node);
    for (status, words) in [
        (&rejected, format!("revision {revision} is rejected, as it failed on this node: ")),
        (&halted, format!("revision {revision} is halted on all nodes, as it failed on {node}: ")),
    ] {
        let problem = &status.problems[0];
        assert!(problem.message.starts_with(&words), "{problem:?}");
        assert!(problem.remedy.starts_with(&format!("read `kproxyctl logs --previous --node {node}`")), "{problem:?}");
    }
    assert!(story.wait(5).statuses().iter().all(|status| !is_in(status, Phase::Waiting)));

    let blocked = Story::of("images: {kubeProxy: r.example/missing:v1.34.3}", 1).until(|it| is_in(it, Phase::Blocked));
    assert!(blocked.problems[0].message.contains(" is blocked for now, and tried again by itself: cannot pull "));

    let held = Story::of(GOOD_CHANGE, 1).roll_back_and_retry().until(|status| is_in(status, Phase::Held));
    assert!(held.pending.unwrap().reason.starts_with("held, as this node was rolled back;"));
}
