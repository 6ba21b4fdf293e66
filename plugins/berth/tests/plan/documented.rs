//! The commands in the docs and in `--help` run as they are.

use std::path::Path;
use std::process::Command;
use std::{env, iter};

use crate::{ROOT, text};

const PAGE: &str = include_str!("../../../../docs/plan.md");
const CLASSES: &str = include_str!("../../../../docs/classes.md");
const README: &str = include_str!("../../../../README.md");

/// The lines that need nothing but the repository.
fn commands(page: &str) -> impl Iterator<Item = &str> {
    page.lines().map(str::trim).filter(|line| line.starts_with("berth plan ") && line.contains("examples/"))
}

fn run(line: &str) -> String {
    let folder = Path::new(env!("CARGO_BIN_EXE_berth")).parent().unwrap().to_owned();
    let path = env::join_paths(iter::once(folder).chain(env::split_paths(&env::var_os("PATH").unwrap())));
    let output = Command::new("sh").args(["-c", line]).env("PATH", path.unwrap()).current_dir(ROOT).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn every_example_command_places_a_pod() {
    let help = text(&["--help"], "");
    for line in [PAGE, README, &help].into_iter().flat_map(commands) {
        let output = run(line);
        assert!(output.contains("Guaranteed") || output.contains("\"admitted\": true"), "{line}: {output}");
    }
}

#[test]
fn output_shown_after_a_command_is_that_commands() {
    for page in [PAGE, CLASSES] {
        let pieces: Vec<_> = page.split("\n```\n\n```text\n").collect();
        assert!(pieces.len() > 1);
        for [before, after] in pieces.array_windows() {
            assert_eq!(run(before.lines().last().unwrap()), after.split_once("```").unwrap().0);
        }
    }
}

#[test]
fn the_classes_to_start_from_are_those_of_the_example() {
    let shown = CLASSES.split_once("```yaml\n").unwrap().1.split_once("```").unwrap().0;
    assert!(include_str!("../../../../examples/classes/settings.yaml").contains(shown));
}
