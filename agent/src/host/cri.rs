//! The two calls that the agent makes of the runtime's image service. Its mirrors and certificates then apply.

use std::time::Duration;

use http::uri::PathAndQuery;
use kproxy_reconciler::PullFailure;
use prost::Message;
use tonic::{Request, Status, client::Grpc, transport::Endpoint};

use super::{Login, Socket};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(15);
const OTHER_PLATFORM: &str = "no match for platform";
const PULL_TIMEOUT: Duration = Duration::from_secs(900);

/// Both calls' requests, which agree on the fields that are used here.
#[derive(Message)]
struct ImageRequest {
    #[prost(message, optional, tag = "1")]
    image: Option<ImageSpec>,
    #[prost(message, optional, tag = "2")]
    auth: Option<AuthConfig>,
}

#[derive(Message)]
struct ImageSpec {
    #[prost(string, tag = "1")]
    image: String,
}

#[derive(Message)]
struct AuthConfig {
    #[prost(string, tag = "1")]
    username: String,
    #[prost(string, tag = "2")]
    password: String,
    #[prost(string, tag = "3")]
    auth: String,
    #[prost(string, tag = "5")]
    identity_token: String,
}

/// Both calls answer with the image, or a reference to it, in their first field.
#[derive(Message)]
struct ImageResponse {
    #[prost(bytes = "vec", optional, tag = "1")]
    image: Option<Vec<u8>>,
}

#[derive(Message)]
struct Image {
    #[prost(string, tag = "1")]
    id: String,
}

/// By which the kubelet knows the image. `None` if the node does not have it.
pub async fn image_id(socket: &Socket, image: &str) -> Result<Option<String>, Status> {
    let response = call(socket, "/runtime.v1.ImageService/ImageStatus", image, None, LOOKUP_TIMEOUT).await?;
    Ok(response.image.map(|image| Image::decode(image.as_slice()).unwrap_or_default().id))
}

pub async fn pull(socket: &Socket, image: &str, login: Option<&Login>) -> Result<(), PullFailure> {
    let auth = login.cloned().map(|Login { username, password, auth, identity_token }| AuthConfig {
        username,
        password,
        auth,
        identity_token,
    });
    let pulled = call(socket, "/runtime.v1.ImageService/PullImage", image, auth, PULL_TIMEOUT).await;
    pulled.map(drop).map_err(|status| {
        let missing = is_missing(status.message());
        let is_plain = missing && !status.message().contains(OTHER_PLATFORM);
        let cause = if is_plain { "the registry does not have it" } else { status.message() };
        PullFailure { cause: format!("cannot pull {image}: {cause}"), missing }
    })
}

/// The code does not tell: containerd gives `NotFound` also for a layer, a snapshot or a lease that it has lost.
fn is_missing(message: &str) -> bool {
    message.contains("failed to resolve") && message.ends_with(": not found")
        || [OTHER_PLATFORM, "manifest unknown"].iter().any(|words| message.contains(words))
}

/// A connection for each call: they are rare, and the runtime may have restarted in between.
async fn call(
    socket: &Socket,
    method: &'static str,
    image: &str,
    auth: Option<AuthConfig>,
    timeout: Duration,
) -> Result<ImageResponse, Status> {
    let unreachable =
        |_| Status::unavailable(format!("the container runtime does not answer at {}", socket.on_host.display()));
    let exchange = async {
        let endpoint = Endpoint::from_shared(format!("unix://{}", socket.in_pod.display())).map_err(unreachable)?;
        let mut runtime = Grpc::new(endpoint.connect().await.map_err(unreachable)?);
        runtime.ready().await.map_err(unreachable)?;
        let request = Request::new(ImageRequest { image: Some(ImageSpec { image: image.into() }), auth });
        runtime.unary(request, PathAndQuery::from_static(method), tonic_prost::ProstCodec::default()).await
    };
    let late = |_| Status::deadline_exceeded(format!("the container runtime took over {}s", timeout.as_secs()));
    Ok(tokio::time::timeout(timeout, exchange).await.map_err(late)??.into_inner())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_registrys_own_answer_makes_an_image_missing() {
        for (message, missing) in [
            (r#"failed to resolve reference "r.example/a:1": r.example/a:1: not found"#, true),
            ("failed to resolve image: r.example/a:1: not found", true),
            ("no match for platform in manifest: not found", true),
            ("reading manifest 1 in r.example/a: manifest unknown", true),
            ("failed to unpack image on snapshotter overlayfs: content digest sha256:0c: not found", false),
            ("failed to prepare extraction snapshot: parent snapshot sha256:0c does not exist: not found", false),
            ("failed to resolve image: pull access denied: no basic auth credentials", false),
        ] {
            assert_eq!(is_missing(&format!("failed to pull and unpack image: {message}")), missing, "{message}");
        }
    }
}
