//! What a workload's pods pull.

use serde_json::Value;

use crate::json;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodImages {
    pub images: Vec<String>,
    pub pull_secrets: Vec<String>,
}

impl PodImages {
    pub fn of(workload: &Value) -> Self {
        let spec = json::pod_spec(workload);
        let each = |list: &str, field: &str| -> Vec<String> {
            json::items(&spec[list]).iter().filter_map(|item| item[field].as_str()).map(Into::into).collect()
        };
        let mut images = [each("initContainers", "image"), each("containers", "image")].concat();
        images.dedup();
        Self { images, pull_secrets: each("imagePullSecrets", "name") }
    }
}
