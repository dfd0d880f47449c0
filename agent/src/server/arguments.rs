//! Turns a call's arguments into an action, or says what is wrong with them.

use std::time::Duration;

use kproxy_proto::{LONGEST_DEBUG, MAX_DEBUG_BYTES, MAX_REASON_BYTES, StartDebugRequest, UnmanageRequest};
use tonic::Status;

use crate::handle::Action;

/// Protobuf allows durations that end outside the calendar.
const MAX_DURATION: Duration = Duration::from_hours(10 * 365 * 24);

pub fn unmanage(UnmanageRequest { reason, duration }: UnmanageRequest) -> Result<Action, Status> {
    if reason.len() > MAX_REASON_BYTES {
        let length = reason.len();
        return Err(Status::invalid_argument(format!(
            "the reason has {length} bytes: shorten it to at most {MAX_REASON_BYTES}"
        )));
    }
    let duration = duration.map(|given| {
        lasting(given.seconds, given.nanos).ok_or_else(|| {
            Status::invalid_argument("the duration must be over zero and at most 10 years: leave it out for no end")
        })
    });
    Ok(Action::Unmanage { reason, duration: duration.transpose()? })
}

pub fn debug(StartDebugRequest { documents, duration }: StartDebugRequest) -> Result<Action, Status> {
    if documents.len() > MAX_DEBUG_BYTES {
        let length = documents.len();
        return Err(Status::invalid_argument(format!(
            "the documents have {length} bytes: shorten them to at most {MAX_DEBUG_BYTES}"
        )));
    }
    let duration = duration.and_then(|given| lasting(given.seconds, given.nanos)).filter(|it| *it <= LONGEST_DEBUG);
    let duration =
        duration.ok_or_else(|| Status::invalid_argument("give a duration over zero and of at most 7 days"))?;
    Ok(Action::Debug { documents, duration })
}

fn lasting(seconds: i64, nanos: i32) -> Option<Duration> {
    let nanos = u32::try_from(nanos).ok().filter(|nanos| *nanos < 1_000_000_000)?;
    Some(Duration::new(seconds.try_into().ok()?, nanos)).filter(|time| !time.is_zero() && *time <= MAX_DURATION)
}
