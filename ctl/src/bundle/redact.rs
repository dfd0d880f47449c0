//! Takes secrets out of text: those that are known, and whatever has the shape or the name of one.

use std::ops::Range;

use kproxy_proto::withhold::WITHHELD;
use serde_json::Value;

/// A value such as `2` or `true` would be found everywhere.
const SHORTEST_KNOWN: usize = 6;
/// What a secret's name ends with, in lower case and without `-` and `_`.
const NAMES: [&str; 15] = [
    "token",
    "password",
    "passwd",
    "pwd",
    "passphrase",
    "secret",
    "auth",
    "authorization",
    "credential",
    "credentials",
    "apikey",
    "accesskey",
    "secretkey",
    "keydata",
    "dockerconfigjson",
];
const SCHEMES: [&str; 2] = ["bearer", "basic"];

#[derive(Clone, Default)]
pub struct Redactor {
    /// The longest first, as one may hold another.
    known: Vec<String>,
}

impl Redactor {
    pub fn knowing(values: Vec<String>) -> Self {
        // Logs quote a value, or break it into lines.
        let quoted = values.iter().map(|value| Value::from(value.as_str()).to_string().trim_matches('"').to_owned());
        let lines = values.iter().flat_map(|value| value.lines()).map(|line| line.trim().to_owned());
        let mut known: Vec<_> = quoted.chain(lines).filter(|value| value.len() >= SHORTEST_KNOWN).collect();
        known.sort_by(|one, other| (other.len(), other).cmp(&(one.len(), one)));
        known.dedup();
        Self { known }
    }

    pub fn data(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.text(&text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.data(item)).collect(),
            Value::Object(fields) => {
                // A setting of `kproxyctl config` is named by its path.
                let is_secret_setting = fields.get("path").and_then(Value::as_str).is_some_and(names_a_secret);
                let fields = fields.into_iter().map(|(name, field)| {
                    let is_secret = names_a_secret(&name) || is_secret_setting && ["value", "beaten"].contains(&&*name);
                    (name, if is_secret { WITHHELD.into() } else { self.data(field) })
                });
                Value::Object(fields.collect())
            }
            other => other,
        }
    }

    pub fn text(&self, text: &str) -> String {
        let (mut clean, mut in_key) = (String::with_capacity(text.len()), false);
        for line in text.split_inclusive('\n') {
            let marks = |mark| line.contains(mark) && line.contains("PRIVATE KEY");
            in_key |= marks("-----BEGIN");
            if in_key {
                clean.extend([WITHHELD, "\n"]);
            } else {
                without_secrets(line, &mut clean);
            }
            in_key &= !marks("-----END");
        }
        self.known.iter().fold(clean, |text, secret| text.replace(secret, WITHHELD))
    }
}

fn names_a_secret(name: &str) -> bool {
    let letters = || name.bytes().rev().filter(|byte| !b"-_".contains(byte)).map(|byte| byte.to_ascii_lowercase());
    NAMES.iter().any(|known| letters().take(known.len()).eq(known.bytes().rev()))
}

fn is_in_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_.".contains(character)
}

fn without_secrets(line: &str, clean: &mut String) {
    let (mut copied, mut at) = (0, 0);
    while let Some(start) = line[at..].find(is_in_word).map(|offset| at + offset) {
        at = line[start..].find(|it| !is_in_word(it)).map_or(line.len(), |offset| start + offset);
        if let Some(secret) = secret_at(line, start..at).filter(|secret| !secret.is_empty()) {
            clean.extend([&line[copied..secret.start], WITHHELD]);
            (copied, at) = (secret.end, secret.end);
        }
    }
    clean.push_str(&line[copied..]);
}

