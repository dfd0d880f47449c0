//! The shapes as a JSON Schema, for editors.

use serde_json::{Map, Value, json};

use super::{DOCUMENT, Field, Format, Shape};

/// The JSON Schema of an override document. It knows fields, types and choices; `validate` checks the rest.
pub fn json_schema() -> Value {
    let mut schema = nullable(schema_of(&DOCUMENT, false));
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "kproxy override document".into();
    schema
}

fn schema_of(shape: &Shape, patch: bool) -> Value {
    match shape {
        Shape::Any => json!({}),
        Shape::Bool => json!({ "type": "boolean" }),
        Shape::Int(i64::MIN, i64::MAX) => json!({ "type": "integer" }),
        Shape::Int(least, most) => json!({ "type": "integer", "minimum": least, "maximum": most }),
        Shape::Number => json!({ "type": "number" }),
        Shape::Text(Format::Container) => json!({ "enum": [crate::names::CONTAINER] }),
        Shape::Text(_) => json!({ "type": "string" }),
        Shape::TextOrNumber(_) => json!({ "type": ["string", "number"] }),
        Shape::OneOf(words) => json!({ "enum": words }),
        Shape::List(item) => json!({ "type": "array", "items": schema_of(item, false) }),
        Shape::Keyed(_, item) => {
            let replace = json!({ "const": { "$patch": "replace" } });
            json!({ "type": "array", "items": { "anyOf": [schema_of(item, patch), replace] } })
        }
        Shape::Map(_, values) => {
            json!({ "type": "object", "additionalProperties": nullable(schema_of(values, patch)) })
        }
        Shape::Fields(fields) => object(fields, patch),
        Shape::Whole(inner) => schema_of(inner, patch),
        Shape::Flags { .. } => json!({ "type": "array", "items": { "type": "string" } }),
        Shape::Fixed(only, why) => {
            json!({ "enum": [serde_json::from_str::<Value>(only).unwrap_or_default()], "description": why })
        }
        Shape::Refused(why) => json!({ "enum": [], "description": format!("Cannot be set: {why}.") }),
    }
}

fn object(fields: &[Field], patch: bool) -> Value {
    let mut properties = Map::new();
    for field in fields {
        let schema = schema_of(&field.shape, patch || field.name == "podPatch");
        let mut schema = if field.required { schema } else { nullable(schema) };
        if !field.about.is_empty() {
            schema["description"] = field.about.into();
        }
        properties.insert(field.name.into(), schema);
    }
    if patch {
        properties.insert("$patch".into(), json!({ "enum": ["merge", "replace", "delete"] }));
    }
    let mut schema = json!({ "type": "object", "additionalProperties": false, "properties": properties });
    let required: Vec<_> = fields.iter().filter(|field| field.required).map(|field| field.name).collect();
    if !required.is_empty() {
        schema["required"] = required.into();
    }
    schema
}

fn nullable(mut schema: Value) -> Value {
    match schema.get_mut("type") {
        Some(Value::Array(types)) => types.push("null".into()),
        Some(one) => *one = json!([one, "null"]),
        None => crate::json::list_mut(&mut schema["enum"]).push(Value::Null),
    }
    schema
}
