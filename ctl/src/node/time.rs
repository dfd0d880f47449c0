//! Times as people and programs read them.

use jiff::Timestamp;
use kproxy_proto::from_timestamp;

use crate::output::rough;

type ProtoTime = Option<prost_types::Timestamp>;

/// RFC 3339, to the second.
pub fn exact(time: ProtoTime) -> Option<String> {
    time.and_then(from_timestamp).map(|time| format!("{time:.0}"))
}

/// "3m ago", "in 2h".
pub fn relative(time: ProtoTime, now: Timestamp) -> Option<String> {
    let ahead = time.and_then(from_timestamp)?.duration_since(now);
    let span = rough(ahead.unsigned_abs());
    Some(if ahead.as_secs() > 0 { format!("in {span}") } else { format!("{span} ago") })
}

/// "3m".
pub fn elapsed(since: ProtoTime, now: Timestamp) -> Option<String> {
    Some(rough(now.duration_since(since.and_then(from_timestamp)?).unsigned_abs()))
}
