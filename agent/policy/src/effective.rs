//! Lays a node's documents over the provider and the defaults, into one revision.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use serde_json::Value;

use crate::{
    compose::{Composed, EffectiveSetting, Violation, conflicts},
    diagnostic::Diagnostic,
    flags,
    image::{self, AgentFlags, ImageSource, Versions},
    overrides::{Document, Rollout},
    pod,
    provider::{self, ConfigError, Provider},
    revision::{Revision, mode_or_default},
    schema::is_unset,
    setting::{CONFIG, IMAGE, MODE, Path, Setting, Source, Syntax},
    units,
    version::Version,
};

/// Setting one faulty document aside can uncover another. This keeps a long chain of them from taking long.
const MAX_ATTEMPTS: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct EffectiveConfig {
    pub revision: Revision,
    pub image_source: ImageSource,
    pub pull_secrets: Vec<String>,
    /// Every effective value, the complete `image` first.
    pub settings: Arc<[EffectiveSetting]>,
    /// The leaves of the configuration that overrides set, such as `iptables.syncPeriod`.
    pub user_fields: Vec<String>,
    /// The proxy mode comes from an override, or from a provider's configuration that leaves no doubt about it.
    pub states_mode: bool,
}

impl EffectiveConfig {
    /// A warning if this, a change to the revision `held_back`, still has what that one has over the `running` one.
    pub fn brings_back(&self, running: &Revision, held_back: &Revision) -> Option<Diagnostic> {
        let returning = &running.differences(held_back) - &held_back.differences(&self.revision);
        (self.revision.id != held_back.id && !returning.is_empty()).then(|| {
            let (id, settings) = (&held_back.id, Vec::from_iter(returning).join(", "));
            Diagnostic::new(format!(
                "the node is held back from revision {id}, whose {settings} comes back with this change"
            ))
            .with_hint("take out what is not wanted; `kproxyctl rollout history` shows where it came from")
        })
    }

    /// What a move from the proxy mode `running` means: `None` if the mode stays, how it goes if a source states
    /// the new one, and an error, on which the node keeps what it runs, if none does.
    pub fn mode_change(&self, running: &str, rollout: &Rollout) -> Result<Option<String>, Diagnostic> {
        let (from, to) = (mode_or_default(running), self.revision.proxy_mode());
        if from == to {
            Ok(None)
        } else if self.states_mode {
            let established = match from {
                "ipvs" if self.revision.flushes_ipvs() => String::new(),
                "ipvs" => format!(
                    "; connections established through ipvs get {}s (`rollout.drainTimeout`) to end, and are then cut",
                    rollout.drain_timeout.as_secs()
                ),
                _ => "; established connections survive".into(),
            };
            let refusal = match to {
                "nftables" | "ipvs" => {
                    "; it is refused on a node where it would delete another program's ipvs services"
                }
                _ => "",
            };
            Ok(Some(format!(
                "the proxy mode changes from {from} to {to}: the new rules are rehearsed and in force before the old ones \
                 go, so new connections keep working, but a node with no room for the rehearsal has a short \
                 outage{established}{refusal}"
            )))
        } else {
            Err(Diagnostic::new(format!("the proxy mode would change from {from} to {to}, and no source states that"))
                .with_hint(format!("set `{MODE}` to {from} to stay, or to {to} to change")))
        }
    }
}

/// All that a node's revision depends on.
pub(crate) struct Inputs<'a> {
    pub documents: Vec<&'a Document>,
    pub provider: Option<&'a Provider>,
    pub flags: &'a AgentFlags,
    pub versions: Versions<'a>,
}

#[derive(Clone, Default)]
pub(crate) struct Evaluation {
    pub effective: Option<EffectiveConfig>,
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
    pub notes: Vec<String>,
    /// The release of kproxy before this one may have made something else of the same inputs.
    pub is_read_anew: bool,
    uses_node_ip: bool,
    pub enabled: Option<bool>,
    /// A document that concerns the node is broken, or in a conflict.
    pub documents_broken: bool,
}

impl Evaluation {
    /// Gives the revision the node's address, if it uses that.
    pub fn fill_in(&mut self, node_ip: Option<IpAddr>) {
        let Some(effective) = self.effective.as_mut().filter(|_| self.uses_node_ip) else { return };
        effective.revision.node_ip = node_ip;
        if node_ip.is_none() {
            let error = Diagnostic::new("the configuration needs the node's address, and the Node has none yet");
            self.errors.push(error.with_hint("when planning offline, add the Node with its status to the files"));
            self.effective = None;
        }
    }
}

