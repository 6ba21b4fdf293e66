//! The parsers on mutated input, and on input past their limits.
#![cfg(test)]

mod limits;
mod mutations;
