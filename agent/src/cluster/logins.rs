//! The registry logins in `images.pullSecrets` that apply to an image.

use k8s_openapi::api::core::v1::Secret;
use kproxy_policy::{Login, names};
use kube::{Resource, api::GetParams, core::Request};

use super::client::Api;

/// The logins in one Secret, the most specific first.
pub async fn read(api: &Api, secret: &str, image: &str) -> anyhow::Result<Vec<Login>> {
    let secrets = Request::new(Secret::url_path(&(), Some(names::NAMESPACE)));
    let data = api.fetch::<Secret>(secrets.get(secret, &GetParams::default())?).await?.data.unwrap_or_default();
    Login::in_secret(|key| Some(data.get(key)?.0.as_slice()), image).map_err(anyhow::Error::msg)
}
