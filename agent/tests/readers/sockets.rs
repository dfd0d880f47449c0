//! The socket files.

use std::{
    fs::{self, File},
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::Path,
};

use kproxy_proto::GetStatusRequest;

use crate::fixture::Servers;

#[tokio::test]
async fn control_is_for_its_owner_and_status_for_anyone() {
    let (servers, _owner) = Servers::start().await;
    let mode = |path: &Path| fs::metadata(path).unwrap().mode() & 0o777;
    let status = servers.layout.status_socket();
    assert_eq!(mode(&servers.layout.control_socket()), 0o600);
    assert_eq!((mode(&status), mode(status.parent().unwrap())), (0o666, 0o755));
}

#[tokio::test]
async fn a_mounted_folder_leads_to_the_next_agent() {
    let (mut servers, _owner) = Servers::start().await;
    // Like a mount, an open descriptor follows the folder and not its name.
    let folder = File::open(servers.layout.status_socket().parent().unwrap()).unwrap();
    let socket = format!("/proc/self/fd/{}/status.sock", folder.as_raw_fd());
    for _ in 0..2 {
        let mut client = kproxy_proto::connect(socket.as_ref()).await.unwrap();
        assert_eq!(client.get_status(GetStatusRequest {}).await.unwrap().into_inner().status.unwrap().node, "worker-1");
        servers.restart().await;
    }
}