impl Inputs<'_> {
    /// Sets aside the documents that are at fault until the remaining ones compose.
    pub fn evaluate(mut self) -> Evaluation {
        let mut errors: Vec<_> = self.documents.iter().flat_map(|document| document.errors.iter().cloned()).collect();
        self.documents.retain(|document| !document.is_broken());
        let base = self.base();
        let mut attempts = 0;
        let mut result = loop {
            attempts += 1;
            let violations = match self.attempt(&base) {
                Ok(result) => break result,
                Err(violations) => violations,
            };
            let places: BTreeSet<_> = violations.iter().flat_map(|violation| &violation.causes).collect();
            let before = self.documents.len();
            self.documents.retain(|document| !document.has_any(&places));
            errors.extend(violations.into_iter().map(|violation| violation.error));
            if self.documents.len() == before || attempts == MAX_ATTEMPTS {
                break Evaluation::default();
            }
        };
        result.documents_broken = !errors.is_empty();
        result.errors.extend(errors);
        result.errors.sort();
        result.errors.dedup();
        result
    }

    /// The settings below every document, weakest first.
    fn base(&self) -> Vec<Setting> {
        let mut settings = pod::default_settings();
        settings.push(image::default_setting());
        let is_deleted = self.versions.discovered.is_none();
        settings.extend(self.provider.map_or_else(|| vec![pod::default_label()], |it| it.settings(is_deleted)));
        settings.extend(self.flags.settings());
        settings
    }

    pub fn attempt(&self, base: &[Setting]) -> Result<Evaluation, Vec<Violation>> {
        let ranked =
            self.documents.iter().flat_map(|document| std::iter::repeat(Some(document.rank())).zip(&document.settings));
        let settings = || std::iter::repeat(None).zip(base).chain(ranked.clone());
        let mode = settings().filter(|(_, setting)| setting.path.is(MODE)).max_by_key(|(rank, _)| *rank);
        let nftables = mode.is_some_and(|(_, setting)| setting.value == "nftables");
        let moved: Vec<_> =
            settings().map(|(_, setting)| flags::in_nftables_mode(setting).filter(|_| nftables)).collect();

        let mut composed = Composed::default();
        let mut ranks = BTreeMap::<_, Vec<&Setting>>::new();
        for ((rank, setting), moved) in settings().zip(&moved) {
            let setting = moved.as_ref().unwrap_or(setting);
            match rank {
                Some(rank) => ranks.entry(rank).or_default().push(setting),
                None => composed.set(setting),
            }
        }
        let mut violations: Vec<_> = ranks.values_mut().flat_map(|rank| conflicts(rank)).collect();
        if violations.is_empty() {
            ranks.values().for_each(|rank| composed.lay(rank));
            violations = pod::violations(&composed);
        }
        if violations.is_empty() { self.conclude(&composed) } else { Err(violations) }
    }

    fn conclude(&self, composed: &Composed) -> Result<Evaluation, Vec<Violation>> {
        let mut result = Evaluation { enabled: composed.value("kubeProxy.enabled").as_bool(), ..Evaluation::default() };
        let is_users = |setting: &Setting| matches!(setting.source, Source::Override(_));
        let user_mode = composed.get(&Path::of(MODE)).is_some_and(is_users);
        if let Some(provider) = self.provider {
            result.notes.extend(provider.notes());
            let about = |why| format!("the configuration of DaemonSet {} is not known: {why}", provider.daemon_set);
            match &provider.config.error {
                None => {}
                Some(ConfigError::OutOfReach(why)) if user_mode => result.notes.push(about(why)),
                Some(ConfigError::OutOfReach(why)) => result.errors.push(
                    Diagnostic::new(about(why)).with_hint(format!("copy it into `{CONFIG}`, and state its `mode`")),
                ),
                Some(ConfigError::Broken(why)) => result.errors.push(
                    Diagnostic::new(about(why))
                        .with_hint("restore the ConfigMap; when planning offline, add it to the files"),
                ),
            }
        }
        let unknown_limits = self.unknown_limits(composed);
        if !unknown_limits.is_empty() {
            // Starting without them would open what the provider keeps closed.
            result.errors.extend(unknown_limits);
            return Ok(result);
        }
        let choice = match image::choose(composed, &self.versions) {
            Ok(choice) => choice,
            Err(error) if let Some(place) = error.place().cloned() => {
                return Err(vec![Violation { error, causes: vec![place] }]);
            }
            Err(error) => {
                result.errors.push(error);
                return Ok(result);
            }
        };
        result.notes.extend(choice.skew);
        let revision = Revision::new(choice.image, composed);
        let minor = revision.minor_version().or(Version::minor_of(self.versions.server));
        let too_new = self.documents.iter().flat_map(|document| document.too_new(minor));
        let too_new: Vec<_> = too_new
            .map(|error| Violation { error: error.clone(), causes: Vec::from_iter(error.place().cloned()) })
            .collect();
        if !too_new.is_empty() {
            return Err(too_new);
        }
        result.warnings.extend(choice.warning.into_iter().chain(surprises(composed, &revision)));
        result.warnings.extend(self.documents.iter().flat_map(|document| without_effect(document, composed)));
        result.is_read_anew = self.documents.iter().any(|document| document.is_read_anew)
            || composed.settings().any(provider::is_read_anew);
        result.uses_node_ip = revision.uses_node_ip();
        let user_field = |setting: &Setting| Some(Path(setting.path.under(CONFIG)?.to_vec()).to_string());
        let secrets: BTreeSet<_> = self.documents.iter().flat_map(|document| &document.pull_secrets).collect();
        result.effective = Some(EffectiveConfig {
            image_source: choice.source,
            pull_secrets: secrets.into_iter().cloned().collect(),
            settings: with_image(composed.explained(), &revision.image).into(),
            user_fields: composed.settings().filter(|setting| is_users(setting)).filter_map(user_field).collect(),
            states_mode: user_mode
                || self.provider.is_some_and(|provider| provider.config.error.is_none() && revision.has_certain_mode()),
            revision,
        });
        Ok(result)
    }

    /// The provider's limits on what is exposed that cannot be read, and that no override speaks of.
    fn unknown_limits(&self, composed: &Composed) -> Vec<Diagnostic> {
        let Some(Provider { daemon_set, config, .. }) = self.provider else { return Vec::new() };
        let is_stated = |field: &&String| {
            let path = format!("{CONFIG}.{field}");
            composed
                .settings()
                .chain(composed.removals())
                .any(|setting| setting.path.is(&path) && setting.source.place().is_some())
        };
        let error = |field| {
            Diagnostic::new(format!(
                "DaemonSet {daemon_set} limits `{field}` by a flag whose value kproxy cannot work out"
            ))
            .with_hint(format!("set `{CONFIG}.{field}`, where `{{nodeIP}}` is the node's address"))
        };
        config.unknown_limits.iter().filter(|field| !is_stated(field)).map(error).collect()
    }
}

