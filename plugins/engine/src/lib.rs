//! The daemon's logic: events in, effects out.
