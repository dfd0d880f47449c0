//! A debug override stays on its node, and ends by itself.

use kproxy_tests::sim::schedule::stories::{DEBUGS, Ending, GOOD_CHANGE, NO_CHANGE, Story};

const OLD: &str = "r.example/proxy:v1.34.0";
const NEW: &str = "r.example/private:v1.34.1";

fn verbose(image: &str) -> String {
    format!("{image} --v=5")
}

#[test]
fn it_survives_a_reboot_and_ends_with_the_api_server_away() {
    for is_full in [false, true] {
        let mut story = Story::of(NO_CHANGE, 2);
        story.reboot(0, is_full).wait(60).debug(0, DEBUGS[0], 300).wait(100).reboot(0, is_full).wait(100);
        assert_eq!(story.set_api_server_down(true).wait(95).commands(), [&verbose(OLD), OLD]);
        assert_eq!(story.wait(15).commands(), [OLD, OLD]);
        assert_eq!(story.set_api_server_down(false).end().updated, 0);
    }
}

#[test]
fn a_bad_one_halts_nothing() {
    for documents in &DEBUGS[1..] {
        let mut story = Story::of(NO_CHANGE, 3);
        assert_eq!(story.debug(0, documents, 3000).wait(600).commands(), [OLD; 3], "{documents}");
        assert_eq!(story.apply(GOOD_CHANGE).end(), Ending { touched: 3, updated: 3, is_halted: false });
    }
}

#[test]
fn a_rollout_passes_a_debugging_node_by_and_reaches_it_afterwards() {
    let mut story = Story::of(NO_CHANGE, 3);
    story.debug(0, DEBUGS[0], 1500).wait(60).apply(GOOD_CHANGE);
    assert_eq!(story.wait(1200).commands(), [&verbose(OLD), NEW, NEW]);
    assert_eq!(story.end().updated, 3);
}

#[test]
fn a_canary_that_debugs_holds_up_no_other() {
    let mut story = Story::of(GOOD_CHANGE, 3);
    let canary = story.debug_the_canary(1500);
    let mut expected = vec![NEW.to_owned(); 3];
    expected[canary] = verbose(NEW);
    assert_eq!(story.wait(1200).commands(), expected);
}

#[test]
fn it_brings_no_halted_change_with_it() {
    let mut story = Story::of("images: {kubeProxy: r.example/no-traffic:v1.34.3}", 3);
    story.wait(300).debug(0, DEBUGS[0], 200).debug(1, DEBUGS[0], 200).debug(2, DEBUGS[0], 200);
    assert_eq!(story.wait(100).commands(), [OLD; 3].map(verbose));
    let ending = story.end();
    assert_eq!((ending.updated, ending.is_halted), (0, true));
}
