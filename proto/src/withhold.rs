//! Takes out of an answer what may hold a secret, for the status socket and for bug reports.

use std::mem;

use serde_json::Value;

use crate::{GetConfigResponse, HistoryEntry, Status};

pub const WITHHELD: &str = "(withheld)";

pub fn details<'a>(entries: impl IntoIterator<Item = &'a mut HistoryEntry>) {
    for entry in entries.into_iter().filter(|entry| !entry.detail.is_empty()) {
        entry.detail = WITHHELD.into();
    }
}

pub fn log(status: &mut Status) {
    if let Some(pending) = status.pending.as_mut().filter(|pending| !pending.log.is_empty()) {
        pending.log = WITHHELD.into();
    }
}

/// Returns the values of the variables, those that were beaten included.
pub fn environment(config: &mut GetConfigResponse) -> Vec<String> {
    let mut taken = Vec::new();
    config.pod_json = without_environment(&config.pod_json, &mut taken).to_string();
    for setting in config.settings.iter_mut().filter(|setting| setting.path.starts_with("pod")) {
        let in_environment = setting.path.split(['.', '[']).any(|step| step == "env");
        let Some(effective) = &mut setting.effective else { continue };
        let shown = if in_environment { WITHHELD.into() } else { without_environment(&effective.json, &mut taken) };
        effective.json = shown.to_string();
        // What removes or replaces a whole container beats each value in it, and those come without their paths.
        if in_environment || matches!(shown, Value::Null | Value::Array(_) | Value::Object(_)) {
            for beaten in &mut setting.beaten {
                let json = mem::replace(&mut beaten.json, Value::from(WITHHELD).to_string());
                take_value(&mut serde_json::from_str(&json).unwrap_or_default(), &mut taken);
            }
        }
    }
    taken
}

fn without_environment(json: &str, taken: &mut Vec<String>) -> Value {
    let mut value = serde_json::from_str(json).unwrap_or_else(|_| WITHHELD.into());
    blank(&mut value, taken);
    value
}

fn blank(value: &mut Value, taken: &mut Vec<String>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| blank(item, taken)),
        Value::Object(fields) => {
            let variables = fields.get_mut("env").and_then(Value::as_array_mut).into_iter().flatten();
            variables.for_each(|variable| take_value(variable, taken));
            fields.values_mut().for_each(|field| blank(field, taken));
        }
        _ => {}
    }
}

fn take_value(variable: &mut Value, taken: &mut Vec<String>) {
    if let Some(value) = variable.get_mut("value") {
        taken.extend(mem::replace(value, WITHHELD.into()).as_str().map(Into::into));
    }
}
