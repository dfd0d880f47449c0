//! Requirements on labels, for override documents and for DaemonSets' affinity.

use std::{collections::BTreeMap, fmt};

use serde_json::Value;

use crate::json;

pub(crate) type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Requirement {
    pub key: String,
    pub operator: String,
    pub values: Vec<String>,
}

impl Requirement {
    pub fn from_expression(expression: &Value) -> Self {
        let mut values: Vec<_> = json::items(&expression["values"]).iter().map(json::plain).collect();
        values.sort();
        values.dedup();
        Self {
            key: json::text(&expression["key"]).into(),
            operator: json::text(&expression["operator"]).into(),
            values,
        }
    }

    /// `found` is the node's value for the key.
    pub fn is_met_by(&self, found: Option<&str>) -> bool {
        let listed =
            || found.is_some_and(|found| self.values.binary_search_by(|value| value.as_str().cmp(found)).is_ok());
        let compared = || Some(found?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator.as_str() {
            "In" => listed(),
            "NotIn" => !listed(),
            "Exists" => found.is_some(),
            "DoesNotExist" => found.is_none(),
            "Gt" => compared().is_some_and(|order| order.is_gt()),
            "Lt" => compared().is_some_and(|order| order.is_lt()),
            _ => false,
        }
    }
}

/// Requirements that must all be met, sorted so that equal selectors compare equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Selector(pub Vec<Requirement>);

impl Selector {
    pub fn new(labels: &Value, expressions: &Value) -> Self {
        let equal = |(key, value): (&String, _)| Requirement {
            key: key.clone(),
            operator: "In".into(),
            values: vec![json::plain(value)],
        };
        let mut all: Vec<_> = json::fields(labels).map(equal).collect();
        all.extend(json::items(expressions).iter().map(Requirement::from_expression));
        all.sort();
        all.dedup();
        Self(all)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.is_met_by(labels.get(&requirement.key).map(String::as_str)))
    }
}

/// kubectl's `-l` syntax.
impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let written =
            self.0.iter().map(|Requirement { key, operator, values }| match (operator.as_str(), &values[..]) {
                ("In", [value]) => format!("{key}={value}"),
                ("Exists", _) => key.clone(),
                ("DoesNotExist", _) => format!("!{key}"),
                _ => format!("{key} {} ({})", operator.to_lowercase(), values.join(",")),
            });
        formatter.write_str(&written.collect::<Vec<_>>().join(","))
    }
}
