//! Telling everyone else: the history, the effective configuration, the status and the fleet's report.

use kproxy_gate::PodId;
use kproxy_policy::{EffectiveConfig, Source};
use kproxy_proto::{GetConfigResponse, HistoryEntry, Setting, SourcedValue, to_timestamp};
use serde_json::Value;

use super::{Reconciler, status::image_source};
use crate::{
    effect::Effect,
    files::Integrity,
    journal::{Entry, Kind},
    spec::Desired,
};

impl Reconciler {
    pub(super) fn publish(&mut self) {
        if !std::mem::replace(&mut self.published.history, true) {
            self.effects.push(Effect::History(self.journal.history.iter().cloned().map(history_entry).collect()));
        }
        let course = self.inputs().course();
        let status = self.status_with(&course, None);
        if let Some(cluster) = &self.cluster {
            let serving = self.observed.serving().map(|(id, _)| id.clone());
            if self.published.config_of.as_ref() != Some(&serving) {
                let debug = self.debug_config();
                let effective = debug.as_ref().or(cluster.desired.effective.as_ref());
                let config = effective.map(|it| self.config_response(it, serving.as_ref(), &cluster.desired.remarks()));
                self.effects.push(Effect::Config(config.map(Box::new)));
                self.published.config_of = Some(serving);
            }
            // What is said while the API server is away would only be written, and taken back, on its return.
            if self.observed.link.up_since().is_some() {
                self.effects
                    .push(Effect::Report(self.apart_from_rollouts(self.report(&status, &course, cluster)).into()));
            }
        }
        self.tend_node(&status);
        self.effects.push(Effect::Status(status.into()));
    }

    /// Says once what an unmanaged node would otherwise have had done to it.
    pub(super) fn note_skipped(&mut self) {
        let (observed, last) = (&self.observed, &self.journal.last_status);
        let desired =
            last.desired.as_ref().filter(|_| self.spec.desired == Desired::Unmanaged && observed.trial().is_none());
        let skipped = desired.zip(observed.settled()).and_then(|(desired, (id, pod))| match pod.files {
            _ if !pod.launched => Some(format!("recreating {}", id.manifest_name())),
            _ if desired.revision != id.revision() => {
                Some(format!("the update to revision {} ({})", desired.revision, desired.image))
            }
            Integrity::Edited | Integrity::Lost => Some(format!("the repair of pod {id}")),
            Integrity::Intact => None,
        });
        if let Some(what) = skipped.as_ref().filter(|_| skipped != self.published.skipped) {
            let message = format!("skipped {what}, as the node is unmanaged: {}", last.reason);
            self.note(Entry::new(Kind::Skipped, message, None));
        }
        self.published.skipped = skipped;
    }

    fn config_response(
        &self,
        effective: &EffectiveConfig,
        serving: Option<&PodId>,
        notes: &[String],
    ) -> GetConfigResponse {
        let own = serving.filter(|pod| pod.revision() == effective.revision.id);
        let differs = match serving {
            _ if own.is_some() => None,
            Some(pod) => {
                Some(format!("the node runs revision {}, not this one; `kproxyctl status` says why", pod.revision()))
            }
            None => Some("the node does not run this; `kproxyctl status` says why".into()),
        };
        let errors = self.spec.errors.iter().take(10).map(|error| format!("not followed: {error}"));
        let rendered = effective.revision.preview(&self.config.node, own);
        let sourced =
            |value: &Value, source: &Source| SourcedValue { json: value.to_string(), source: source.to_string() };
        let settings = effective.settings.iter().map(|setting| Setting {
            path: setting.path.clone(),
            effective: Some(sourced(&setting.value, &setting.source)),
            beaten: setting.beaten.iter().map(|(value, source)| sourced(value, source)).collect(),
        });
        GetConfigResponse {
            revision: effective.revision.id.clone(),
            image: effective.revision.image.clone(),
            image_source: image_source(effective.image_source).into(),
            command: rendered.command,
            config_json: rendered.config.to_string(),
            pod_json: rendered.pod.to_string(),
            settings: settings.collect(),
            pull_secrets: effective.pull_secrets.clone(),
            notes: differs.into_iter().chain(errors).chain(notes.iter().cloned()).collect(),
        }
    }
}

fn history_entry(Entry { time, kind, message, revision, image, caller, detail }: Entry) -> HistoryEntry {
    HistoryEntry { time: Some(to_timestamp(time)), kind: format!("{kind:?}"), message, revision, image, caller, detail }
}
