//! What `kproxyctl doctor` checks on the host.

use std::{fs, path::Path};

use kproxy_gate::{Layout, PodId, files, layout::MANIFEST_PREFIX};
use kproxy_node::processes;
use kproxy_proto::Check;
use nix::sys::statvfs::{FsFlags, statvfs};

use super::{Kubelet, Socket, cgroups, cri};
use crate::doctor::{caution, check};

pub async fn all(layout: &Layout, kubelet: &Kubelet) -> Vec<Check> {
    let disk = "free some space, or mount the disk writable";
    let process = kubelet.process.clone().ok_or("none is in sight, so only known layouts were tried".into());
    let folder = kubelet.static_pods.clone();
    vec![
        caution("kubelet's process", process, "if a path below is wrong, set it in the chart's `paths`"),
        check("state folder", writable(&layout.state), disk),
        check("gates' folder", writable(&layout.gates()), "free some space in /run"),
        caution(
            "programs in the state folder",
            executable(&layout.state),
            "use `kproxyctl --node`, or copy it to a folder that allows programs",
        ),
        match &folder {
            Ok(it) => {
                let found =
                    writable(&it.in_pod).map(|_| format!("{} is writable, from {}", it.on_host.display(), it.source));
                check("static pod folder", found, disk)
            }
            Err(cause) => check("static pod folder", Ok(format!("none, so kube-proxy gets a slot: {cause}")), ""),
        },
        check(
            "static pod files",
            no_copies(&folder.map(|it| it.in_pod).unwrap_or_default()),
            "move them out of the folder; the kubelet reads every file there",
        ),
        check(
            "container runtime",
            answers(kubelet.runtime.clone()).await,
            "start it, or set the chart's `paths.criSocket`",
        ),
        caution(
            "pods' cgroups",
            pods_cgroups(),
            "leave the kubelet's `cgroupsPerQOS` on, and the chart's mounts as they are",
        ),
        check("host processes", sees_the_host(), "give the agent's pod `hostPID: true`"),
        check("one kube-proxy", only_one(), "stop one of them; unless the node is unmanaged, kproxy's stops by itself"),
    ]
}

async fn answers(runtime: Result<Socket, String>) -> Result<String, String> {
    let socket = runtime?;
    let answer = cri::image_id(&socket, "kproxy.invalid/doctor:0").await.map_err(|status| status.message().to_owned());
    answer.map(|_| format!("answers at {}, from {}", socket.on_host.display(), socket.source))
}

fn writable(folder: &Path) -> Result<String, String> {
    let probe = folder.join(format!("{}doctor", files::TEMPORARY_PREFIX));
    let written = files::write(&probe, &[0; 64 * 1024], files::PRIVATE).and_then(|()| files::remove(&probe));
    written.map(|()| format!("{} is writable", folder.display())).map_err(|error| error.to_string())
}

fn executable(folder: &Path) -> Result<String, String> {
    match statvfs(folder) {
        Ok(mount) if mount.flags().contains(FsFlags::ST_NOEXEC) => {
            Err(format!("{} is mounted noexec, so the host's copy of kproxyctl does not run there", folder.display()))
        }
        Ok(_) => Ok("may be run".into()),
        Err(error) => Err(format!("cannot inspect {}: {error}", folder.display())),
    }
}

fn no_copies(static_pods: &Path) -> Result<String, String> {
    let is_copy = |name: &String| name.starts_with(MANIFEST_PREFIX) && PodId::from_manifest_name(name).is_none();
    let copies: Vec<_> = files::names_in(static_pods).unwrap_or_default().into_iter().filter(is_copy).collect();
    if copies.is_empty() {
        Ok("no stray copies".into())
    } else {
        Err(format!("may shadow a manifest: {}", copies.join(", ")))
    }
}

fn pods_cgroups() -> Result<String, String> {
    let load = cgroups::load().map_err(|error| error.to_string())?;
    let load = load.ok_or("there are none to count, so on a full node a new pod may evict another")?;
    Ok(format!("{} pods request up to {}m of CPU and {} MiB", load.pods, load.milli_cpu, load.memory_bytes >> 20))
}

fn sees_the_host() -> Result<String, String> {
    let is_first = std::process::id() == 1;
    if is_first || fs::read("/proc/1/cmdline").is_err() {
        Err("the agent sees only its own, so it would miss another kube-proxy".into())
    } else {
        Ok("visible".into())
    }
}

fn only_one() -> Result<String, String> {
    let found = processes::find();
    match (found.ours, found.foreign) {
        (Some(ours), Some(foreign)) => Err(format!("kproxy's, process {ours}, runs beside process {foreign}")),
        (Some(pid), None) => Ok(format!("kproxy's, process {pid}")),
        (None, Some(pid)) => Ok(format!("someone else's, process {pid}")),
        (None, None) => Ok("no process of that name runs".into()),
    }
}
