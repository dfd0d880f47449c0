//! Time as gates and agent share it: since boot, so that setting the wall clock changes nothing.

use std::{fs, io, ops::Add, time::Duration};

use nix::time::ClockId;
use serde::{Deserialize, Serialize};

/// Milliseconds on `CLOCK_BOOTTIME`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BootTime(pub u64);

impl BootTime {
    pub fn now() -> Self {
        let since_boot = ClockId::CLOCK_BOOTTIME.now().expect("Linux has CLOCK_BOOTTIME");
        Self::default() + since_boot.into()
    }

    /// Zero if `earlier` is not.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for BootTime {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_millis().try_into().unwrap_or(u64::MAX)))
    }
}

/// A time, with the boot that it counts from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Moment {
    pub boot: String,
    pub time: BootTime,
}

impl Moment {
    pub fn now() -> io::Result<Self> {
        Ok(Self { boot: fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().into(), time: BootTime::now() })
    }
}
