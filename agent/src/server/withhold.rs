//! Takes out of an answer what may hold a secret, for the status socket.

use kproxy_proto::{GetConfigResponse, HistoryEntry};
use serde_json::Value;

const WITHHELD: &str = "(withheld)";

pub fn details(entries: &mut [HistoryEntry]) {
    for entry in entries.iter_mut().filter(|entry| !entry.detail.is_empty()) {
        entry.detail = WITHHELD.into();
    }
}

pub fn environment(config: &mut GetConfigResponse) {
    config.pod_json = without_environment(&config.pod_json).to_string();
    for setting in config.settings.iter_mut().filter(|setting| setting.path.starts_with("pod")) {
        let in_environment = setting.path.split(['.', '[']).any(|step| step == "env");
        let Some(effective) = &mut setting.effective else { continue };
        let shown = if in_environment { WITHHELD.into() } else { without_environment(&effective.json) };
        effective.json = shown.to_string();
        // What removes or replaces a whole container beats each value in it, and those come without their paths.
        if in_environment || matches!(shown, Value::Null | Value::Array(_) | Value::Object(_)) {
            setting.beaten.iter_mut().for_each(|beaten| beaten.json = Value::from(WITHHELD).to_string());
        }
    }
}

fn without_environment(json: &str) -> Value {
    let mut value = serde_json::from_str(json).unwrap_or_else(|_| WITHHELD.into());
    blank(&mut value);
    value
}

fn blank(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(blank),
        Value::Object(fields) => {
            let variables = fields.get_mut("env").and_then(Value::as_array_mut).into_iter().flatten();
            variables.filter_map(|variable| variable.get_mut("value")).for_each(|value| *value = WITHHELD.into());
            fields.values_mut().for_each(blank);
        }
        _ => {}
    }
}
