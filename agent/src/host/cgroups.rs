//! What the node's pods request, read from the cgroups that the kubelet makes for them. The API could tell only an agent
//! that may read every Pod in the cluster.
//!
//! The kubelet rounds as it turns a request into a weight or an OOM score, so each is read back as the most that it can
//! stand for.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

/// Where the chart mounts the host's.
const ROOT: &str = "/host/sys/fs/cgroup";
/// A kubelet's `cgroupRoot` puts the pods' cgroup further down.
const DEEPEST: usize = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub pods: u64,
    pub milli_cpu: u64,
    pub memory_bytes: u64,
}

/// `None` if the kubelet makes no cgroups for pods.
pub fn load() -> io::Result<Option<Load>> {
    let memory = fs::read_to_string("/proc/meminfo")?;
    let total = memory.lines().find_map(|line| line.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse().ok());
    let capacity = total.map(|kib: u64| kib << 10).ok_or_else(|| io::Error::other("/proc/meminfo has no MemTotal"))?;
    Machine { cgroups: Path::new(ROOT), processes: Path::new("/proc"), capacity }.load()
}

struct Machine<'a> {
    cgroups: &'a Path,
    processes: &'a Path,
    /// Of memory, in bytes.
    capacity: u64,
}

impl Machine<'_> {
    fn load(&self) -> io::Result<Option<Load>> {
        // Version 1 has a tree for each controller.
        let is_unified = self.cgroups.join("cgroup.controllers").exists();
        let kubepods = |controller| find_kubepods(self.cgroups.join(if is_unified { "" } else { controller }));
        let (Some(cpu), Some(memory)) = (kubepods("cpu"), kubepods("memory")) else { return Ok(None) };

        // The class Burstable has the sum of its pods' requests, and a Guaranteed pod is in no class.
        let classes = subgroups(&cpu)?.into_iter().filter(|group| name_of(group) != "besteffort");
        let mut load = Load { milli_cpu: classes.map(|group| milli_cpu(&group)).sum(), ..Load::default() };
        for group in subgroups(&memory)? {
            let class = name_of(&group);
            let pods = if class.starts_with("pod") { vec![group.clone()] } else { subgroups(&group)? };
            for pod in pods.iter().filter(|pod| name_of(pod).starts_with("pod")) {
                load.pods += 1;
                load.memory_bytes += if class == "besteffort" { 0 } else { self.memory_request(pod) };
            }
        }
        Ok(Some(load))
    }

    /// A pod that is Guaranteed or node-critical, or runs no container, has no score that tells. Then it is its limit,
    /// or else what it uses.
    fn memory_request(&self, pod: &Path) -> u64 {
        let limit = number_in(pod, &["memory.max", "memory.limit_in_bytes"]).filter(|limit| *limit <= self.capacity);
        let by_score = |container: &PathBuf| {
            let process = self.processes.join(number_in(container, &["cgroup.procs"])?.to_string());
            let score = number_in(&process, &["oom_score_adj"]).filter(|score| *score > 0)?;
            Some(1001u64.saturating_sub(score) * self.capacity / 1000)
        };
        match subgroups(pod).unwrap_or_default().iter().filter_map(by_score).sum::<u64>() {
            0 => limit.or_else(|| number_in(pod, &["memory.current", "memory.usage_in_bytes"])).unwrap_or_default(),
            requested => requested.min(limit.unwrap_or(requested)),
        }
    }
}

fn milli_cpu(group: &Path) -> u64 {
    let by_weight = || Some(2 + number_in(group, &["cpu.weight"])? * 262_142 / 9999);
    number_in(group, &["cpu.shares"]).or_else(by_weight).map_or(0, |shares| (shares + 1) * 1000 / 1024)
}

fn find_kubepods(root: PathBuf) -> Option<PathBuf> {
    let mut level = vec![root];
    for _ in 0..DEEPEST {
        level = level.iter().flat_map(|group| subgroups(group).unwrap_or_default()).collect();
        if let Some(found) = level.iter().find(|group| name_of(group) == "kubepods") {
            return Some(found.clone());
        }
    }
    None
}

fn subgroups(group: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(group)?.flatten();
    Ok(entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()).collect())
}

/// systemd's names repeat their parents', as in `kubepods-burstable-pod1f_2e.slice`.
fn name_of(group: &Path) -> &str {
    let name = group.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    name.strip_suffix(".slice").and_then(|slice| slice.rsplit('-').next()).unwrap_or(name)
}

/// The first line of the first of these files that has a number there, and none that is negative.
fn number_in(folder: &Path, files: &[&str]) -> Option<u64> {
    files.iter().find_map(|file| fs::read_to_string(folder.join(file)).ok()?.lines().next()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn load_of(files: &[(&str, &str)]) -> Option<Load> {
        let folder = tempfile::tempdir().unwrap();
        for (path, text) in [("proc/7/oom_score_adj", "-998\n"), ("proc/8/oom_score_adj", "750\n")].iter().chain(files)
        {
            let path = folder.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let (cgroups, processes) = (&folder.path().join("cg"), &folder.path().join("proc"));
        Machine { cgroups, processes, capacity: 1000 * MIB }.load().unwrap()
    }

    /// A Guaranteed pod of 500m and 100 MiB, a Burstable one of 250m and 250 MiB, and one that requests nothing.
    #[test]
    fn both_versions_and_both_drivers_give_at_least_what_was_requested() {
        let unified = load_of(&[
            ("cg/cgroup.controllers", "cpu memory\n"),
            ("cg/k.slice/k-kubepods.slice/k-kubepods-pod1_a.slice/cpu.weight", "20\n"),
            ("cg/k.slice/k-kubepods.slice/k-kubepods-pod1_a.slice/memory.max", "104857600\n"),
            ("cg/k.slice/k-kubepods.slice/k-kubepods-burstable.slice/cpu.weight", "10\n"),
            ("cg/k.slice/k-kubepods.slice/k-kubepods-burstable.slice/k-pod2.slice/memory.max", "max\n"),
            ("cg/k.slice/k-kubepods.slice/k-kubepods-burstable.slice/k-pod2.slice/pause/cgroup.procs", "7\n"),
            ("cg/k.slice/k-kubepods.slice/k-kubepods-burstable.slice/k-pod2.slice/app/cgroup.procs", "8\n9\n"),
            ("cg/k.slice/k-kubepods.slice/k-kubepods-besteffort.slice/k-pod3.slice/memory.current", "4096\n"),
        ]);
        assert_eq!(unified, Some(Load { pods: 3, milli_cpu: 772, memory_bytes: 351 * MIB }));
        let split = load_of(&[
            ("cg/cpu/kubepods/pod1-a/cpu.shares", "512\n"),
            ("cg/cpu/kubepods/burstable/cpu.shares", "256\n"),
            ("cg/cpu/kubepods/besteffort/cpu.shares", "2\n"),
            ("cg/memory/kubepods/pod1-a/memory.limit_in_bytes", "104857600\n"),
            ("cg/memory/kubepods/burstable/pod2/memory.limit_in_bytes", "9223372036854771712\n"),
            ("cg/memory/kubepods/burstable/pod2/app/cgroup.procs", "8\n"),
            ("cg/memory/kubepods/besteffort/pod3/memory.usage_in_bytes", "4096\n"),
        ]);
        assert_eq!(split, Some(Load { pods: 3, milli_cpu: 750, memory_bytes: 351 * MIB }));
        assert_eq!(load_of(&[("cg/cgroup.controllers", "cpu memory\n")]), None);
    }
}