/// The secret that this word is, or leads up to.
fn secret_at(line: &str, place: Range<usize>) -> Option<Range<usize>> {
    let (before, word, after) = (&line[..place.start], &line[place.clone()], &line[place.end..]);
    let from = |rest: &str, length: usize| line.len() - rest.len()..line.len() - rest.len() + length;
    if is_token(word) {
        Some(place)
    } else if let Some(rest) = after.strip_prefix("://") {
        // A password may hold a `/` or an `@` that nobody has escaped.
        let url = rest.split(|it: char| it.is_whitespace() || it == '"').next()?;
        let user = &url[..url.rfind('@')?];
        let (name, _) = user.split_once(':').unwrap_or((user, ""));
        (!name.contains('/')).then(|| from(rest, user.len()))
    } else if SCHEMES.iter().any(|scheme| word.eq_ignore_ascii_case(scheme)) && !word.eq("basic") {
        let rest = after.strip_prefix(' ')?;
        Some(from(rest, bare_value(rest)))
    } else if names_a_secret(word) && !before.ends_with("'s ") {
        let after = after.trim_start_matches(['\\', '"', '\'']);
        let rest =
            after.trim_start_matches(' ').strip_prefix([':', '=']).or(word.starts_with("--").then_some(after))?;
        let rest = rest.trim_start_matches([' ', '[']);
        if let Some(quote) = ["\\\"", "\"", "'"].into_iter().find(|quote| rest.starts_with(quote)) {
            let rest = &rest[quote.len()..];
            let mut ends = rest.match_indices(quote).map(|(at, _)| at).filter(|at| !rest[..*at].ends_with('\\'));
            return Some(from(rest, ends.next().unwrap_or(rest.trim_end().len())));
        }
        let is_header = word.to_ascii_lowercase().ends_with("authorization");
        let end_of_header = rest.find(['"', '\'', '\n']).unwrap_or(rest.len());
        Some(from(rest, if is_header { end_of_header } else { bare_value(rest) }))
    } else {
        None
    }
}

fn bare_value(text: &str) -> usize {
    text.find(|it: char| it.is_whitespace() || it == '"').unwrap_or(text.len())
}

/// A JSON Web Token or any base64 of JSON, such as a pull secret; or one of kubeadm's bootstrap tokens.
fn is_token(word: &str) -> bool {
    let is_random = |part: &str, length| {
        part.len() == length && part.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
    };
    let bootstrap = word.trim_end_matches('.').split_once('.');
    word.len() >= 16 && word.contains("eyJ")
        || bootstrap.is_some_and(|(id, key)| is_random(id, 6) && is_random(key, 16))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_goes_and_what_is_around_it_stays() {
        for (line, expected) in [
            ("got eyJhbGciOiJSUzI1NiJ9.eyJhdWQiOlsiYSJdfQ.c2ln-_x, é", "got #, é"),
            ("join abcdef.0123456789abcdef now", "join # now"),
            ("via http://bob:p@s/s@proxy:3128/x ok", "via http://#@proxy:3128/x ok"),
            ("https://tok3n@git.example/a", "https://#@git.example/a"),
            ("-H 'Authorization: Bearer abc' next", "-H 'Authorization: #' next"),
            ("sent Bearer abc+/= twice", "sent Bearer # twice"),
            (r#"E0102 "failed" token="a b\"c" pod="x""#, r##"E0102 "failed" token="#" pod="x""##),
            (
                r#"{"auths":{"r":{"auth":"Ym9i","password": "x y"}}}"#,
                r##"{"auths":{"r":{"auth":"#","password": "#"}}}"##,
            ),
            (r#"err="bad {\"identitytoken\":\"abc\"}""#, r##"err="bad {\"identitytoken\":\"#\"}""##),
            ("DB_PASSWORD=hunter2 --api-key abc --v=2", "DB_PASSWORD=# --api-key # --v=2"),
            ("GET /x?access_token=abc 200", "GET /x?access_token=# 200"),
            ("a\n-----BEGIN EC PRIVATE KEY-----\nMHc\n-----END EC PRIVATE KEY-----\nb", "a\n#\n#\n#\nb"),
            ("saw plain-value.", "saw #."),
        ] {
            let redactor = Redactor::knowing(vec!["plain-value".into(), "2".into()]);
            assert_eq!(redactor.text(line), expected.replace('#', WITHHELD));
        }
    }

    #[test]
    fn what_a_bug_report_needs_stays() {
        for line in [
            "kube-proxy's token: accepted",
            "pull secret mirror has no login for that registry",
            "https://r.example/v2/kube-proxy@sha256:0123 and r.example:5000/kube-proxy:v1@sha256:0123",
            r#"-A KUBE-SERVICES -d 10.96.0.1/32 -m comment --comment "default/kubernetes:https cluster IP""#,
            "token=",
        ] {
            assert_eq!(Redactor::default().text(line), line);
        }
    }
}
