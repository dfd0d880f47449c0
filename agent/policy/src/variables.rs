//! The kubelet's `$(VAR)` syntax in commands and environments.

/// Expands `text` as the kubelet does: `$$` is a `$`, and a variable that `lookup` does not know stays as written.
pub(crate) fn expand(text: &str, mut lookup: impl FnMut(&str) -> Option<String>) -> String {
    let (mut expanded, mut rest) = (String::new(), text);
    let last_close = text.rfind(')').map_or(usize::MAX, |at| text.len() - at);
    while let Some((before, after)) = rest.split_once('$') {
        expanded += before;
        let reference = after.strip_prefix('(').filter(|inner| inner.len() >= last_close);
        rest = match reference.and_then(|inner| inner.split_once(')')) {
            Some((name, after)) => {
                expanded += &lookup(name).unwrap_or_else(|| format!("$({name})"));
                after
            }
            None => {
                expanded.push('$');
                after.strip_prefix('$').unwrap_or(after)
            }
        };
    }
    expanded + rest
}

pub(crate) fn used_in(text: &str) -> Vec<String> {
    let mut names = Vec::new();
    expand(text, |name| {
        names.push(name.to_owned());
        None
    });
    names
}

/// Text that the kubelet's expansion turns back into `text`.
pub(crate) fn escape(text: &str) -> String {
    text.replace('$', "$$")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expands_as_the_kubelet_does() {
        let lookup = |name: &str| (name == "A").then(|| "1".to_owned());
        for (text, expanded) in [("$(A)", "1"), ("$$(A)", "$(A)"), ("$(B)$(A)", "$(B)1"), ("$(A", "$(A"), ("a$", "a$")]
        {
            assert_eq!(expand(text, lookup), expanded);
            assert_eq!(expand(&escape(text), lookup), text);
        }
    }
}
