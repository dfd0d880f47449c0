//! What `make release` publishes.

use kproxy_tests::lab::{self, Lab, N1, N2, REGISTRY, quote, sh};
use kproxy_tests::program::in_repository;

#[tokio::test]
async fn the_files_of_a_release_install_kproxy_and_adopt_a_node() {
    let programs = std::env::var("KPROXY_PROGRAMS").expect("KPROXY_PROGRAMS names the static programs; use `make e2e`");
    let programs = quote(&programs);
    let package = quote(&in_repository("deploy/release/package").to_string_lossy());
    // A node would keep an earlier run's image under the same name.
    let image = format!("{REGISTRY}/release-{}:{}", lab::unique(), env!("CARGO_PKG_VERSION"));
    let _lab = Lab::without_kproxy().await;

    // The index starts with programs that are marked as arm64's, which these nodes would refuse to run.
    sh(&format!(
        r#"work=$(mktemp -d); trap 'rm -rf "$work"' EXIT
        install -D -t "$work/arm64" {programs}/{{kproxy-agent,kproxyctl,kproxy-gate}}
        for program in "$work"/arm64/*; do printf '\xb7' | dd of="$program" bs=1 seek=18 conv=notrunc status=none; done
        {package} {image} https://example.com/release "$work/dist" "$work/arm64" {programs}
        install-release "$work/dist" n1"#
    ))
    .await;

    assert_eq!(sh(&format!("crane config --platform linux/arm64 {image} | grep -c arm64")).await, "1");
    assert_eq!(N1.works().await.status.mode, "Managed");
    assert_eq!(N2.works().await.status.mode, "Yielded");
}
