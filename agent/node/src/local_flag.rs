//! The flag that `kproxyctl unmanage` sets. It is a file, so it needs neither the agent nor the API server.

use std::{io, time::Duration};

use jiff::Timestamp;
use kproxy_gate::{Layout, files};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LocalFlag {
    pub reason: String,
    pub caller: String,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl LocalFlag {
    pub fn new(reason: String, duration: Option<Duration>, caller: String) -> Self {
        let now = Timestamp::now();
        // A span that reaches past the calendar never ends.
        Self { reason, caller, since: Some(now), until: duration.and_then(|span| now.checked_add(span).ok()) }
    }

    pub fn holds(&self) -> bool {
        self.until.is_none_or(|until| Timestamp::now() < until)
    }

    pub fn describe(&self) -> String {
        let reason = Some(self.reason.clone()).filter(|reason| !reason.is_empty());
        let since = self.since.map(|since| format!("since {since:.0}"));
        let until = self.until.map(|until| format!("until {until:.0}"));
        [reason, since, until].into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

pub fn set(layout: &Layout, reason: String, duration: Option<Duration>, caller: String) -> io::Result<()> {
    write(layout, Some(&LocalFlag::new(reason, duration, caller)))
}

pub fn clear(layout: &Layout) -> io::Result<()> {
    write(layout, None)
}

pub(crate) fn write(layout: &Layout, flag: Option<&LocalFlag>) -> io::Result<()> {
    let path = layout.unmanaged_flag();
    flag.map_or_else(|| files::remove(&path), |flag| files::write_json(&path, flag))
}

/// The flag, unless it has expired. A file that cannot be read still says to stand down.
pub(crate) fn read(layout: &Layout) -> Option<LocalFlag> {
    match files::read_json::<LocalFlag>(&layout.unmanaged_flag()) {
        Ok(flag) => Some(flag).filter(LocalFlag::holds),
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => Some(LocalFlag { reason: format!("its file is unreadable: {error}"), ..LocalFlag::default() }),
    }
}
