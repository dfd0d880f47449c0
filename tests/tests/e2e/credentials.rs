//! kube-proxy's token and CA.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use kproxy_tests::lab::{Lab, N1, N2, fault, sh, traffic};
use serde_json::Value;

const TOKEN: &str = "/var/lib/kproxy/credentials/token";

#[tokio::test]
async fn a_token_that_expired_while_the_node_was_off_is_renewed() {
    let _lab = Lab::baseline().await;
    N1.banish_agent().await;
    let expired = backdated(&N1.sh(&format!("cat {TOKEN}")).await);
    N1.sh(&format!("printf %s {expired} >{TOKEN}")).await;

    N1.reboot().await;
    let sight = N1.until("kube-proxy to start", |sight| sight.pod().is_some()).await;
    assert!(!sight.status.healthy, "{sight:#?}");

    fault::mend().await;
    N1.converges().await;
    assert!(N1.sh(&format!("cat {TOKEN}")).await != expired, "the token was not renewed");
}

#[tokio::test]
async fn a_node_that_is_deleted_and_registered_again_gets_a_new_token() {
    let _lab = Lab::baseline().await;
    let fingerprint = format!("sha256sum {TOKEN}");
    let old = N1.sh(&fingerprint).await;

    // The kubelet registers only when it starts, and the new Node needs its label before the provider sees it.
    // This one has no capacity yet, so the kubelet may also refuse the pods that it ran, and ours has to be replaced.
    let register = "kubectl create -f - <<<'{\"apiVersion\": \"v1\", \"kind\": \"Node\", \"metadata\": \
        {\"name\": \"n1\", \"labels\": {\"kproxy/managed\": \"true\", \
        \"kubernetes.io/os\": \"linux\", \"kubernetes.io/hostname\": \"n1\"}}}'";
    fault::inject("kubectl delete node n1", register).await;
    N1.until("an unhealthy status", |sight| !sight.status.healthy).await;
    fault::mend().await;
    N1.restart_daemon("kubelet").await;

    N1.until_sh("a new token", &format!("[ \"$({fingerprint})\" != '{old}' ]")).await;
    N1.converges().await;
}

#[tokio::test]
async fn a_rotated_ca_reaches_kube_proxy() {
    let _lab = Lab::baseline().await;
    let count = "grep -c 'BEGIN CERTIFICATE' /var/lib/kproxy/credentials/ca.crt";
    let trusted: u32 = N1.sh(count).await.parse().unwrap();

    sh("lab rotate-ca").await;
    N1.until("an unhealthy status", |sight| !sight.status.healthy).await;
    assert!(traffic::flows_through(N1).await);

    N1.until_sh("the new CA", &format!("[ $({count}) -gt {trusted} ]")).await;
    N1.converges().await;
    N2.converges().await;
}

/// The token as if it had been issued long ago. The API server refuses it as it would an expired one, and the
/// shortest real lifetime would take ten minutes to wait out.
fn backdated(token: &str) -> String {
    let [header, claims, signature] = token.split('.').collect::<Vec<_>>()[..] else { panic!("not a JWT") };
    let mut claims: Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims).unwrap()).unwrap();
    let shift = claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap() + 86_400;
    for time in ["iat", "nbf", "exp"] {
        claims[time] = (claims[time].as_i64().unwrap() - shift).into();
    }
    format!("{header}.{}.{signature}", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()))
}
