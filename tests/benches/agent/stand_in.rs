//! A kube-proxy that only serves metrics.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
};

pub const PROXY: &str = "stand-in-for-kube-proxy";
/// About what a real one serves.
const METRICS_BYTES: usize = 100_000;

pub fn kube_proxy(arguments: &[String]) {
    if let [_, _, file] = arguments {
        return fs::write(file, "").expect("the dry run's file");
    }
    let now = jiff::Timestamp::now().as_second();
    let filler = "kubeproxy_sync_proxy_rules_duration_seconds_bucket{ip_family=\"IPv4\",le=\"0.001\"} 0\n";
    let metrics = format!(
        "{}process_start_time_seconds {now}\nkubeproxy_sync_proxy_rules_last_timestamp_seconds {now}\n",
        filler.repeat(METRICS_BYTES / filler.len())
    );
    let answer = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{metrics}", metrics.len());
    for mut client in TcpListener::bind(format!("127.0.0.1:{}", arguments[0])).expect("the port").incoming().flatten() {
        BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
        let _ = client.write_all(answer.as_bytes());
    }
}
