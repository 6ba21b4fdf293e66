//! Precision and recall on simulated traces. `--nocapture` shows the table that docs/cpi.md quotes.

use std::ops::Range;

use berth_cpi::Detector;

use crate::node::machine;
use crate::simulation::{ATTACK, Antagonist, Scenario};

#[test]
fn precision_and_recall_stay_above_their_floors() {
    let steady = |harm| Some(Antagonist { is_bursty: false, harm });
    let bursty = |harm| Some(Antagonist { is_bursty: true, harm });
    // The last two columns are the fewest traces with a right finding and the most wrong findings.
    let cases = [
        ("No antagonist", None, false, 1, 0, 20),
        ("Busy bystanders only", None, true, 1, 0, 50),
        ("Steady, +60%", steady(0.6), false, 1, 90, 20),
        ("Bursty, +60%", bursty(0.6), false, 1, 85, 20),
        ("Steady, +60%, bystanders", steady(0.6), true, 1, 90, 35),
        ("Bursty, +60%, bystanders", bursty(0.6), true, 1, 85, 45),
        ("Bursty, +60%, bystanders, one turn in 3", bursty(0.6), true, 3, 70, 15),
        ("Steady, +25%, bystanders", steady(0.25), true, 1, 50, 55),
        ("Bursty, +25%, bystanders", bursty(0.25), true, 1, 50, 45),
    ];
    println!("| Scenario | Right | Wrong | Precision | Recall |\n|---|--:|--:|--:|--:|");
    for (name, antagonist, bystanders, turn, fewest_caught, most_wrong) in cases {
        let Tally { right, wrong, caught } = tally(Scenario { antagonist, bystanders, turn });
        let share = |part, whole| match antagonist {
            Some(_) => format!("{:.2}", part as f64 / whole as f64),
            None => "-".into(),
        };
        let (precision, recall) = (share(right, right + wrong), share(caught, SEEDS.count()));
        println!("| {name} | {right} | {wrong} | {precision} | {recall} |");
        assert!(caught >= fewest_caught && wrong <= most_wrong, "{name}: caught {caught}, {wrong} wrong");
    }
}

const SEEDS: Range<u64> = 1000..1100;

#[derive(Default)]
struct Tally {
    /// Findings that name the antagonist during its attack.
    right: usize,
    wrong: usize,
    /// Traces with a right finding.
    caught: usize,
}

fn tally(scenario: Scenario) -> Tally {
    let mut tally = Tally::default();
    for seed in SEEDS {
        let mut detector = Detector::new(&machine());
        let right_before = tally.right;
        for (index, round) in scenario.trace(seed).enumerate() {
            for finding in detector.observe(&round) {
                if finding.suspect.pod.name == "antagonist" && ATTACK.contains(&index) {
                    tally.right += 1;
                } else {
                    tally.wrong += 1;
                }
            }
        }
        tally.caught += usize::from(tally.right > right_before);
    }
    tally
}
