//! The gate's binary. See `docs/strict.md`.

use std::process::ExitCode;

fn main() -> ExitCode {
    berth_gate::main()
}
