//! What berth's servers share, whatever their protocol: Unix sockets that come back when they are removed, and an
//! accept loop that bounds the number of connections and the time that a client may waste.
//!
//! A connection is *busy* while the server works for it, and *idle* while the server waits for the client to send
//! or to read. Progress does not count, so a client that dribbles is as idle as a silent one.

mod accept;
mod connection;
mod kept;
mod socket;

pub use accept::{Limits, Listener, serve};
pub use connection::{Busy, Connection};
pub use kept::{FolderMode, KeptSocket};
pub use socket::Socket;
