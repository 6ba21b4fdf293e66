//! Errors as text, for the edges that report them and go on.

use std::error::Error;
use std::iter;

/// An error and its causes on one line, without those that an outer message has already quoted.
pub fn describe(error: &dyn Error) -> String {
    let causes = iter::successors(error.source(), |&error| error.source()).map(ToString::to_string);
    causes.fold(
        error.to_string(),
        |line, cause| if line.contains(&cause) { line } else { format!("{line}: {cause}") },
    )
}
