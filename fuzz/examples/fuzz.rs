//! Runs the target that `FUZZ_TARGET` names: under libFuzzer when built by `scripts/fuzz`, and otherwise once on
//! each file given, which replays a finding:
//!
//! ```text
//! FUZZ_TARGET=mux cargo run --package berth-fuzz --example fuzz -- FILE
//! ```
//!
//! An example and not a binary, so that `cargo install --git` finds berth as the only one.
#![cfg_attr(feature = "libfuzzer", no_main)]

use std::env;
use std::sync::LazyLock;

use berth_fuzz::Target;

static TARGET: LazyLock<Target> =
    LazyLock::new(|| berth_fuzz::target(&env::var("FUZZ_TARGET").unwrap_or_default()));

#[cfg(feature = "libfuzzer")]
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    TARGET(input);
});

#[cfg(not(feature = "libfuzzer"))]
fn main() -> std::io::Result<()> {
    for path in env::args().skip(1) {
        println!("{path}: {}", if TARGET(&std::fs::read(&path)?) { "accepted" } else { "refused" });
    }
    Ok(())
}
