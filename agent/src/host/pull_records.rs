//! From 1.35 the kubelet remembers who pulled each image, and has any other pod pull it again with its own Secrets.

use std::{collections::BTreeMap, fs, path::Path};

use kproxy_reconciler::{Pull, Pulled};
use serde::Deserialize;

/// The kubelet's `ImagePulledRecord`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    image_ref: String,
    /// By the image's name, as the pod spelt it.
    credential_mapping: BTreeMap<String, Access>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Access {
    node_pods_accessible: bool,
}

pub fn find(kubelet_root: &Path, image_id: &str) -> Option<Record> {
    let files = fs::read_dir(kubelet_root.join("image_manager/pulled")).ok()?.flatten();
    let mut records = files.filter_map(|file| serde_json::from_slice::<Record>(&fs::read(file.path()).ok()?).ok());
    records.find(|record| record.image_ref == image_id)
}

/// `trusts_preloaded`: the kubelet lets any pod use an image that it has not pulled itself.
pub fn access(pull: &Pull, record: Option<&Record>, trusts_preloaded: bool) -> Pulled {
    let is_its_name = |name: &str| {
        let rest = pull.image.strip_prefix(name).filter(|rest| !rest.contains('/'));
        rest.is_some_and(|rest| rest.starts_with([':', '@']))
    };
    let known = record.and_then(|record| record.credential_mapping.iter().find(|(name, _)| is_its_name(name)));
    let needs_secret = match known {
        Some((_, access)) => !access.node_pods_accessible,
        None if record.is_none() && trusts_preloaded => false,
        // It pulls again, which fails only if the registry wants a login.
        None => !pull.secrets.is_empty(),
    };
    if needs_secret { Pulled::NeedsSecret } else { Pulled::ForAnyPod }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_static_pod_gets_an_image_unless_the_kubelet_would_want_a_secret() {
        let record = r#"{"kind": "ImagePulledRecord", "imageRef": "sha256:1", "credentialMapping": {
            "public.example/proxy": {"nodePodsAccessible": true},
            "private.example/proxy": {"kubernetesSecrets": [{"name": "mirror"}]}}}"#;
        let record: Record = serde_json::from_str(record).unwrap();
        for (image, has_secret, record, trusts_preloaded, expected) in [
            ("public.example/proxy:v1", true, Some(&record), true, Pulled::ForAnyPod),
            ("private.example/proxy:v1@sha256:2", false, Some(&record), true, Pulled::NeedsSecret),
            ("public.example/proxy-fips:v1", true, Some(&record), true, Pulled::NeedsSecret),
            ("other.example/proxy:v1", false, Some(&record), true, Pulled::ForAnyPod),
            ("private.example/proxy:v2", true, None, true, Pulled::ForAnyPod),
            ("private.example/proxy:v2", true, None, false, Pulled::NeedsSecret),
        ] {
            let secrets = Vec::from_iter(has_secret.then(|| "mirror".into()));
            let pull = Pull { image: image.into(), secrets, for_release: false };
            assert_eq!(access(&pull, record, trusts_preloaded), expected, "{image}");
        }
    }
}
