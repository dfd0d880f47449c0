//! What a node should run, and where each value comes from.

use anyhow::{Context, Result};
use kproxy_proto::{GetConfigResponse, SourcedValue};
use serde_json::{Value, json};

use crate::output::{Text, bold, dim, plain, yaml};

/// For programs, and for people.
pub fn view(response: &GetConfigResponse) -> Result<(Value, Text)> {
    let GetConfigResponse { revision, image, command, notes, .. } = response;
    let (config, pod) = (parse(&response.config_json)?, parse(&response.pod_json)?);
    let image_source = response.image_source().name();
    let (mut settings, mut rows) = (Vec::new(), Vec::new());
    for setting in &response.settings {
        let effective = setting.effective.clone().unwrap_or_default();
        let (value, mut beaten) = (parse(&effective.json)?, Vec::new());
        rows.push(vec![plain(&setting.path), plain(&effective.source), shown(&value).into()]);
        for SourcedValue { json, source } in &setting.beaten {
            let lost = parse(json)?;
            rows.push(vec![dim("  beats"), dim(source), dim(shown(&lost))]);
            beaten.push(json!({"value": lost, "source": source}));
        }
        settings.push(json!({"path": setting.path, "value": value, "source": effective.source, "beaten": beaten}));
    }
    let head = [
        ("Revision", revision.clone()),
        ("Image", format!("{image} ({image_source})")),
        ("Command", shlex::try_join(command.iter().map(String::as_str))?),
    ];
    let head = head.into_iter().chain(notes.iter().map(|note| ("Note", note.clone())));
    let mut text = Text::default();
    text.table(&[], head.map(|(label, value)| vec![bold(label), value.into()]));
    text.line("").table(&["SETTING", "SOURCE", "VALUE"], rows);
    text.line("").line(bold("Configuration")).block(2, &yaml(&config)?);
    text.line("").line(bold("Pod")).block(2, &yaml(&pod)?);
    let data = json!({
        "revision": revision, "image": image, "imageSource": image_source, "command": command,
        "config": config, "pod": pod, "settings": settings, "notes": notes,
    });
    Ok((data, text))
}

fn parse(json: &str) -> Result<Value> {
    serde_json::from_str(json).context("the agent's answer holds broken JSON")
}

fn shown(value: &Value) -> String {
    value.as_str().filter(|text| !text.is_empty()).map_or_else(|| value.to_string(), str::to_owned)
}
