//! Which images the kubelet starts only after a pull of its own, although the runtime has them. A static pod can name
//! no Secret for that pull.

use std::path::Path;

use super::{files::Files, options::Options};

const GATE: &str = "KubeletEnsureSecretPulledImages";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ImageVerification {
    #[default]
    Never,
    /// Those that it has itself pulled with a pod's credentials.
    Pulled,
    /// Also those that someone else has pulled.
    Always,
}

impl ImageVerification {
    pub(super) fn of(options: &Options, files: &impl Files) -> Self {
        // The gate's default depends on the version. A kubelet that has it on makes this folder as it starts.
        let is_on = || files.exists(&Path::new(options.root_dir()).join("image_manager"));
        match options.field("/imagePullCredentialsVerificationPolicy").and_then(|(policy, _)| policy.as_str()) {
            _ if !options.feature_gate(GATE).unwrap_or_else(is_on) => Self::Never,
            Some("NeverVerify") => Self::Never,
            Some("AlwaysVerify" | "NeverVerifyAllowlistedImages") => Self::Always,
            _ => Self::Pulled,
        }
    }
}
