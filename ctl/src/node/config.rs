//! What a node should run, and where each value comes from.

use std::process::ExitCode;

use anyhow::{Context, Result};
use kproxy_proto::{GetConfigResponse, SourcedValue};
use serde::Serialize;
use serde_json::Value;

use crate::output::{Format, Text, bold, dim, plain, yaml};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    revision: String,
    image: String,
    image_source: &'static str,
    command: Vec<String>,
    config: Value,
    pod: Value,
    settings: Vec<Setting>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Setting {
    path: String,
    #[serde(flatten)]
    effective: Sourced,
    beaten: Vec<Sourced>,
}

#[derive(Serialize)]
struct Sourced {
    value: Value,
    source: String,
}

pub fn print(format: Format, response: GetConfigResponse) -> Result<ExitCode> {
    let config = Config::read(response).context("the agent's answer holds broken JSON")?;
    let text = config.text()?;
    format.print(&config, || text).map(|_| ExitCode::SUCCESS)
}

impl Sourced {
    fn read(value: SourcedValue) -> serde_json::Result<Self> {
        Ok(Self { value: serde_json::from_str(&value.json)?, source: value.source })
    }

    fn shown(&self) -> String {
        self.value.as_str().filter(|text| !text.is_empty()).map_or_else(|| self.value.to_string(), str::to_owned)
    }
}

impl Config {
    fn read(response: GetConfigResponse) -> serde_json::Result<Self> {
        let image_source = response.image_source().name();
        let settings = response.settings.into_iter().map(|setting| {
            Ok(Setting {
                path: setting.path,
                effective: Sourced::read(setting.effective.unwrap_or_default())?,
                beaten: setting.beaten.into_iter().map(Sourced::read).collect::<serde_json::Result<_>>()?,
            })
        });
        Ok(Self {
            revision: response.revision,
            image: response.image,
            image_source,
            command: response.command,
            config: serde_json::from_str(&response.config_json)?,
            pod: serde_json::from_str(&response.pod_json)?,
            settings: settings.collect::<serde_json::Result<_>>()?,
            notes: response.notes,
        })
    }

    fn text(&self) -> Result<Text> {
        let mut text = Text::default();
        let head = [
            ("Revision", self.revision.clone()),
            ("Image", format!("{} ({})", self.image, self.image_source)),
            ("Command", shlex::try_join(self.command.iter().map(String::as_str))?),
        ];
        let head = head.into_iter().chain(self.notes.iter().map(|note| ("Note", note.clone())));
        text.table(&[], head.map(|(label, value)| vec![bold(label), value.into()]));
        let rows = self.settings.iter().flat_map(|Setting { path, effective, beaten }| {
            let losers = beaten.iter().map(|lost| vec![dim("  beats"), dim(&lost.source), dim(lost.shown())]);
            [vec![plain(path), plain(&effective.source), effective.shown().into()]].into_iter().chain(losers)
        });
        text.line("").table(&["SETTING", "SOURCE", "VALUE"], rows);
        text.line("").line(bold("Configuration")).block(2, &yaml(&self.config)?);
        text.line("").line(bold("Pod")).block(2, &yaml(&self.pod)?);
        Ok(text)
    }
}
