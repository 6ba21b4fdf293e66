//! The real thread and clock, with counters off.

use std::io::ErrorKind;
use std::sync::mpsc;
use std::time::Duration;

use berth_cpi::{Collector, Config, Counters};

use crate::node::{Node, machine, scrape};

fn hurried(node: &Node) -> Config {
    let moment = Duration::from_millis(1);
    Config { window: moment, interval: moment, counters: Counters::Off, ..node.config.clone() }
}

#[test]
fn a_stuck_thread_delays_no_caller_and_ends_after_the_drop() {
    let node = Node::new(2, 64);
    // Without a buffer, the thread is stuck in its callback whenever nobody receives.
    let (sender, rounds) = mpsc::sync_channel(0);
    let collector =
        Collector::start(hurried(&node), &machine(2), move |round| _ = sender.send(round)).unwrap();
    rounds.recv().unwrap();
    for _ in 0..1000 {
        collector.set_targets(Vec::new());
    }
    collector.set_targets(vec![node.create("app")]);

    assert!(rounds.iter().any(|round| round.samples.len() == 1));
    let scrape = scrape(collector.metrics());
    assert!(
        scrape.contains(r#"berth_cpi_available{reason="off"} 0"#) && scrape.contains(r#"container="app""#)
    );

    drop(collector);
    assert!(rounds.iter().count() <= 1);
}

#[test]
fn a_window_that_does_not_fit_the_interval_is_refused() {
    let node = Node::new(2, 64);
    for window in [Duration::ZERO, Duration::from_secs(1)] {
        let outcome = Collector::start(Config { window, ..hurried(&node) }, &machine(2), drop);
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}