/// What a document says that may not do what its author thinks.
fn without_effect(document: &Document, composed: &Composed) -> Vec<Diagnostic> {
    let unknown = document.newer.iter().filter(|newer| newer.is_unknown).map(|newer| {
        newer.error.clone().with_hint("it may be newer than kproxy; kube-proxy checks it before the running one stops")
    });
    let is_providers = |setting: &Setting| {
        let has_value = !setting.value.is_null() && !is_unset(setting.path.leaf(), &setting.value);
        has_value && matches!(setting.source, Source::Discovered { .. })
    };
    let unset =
        document.unset.iter().filter(|setting| composed.within(&setting.path).any(is_providers)).map(|setting| {
            let warning = setting.error(format!("this `{}` says nothing, so the provider's value stays", setting.path));
            warning.with_hint("to remove that, write `{$patch: delete}`")
        });
    unknown.chain(unset).collect()
}

/// Shows the image as it is pulled, with its mirror and tag.
fn with_image(mut settings: Vec<EffectiveSetting>, image: &str) -> Vec<EffectiveSetting> {
    if let Some(at) = settings.iter().position(|setting| setting.path == IMAGE) {
        let written = settings.remove(at);
        settings.insert(0, EffectiveSetting { path: "image".into(), value: image.into(), ..written });
    }
    settings
}

/// Settings that kube-proxy does not read the way that they look.
fn surprises(composed: &Composed, revision: &Revision) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    let config = &revision.config;
    if revision.proxy_mode() == "nftables"
        && config["iptables"]["masqueradeAll"] == true
        && config["nftables"]["masqueradeAll"] != true
    {
        warnings.push(
            Diagnostic::new("in nftables mode, `iptables.masqueradeAll` is no longer read")
                .with_hint("set `nftables.masqueradeAll`"),
        );
    }
    let period = Path::of(CONFIG).field(revision.proxy_mode()).join("minSyncPeriod");
    let is_zero = |value: &Value| value.as_str().and_then(units::duration).is_some_and(|time| time.is_zero());
    if revision.proxy_mode() != "ipvs"
        && composed.get(&period).is_some_and(|setting| setting.syntax == Syntax::Flag && is_zero(&setting.value))
    {
        warnings.push(
            Diagnostic::new("in a configuration file, a `minSyncPeriod` of 0 means kube-proxy's default, 1s")
                .with_hint("use 1ms for no wait"),
        );
    }
    warnings
}
