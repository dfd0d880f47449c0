//! The node's rules for people to read, as the image's own tools list them.

use std::{
    io::{self, Read},
    process::{Command, Stdio},
};

/// For each command. The listing is held in memory, which counts against kube-proxy's pod.
const MOST_BYTES: u64 = 4 << 20;
const COMMANDS: [&[&str]; 5] = [
    &["iptables-save"],
    &["ip6tables-save"],
    &["nft", "list", "table", "ip", "kube-proxy"],
    &["nft", "list", "table", "ip6", "kube-proxy"],
    &["ipset", "save"],
];
const IPVS: &str = "/proc/net/ip_vs";

pub fn of_node() -> Vec<u8> {
    let mut listing = Vec::new();
    for command in COMMANDS {
        section(&mut listing, &command.join(" "), |listing| run(command, listing));
    }
    section(&mut listing, IPVS, |listing| std::fs::File::open(IPVS)?.take(MOST_BYTES).read_to_end(listing));
    listing
}

/// What fails says so in its place: the image may lack a tool, and the kernel a module.
fn section(listing: &mut Vec<u8>, title: &str, read: impl FnOnce(&mut Vec<u8>) -> io::Result<usize>) {
    listing.extend(format!("### {title}\n").bytes());
    let remark = match read(listing) {
        Ok(bytes) if bytes as u64 == MOST_BYTES => format!("\n(cut after {} MiB)\n", MOST_BYTES >> 20),
        Ok(_) => String::new(),
        Err(error) => format!("({error})\n"),
    };
    listing.extend(remark.bytes().chain(*b"\n"));
}

fn run(command: &[&str], listing: &mut Vec<u8>) -> io::Result<usize> {
    let (printed, pipe) = io::pipe()?;
    let mut tool = Command::new(command[0])
        .args(&command[1..])
        .stdin(Stdio::null())
        .stdout(pipe.try_clone()?)
        .stderr(pipe)
        .spawn()?;
    // With the pipe closed, a tool that has more to say ends.
    let read = printed.take(MOST_BYTES).read_to_end(listing);
    tool.wait().and(read)
}
