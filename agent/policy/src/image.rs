//! Which image a node runs.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    compose::Composed,
    diagnostic::{Diagnostic, quoted},
    json,
    reference::{KUBELET_VERSION, Mirror, Reference, Template, VERSION},
    setting::{IMAGE, Path, REGISTRY, Setting, Source},
    version::Version,
};

const DEFAULT_REPOSITORY: &str = "registry.k8s.io/kube-proxy";
pub(crate) const IMAGE_FLAG: &str = "--kube-proxy-image";
pub(crate) const REGISTRY_FLAG: &str = "--image-registry";

/// `Display` and serde give `override`, `flag`, `discovered` or `default`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ImageSource {
    Override,
    Flag,
    Discovered,
    Default,
}

impl fmt::Display for ImageSource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// The agent's flags that bear on the image. An empty value is no value.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AgentFlags {
    pub kube_proxy_image: Option<String>,
    pub image_registry: Option<String>,
}

impl AgentFlags {
    pub fn validate(&self) -> Result<(), Diagnostic> {
        self.settings().iter().try_for_each(|setting| match setting.path.is(IMAGE) {
            true => read(setting, Template::parse).map(drop),
            false => read(setting, Mirror::parse).map(drop),
        })
    }

    pub(crate) fn settings(&self) -> Vec<Setting> {
        let flags = [(IMAGE, IMAGE_FLAG, &self.kube_proxy_image), (REGISTRY, REGISTRY_FLAG, &self.image_registry)];
        let setting = |(path, flag, value): (_, _, &Option<String>)| {
            let value = value.as_deref().map(str::trim).filter(|value| !value.is_empty())?;
            Some(Setting::new(Path::of(path), value, Source::Flag(flag)))
        };
        flags.into_iter().filter_map(setting).collect()
    }
}

pub(crate) fn default_setting() -> Setting {
    Setting::new(Path::of(IMAGE), DEFAULT_REPOSITORY, Source::Default)
}

/// What the choice of a tag depends on.
pub(crate) struct Versions<'a> {
    pub server: Option<&'a str>,
    pub kubelet: Option<&'a Version>,
    /// The image of the provider's DaemonSet, while that exists.
    pub discovered: Option<&'a str>,
}

pub(crate) struct ChosenImage {
    pub image: String,
    pub source: ImageSource,
    /// A breach of the skew policy that is only reported.
    pub skew: Option<String>,
    pub warning: Option<Diagnostic>,
}

impl Versions<'_> {
    fn discovered_tag(&self) -> Option<String> {
        Reference::parse(self.discovered?).ok()?.tag
    }

    fn of_server(&self, written: fn(&Version) -> Option<String>) -> Result<String, Diagnostic> {
        self.server.and_then(Version::parse).as_ref().and_then(written).ok_or_else(|| {
            let cause = self.server.map_or("is not known".to_owned(), |text| format!("{} is not vX.Y.Z", quoted(text)));
            Diagnostic::new(format!("kube-proxy's tag follows the API server's version, which {cause}"))
                .with_hint("give the image a tag; or, when planning offline, pass --server-version")
        })
    }

    fn of_kubelet(&self) -> Result<String, Diagnostic> {
        self.kubelet.and_then(Version::plain).ok_or_else(|| {
            Diagnostic::new("kube-proxy's tag follows the kubelet's version, which the Node does not give")
                .with_hint("when planning offline, add the Node with its status to the files")
        })
    }

    fn plain(&self) -> Result<String, Diagnostic> {
        let discovered = self.discovered_tag().and_then(|tag| Version::parse(&tag)?.plain());
        discovered.map_or_else(|| self.of_server(Version::plain), Ok)
    }
}

fn read<T>(setting: &Setting, parse: fn(&str) -> Result<T, Diagnostic>) -> Result<T, Diagnostic> {
    parse(json::text(&setting.value)).map_err(|error| blamed(error, setting))
}

fn blamed(error: Diagnostic, setting: &Setting) -> Diagnostic {
    match &setting.source {
        Source::Override(place) => error.at(place.clone()),
        Source::Flag(flag) => error.about(format_args!("the agent's {flag}")),
        Source::Discovered { daemon_set, .. } => error.about(format_args!("DaemonSet {daemon_set}")),
        Source::Default | Source::Revision(_) => error,
    }
}

/// Completes the strongest setting of the image. An error never falls back to a weaker one.
pub(crate) fn choose(composed: &Composed, versions: &Versions) -> Result<ChosenImage, Diagnostic> {
    let default = default_setting();
    let setting = composed.get(&Path::of(IMAGE)).unwrap_or(&default);
    let source = match setting.source {
        Source::Override(_) => ImageSource::Override,
        Source::Flag(_) => ImageSource::Flag,
        Source::Discovered { .. } | Source::Revision(_) => ImageSource::Discovered,
        Source::Default => ImageSource::Default,
    };
    let users = matches!(source, ImageSource::Override | ImageSource::Flag);
    let template = read(setting, Template::parse)?;
    let users_tag = users && template.0.tag.is_some();
    let mut image = match source {
        ImageSource::Discovered if versions.discovered.is_some() => template.0,
        _ if !users => Reference { tag: Some(versions.of_server(Version::tag)?), digest: None, ..template.0 },
        _ if template.is_open() => {
            template.fill(VERSION, || versions.plain())?.fill(KUBELET_VERSION, || versions.of_kubelet())?.0
        }
        _ if users_tag || template.0.digest.is_some() => template.0,
        _ => {
            let tag = versions.discovered_tag().map_or_else(|| versions.of_server(Version::tag), Ok)?;
            Reference { tag: Some(tag), ..template.0 }
        }
    };
    let mut warning = None;
    if let Some(registry) = composed.get(&Path::of(REGISTRY)).filter(|_| !users || image.host.is_none()) {
        let mirror = read(registry, Mirror::parse)?;
        let meant = mirror.without_doubling(&image);
        image = mirror.applied_to(image);
        warning = meant.map(|meant| {
            let doubled = registry.error(format!("the mirror's path is doubled in `{}`", image.name()));
            doubled.with_hint(format!("you probably mean `images.kubeProxy: {meant}`"))
        });
    }
    // A prefix or a version can make a name or tag too long.
    let image = Reference::parse(&image.to_string()).map_err(|error| blamed(error, setting))?;

    let server = versions.server.and_then(Version::parse);
    let skew =
        image.tag.as_deref().and_then(Version::parse).and_then(|tag| tag.skew(server.as_ref(), versions.kubelet));
    let skew = skew.map(|how| format!("version skew: `{image}` is {how}"));
    match skew {
        Some(skew) if users_tag && composed.value("images.allowVersionSkew") != true => {
            let hint = "choose a tag within Kubernetes' skew policy, or set `images.allowVersionSkew: true`";
            Err(blamed(Diagnostic::new(skew).with_hint(hint), setting))
        }
        skew => Ok(ChosenImage { image: image.to_string(), source, skew, warning }),
    }
}
