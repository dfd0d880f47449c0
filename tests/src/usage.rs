//! What a process uses, from /proc.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

pub struct Process(PathBuf);

impl Process {
    pub fn of(pid: u32) -> Self {
        Self(format!("/proc/{pid}").into())
    }

    /// Of the gates that this program has started.
    pub fn our_only_gate() -> anyhow::Result<Self> {
        let parent = format!("PPid:\t{}\n", std::process::id());
        let is_ours = |status: String| {
            status.starts_with("Name:\tkproxy-gate\n") && status.contains(&parent) && !status.contains("zombie")
        };
        let all = fs::read_dir("/proc")?.flatten().map(|entry| entry.path());
        let gates: Vec<_> = all.filter(|folder| fs::read_to_string(folder.join("status")).is_ok_and(is_ours)).collect();
        anyhow::ensure!(gates.len() == 1, "there are {gates:?}");
        Ok(Self(gates[0].clone()))
    }

    /// Its share of a core over `span`, and its memory afterwards.
    pub async fn over(&self, span: Duration) -> String {
        let before = self.processor_time();
        tokio::time::sleep(span).await;
        let share = (self.processor_time() - before).div_duration_f64(span) * 100.0;
        format!("{share:.3}% of a core, {}", self.memory())
    }

    fn processor_time(&self) -> Duration {
        Duration::from_nanos(self.sum_of_schedstat(0))
    }

    pub fn wake_ups(&self) -> u64 {
        self.sum_of_schedstat(2)
    }

    pub fn memory(&self) -> String {
        let status = fs::read_to_string(self.0.join("status")).expect("the process's status");
        let lines = status.lines().filter(|line| line.starts_with("VmRSS") || line.starts_with("RssAnon"));
        lines.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
    }

    fn sum_of_schedstat(&self, column: usize) -> u64 {
        let read = |thread: &Path| {
            fs::read_to_string(thread.join("schedstat")).ok()?.split_whitespace().nth(column)?.parse::<u64>().ok()
        };
        fs::read_dir(self.0.join("task")).expect("its threads").flatten().filter_map(|it| read(&it.path())).sum()
    }
}
