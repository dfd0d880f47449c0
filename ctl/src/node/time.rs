//! Times as people and programs read them.

use jiff::{SignedDuration, Timestamp};
use kproxy_proto::from_timestamp;

type ProtoTime = Option<prost_types::Timestamp>;

/// RFC 3339, to the second.
pub fn exact(time: ProtoTime) -> Option<String> {
    time.and_then(from_timestamp).map(|time| format!("{time:.0}"))
}

/// "3m ago", "in 2h".
pub fn relative(time: ProtoTime, now: Timestamp) -> Option<String> {
    let ahead = time.and_then(from_timestamp)?.duration_since(now);
    Some(if ahead.as_secs() > 0 { format!("in {}", rough(ahead)) } else { format!("{} ago", rough(ahead)) })
}

/// "3m".
pub fn elapsed(since: ProtoTime, now: Timestamp) -> Option<String> {
    Some(rough(now.duration_since(since.and_then(from_timestamp)?)))
}

fn rough(duration: SignedDuration) -> String {
    match duration.as_secs().unsigned_abs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..10_800 => format!("{}m", (seconds + 30) / 60),
        seconds @ ..172_800 => format!("{}h", (seconds + 1_800) / 3_600),
        seconds => format!("{}d", (seconds + 43_200) / 86_400),
    }
}
