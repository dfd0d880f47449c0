//! Between protobuf's times and ours.

pub fn to_timestamp(time: jiff::Timestamp) -> prost_types::Timestamp {
    std::time::SystemTime::from(time).into()
}

/// `None` for a time outside the calendar.
pub fn from_timestamp(time: prost_types::Timestamp) -> Option<jiff::Timestamp> {
    jiff::Timestamp::new(time.seconds, time.nanos).ok()
}
