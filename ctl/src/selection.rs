//! The `NODE...|ALL` arguments.

use std::collections::BTreeSet;

use crate::cli::node_name;

/// No node can have this name, as theirs are in lower case.
const ALL: &str = "ALL";

#[derive(clap::Args, Clone, Debug)]
pub struct Selection {
    /// Nodes by name, or ALL
    #[arg(required = true, value_name = "NODE", value_parser = name_or_all)]
    nodes: Vec<String>,
}

fn name_or_all(text: &str) -> Result<String, String> {
    if text == ALL { Ok(text.into()) } else { node_name(text) }
}

impl Selection {
    pub fn all() -> Self {
        Self { nodes: vec![ALL.into()] }
    }

    /// `None` for every node.
    pub fn names(&self) -> Option<BTreeSet<&str>> {
        Some(self.nodes.iter().map(String::as_str).collect()).filter(|names: &BTreeSet<_>| !names.contains(ALL))
    }

    pub fn mistake(&self) -> Option<&'static str> {
        (self.names().is_none() && self.nodes.len() > 1).then_some("give either ALL or names, not both")
    }
}

/// What to say about a name that no node has.
pub fn unknown_node<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> String {
    let nearest = known.chain([ALL]).map(|other| (strsim::osa_distance(name, &other.to_lowercase()), other)).min();
    match nearest {
        Some((..=2, other)) => format!("there is no node `{name}`; did you mean `{other}`?"),
        _ => format!("there is no node `{name}`"),
    }
}
