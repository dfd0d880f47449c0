//! A bad change stops spreading, and a good one arrives.

use kproxy_tests::sim::schedule::stories::{Ending, GOOD_CHANGE, Story};

const CUTS_OFF: &str = "kubeProxy: {config: {mode: ipvs}}";

#[test]
fn what_a_trial_can_show_stops_at_one_node() {
    for change in [CUTS_OFF, "images: {kubeProxy: r.example/no-traffic:v1.34.3}"] {
        assert_eq!(Story::of(change, 6).end(), Ending { touched: 1, updated: 0, is_halted: true }, "{change}");
    }
}

#[test]
fn every_node_goes_back_from_what_crashes_later() {
    let ending = Story::of("images: {kubeProxy: r.example/crashes-later:v1.34.3}", 6).end();
    assert_eq!((ending.updated, ending.is_halted), (0, true));
}

#[test]
fn a_node_that_joins_a_halted_fleet_runs_what_the_others_do() {
    let ending = Story::of(CUTS_OFF, 3).wait(300).pause_and_join().end();
    assert_eq!(ending, Ending { touched: 1, updated: 0, is_halted: true });
}

#[test]
fn a_good_change_completes_through_outages_reboots_and_a_death() {
    let mut story = Story::of(GOOD_CHANGE, 30);
    story.restart_api_server_in_a_trial(25).reboot_a_node_in_its_trial().lose_a_node_in_its_trial();
    let ending = story.restart_api_server_in_a_trial(60).reboot_a_node_in_its_trial().end();
    assert!(ending.updated >= 29 && !ending.is_halted, "{ending:?}");
}

#[test]
fn a_rollback_outlasts_a_retry_of_the_fleet() {
    assert_eq!(Story::of(GOOD_CHANGE, 3).roll_back_and_retry().end().updated, 2);
}

#[test]
fn full_nodes_pull_again_what_was_collected_while_they_waited() {
    assert_eq!(Story::of(GOOD_CHANGE, 3).fill_nodes_and_collect_images().end().updated, 3);
    assert_eq!(Story::of(GOOD_CHANGE, 3).collect_an_image_in_a_trial().end().updated, 3);
}
