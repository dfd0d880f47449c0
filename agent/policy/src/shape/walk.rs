//! Checks a YAML tree against its shape, and turns what is right into claims.

use serde_json::{Value, json};

use super::{Field, Format, Shape, suggest::unknown_field};
use crate::{
    claim::{Claim, Form, POD, Path, Source, Step},
    diagnostic::{Diagnostic, quoted},
    flags,
    yaml::{Kind, Node, Pair, Position},
};

/// Enough for anyone to read. Past this, errors are only counted, so that garbage is refused quickly.
const MAX_ERRORS: usize = 500;
const DIRECTIVE: &str = "$patch";
/// The parts of the pod that kube-proxy cannot do without.
const ESSENTIAL: [&str; 7] =
    ["podPatch", "metadata", "spec", "containers", "securityContext", "volumes", "volumeMounts"];

pub(crate) struct Walk<'a> {
    key: &'a str,
    path: Path,
    /// Inside a value that is claimed whole.
    muted: bool,
    errors: Vec<Diagnostic>,
    pub error_count: usize,
    pub claims: Vec<Claim>,
}

impl<'a> Walk<'a> {
    pub fn new(key: &'a str) -> Self {
        Self { key, path: Path::default(), muted: false, errors: Vec::new(), error_count: 0, claims: Vec::new() }
    }

    pub fn into_errors(mut self) -> Vec<Diagnostic> {
        if self.error_count > MAX_ERRORS {
            let last = self.errors.last().and_then(|error| error.place().cloned());
            self.errors.push(Diagnostic::new(format!("{} more errors follow", self.error_count - MAX_ERRORS)).at(last));
        }
        self.errors
    }

    pub fn report(&mut self, at: Position, error: impl FnOnce(&Path) -> Diagnostic) {
        self.error_count += 1;
        if self.error_count <= MAX_ERRORS {
            self.errors.push(error(&self.path).at(at.within(self.key)));
        }
    }

    /// Reports an error in the value that is being read.
    fn fail(&mut self, at: Position, error: Diagnostic) {
        self.report(at, |path| match path.0.is_empty() {
            true => error.about("the document"),
            false => error.about(quoted(&path.to_string())),
        });
    }

    fn claim(&mut self, at: Position, value: Value, shape: &'static Shape, form: Form) {
        if !self.muted {
            let source = Source::Override(at.within(self.key));
            self.claims.push(Claim { path: self.path.clone(), value, shape, source, form });
        }
    }

    fn inside(&mut self, step: Step, read: impl FnOnce(&mut Self)) {
        self.path.0.push(step);
        read(self);
        self.path.0.pop();
    }

    fn in_patch(&self) -> bool {
        !self.muted && self.path.under(POD).is_some()
    }

    pub fn value(&mut self, node: &Node, shape: &'static Shape) {
        match (shape, &node.kind) {
            (Shape::Whole(inner), Kind::Map(_)) => self.whole(node, shape, |walk| walk.value(node, inner)),
            (Shape::List(item), Kind::List(items)) => {
                self.whole(node, shape, |walk| items.iter().for_each(|node| walk.value(node, item)));
            }
            (Shape::Keyed(key, item), Kind::List(items)) => items.iter().for_each(|node| self.item(node, key, item)),
            (Shape::Fields(fields), Kind::Map(_)) => self.fields(node, fields, None),
            (Shape::Map(names, values), Kind::Map(pairs)) => {
                pairs.iter().for_each(|pair| self.entry(pair, *names, values));
            }
            (Shape::Flags { command }, Kind::List(items)) => self.flags(items, *command),
            (_, Kind::Scalar(value)) => self.scalar(node.at, value, shape),
            (_, Kind::Empty) => self.scalar(node.at, &Value::Null, shape),
            (_, Kind::List(_)) => self.scalar(node.at, &json!([]), shape),
            (_, Kind::Map(_)) => self.scalar(node.at, &json!({}), shape),
        }
    }

    fn scalar(&mut self, at: Position, value: &Value, shape: &'static Shape) {
        match (shape.accept(value), shape) {
            (Err(error), _) => self.fail(at, error),
            (Ok(()), Shape::Fixed(..)) => {}
            (Ok(()), Shape::Text(format @ (Format::Image | Format::Registry))) => {
                let text = crate::json::text(value).trim();
                let text = if *format == Format::Registry { text.trim_end_matches('/') } else { text };
                if !text.is_empty() {
                    let setting = if *format == Format::Image { crate::claim::IMAGE } else { crate::claim::REGISTRY };
                    let source = Source::Override(at.within(self.key));
                    self.claims.push(Claim::new(Path::of(setting), text, source));
                }
            }
            (Ok(()), _) if self.muted => {}
            (Ok(()), _) => self.claim(at, value.clone(), shape, Form::Field),
        }
    }

    fn whole(&mut self, node: &Node, shape: &'static Shape, check: impl FnOnce(&mut Self)) {
        let (errors, was_muted) = (self.error_count, std::mem::replace(&mut self.muted, true));
        check(self);
        self.muted = was_muted;
        // The selector and the entries, at the top, are no settings.
        if !self.muted && self.error_count == errors && self.path.0.len() > 1 {
            self.claim(node.at, node.to_value(), shape, Form::Field);
        }
    }

    fn fields(&mut self, node: &Node, fields: &'static [Field], merge_key: Option<&str>) {
        let errors = self.error_count;
        for pair in node.pairs().iter().filter(|pair| Some(pair.name.as_str()) != merge_key) {
            self.field(pair, fields);
        }
        // A required field that is misspelt has had its error.
        if self.error_count == errors {
            for field in fields.iter().filter(|field| field.required && node.get(field.name).is_none()) {
                self.fail(node.at, Diagnostic::new(format!("`{}` is missing", field.name)));
            }
        }
    }

    pub fn field(&mut self, pair: &Pair, fields: &'static [Field]) {
        match fields.iter().find(|field| field.name == pair.name) {
            Some(field) => self.inside(Step::Field(field.name.into()), |walk| walk.member(pair, &field.shape)),
            None if self.in_patch() && pair.name.starts_with('$') => self.directive(pair),
            None => self.report(pair.at, |parent| unknown_field(pair, fields, parent)),
        }
    }

    fn entry(&mut self, pair: &Pair, names: Format, values: &'static Shape) {
        match names.check(&pair.name) {
            Err(_) if self.in_patch() && pair.name.starts_with('$') => self.directive(pair),
            Err(error) => self.fail(pair.at, error),
            // A label left out of a selector would widen it.
            Ok(()) if self.muted && pair.value.is_null() => self.fail(pair.at, values.wrong_type(&Value::Null)),
            Ok(()) => self.inside(Step::Field(pair.name.clone().into()), |walk| walk.member(pair, values)),
        }
    }

    /// A field with no value says nothing. In the patch, a written `null` removes.
    fn member(&mut self, pair: &Pair, shape: &'static Shape) {
        let is_empty = match &pair.value.kind {
            Kind::List(items) => items.is_empty(),
            Kind::Map(pairs) => pairs.is_empty(),
            _ => pair.value.is_null(),
        };
        match (shape, &pair.value.kind) {
            (Shape::Refused(_), _) if is_empty => {}
            (Shape::Refused(_), _) => self.scalar(pair.at, &Value::Null, shape),
            (Shape::Flags { .. } | Shape::Text(Format::Image), Kind::Scalar(Value::Null)) => {}
            (Shape::Fixed(..), Kind::Scalar(Value::Null)) if self.in_patch() => self.value(&pair.value, shape),
            (_, Kind::Scalar(Value::Null)) if self.in_patch() && !self.is_essential() => {
                self.claim(pair.at, Value::Null, shape, Form::Field);
            }
            _ if pair.value.is_null() => {}
            _ => self.value(&pair.value, shape),
        }
    }

    fn is_essential(&self) -> bool {
        match self.path.0.as_slice() {
            [.., Step::Field(list), Step::Item(..)] => list == "containers",
            [.., Step::Field(name)] => ESSENTIAL.contains(&name.as_ref()),
            _ => false,
        }
    }

    fn directive(&mut self, pair: &Pair) {
        let form = match (pair.name.as_str(), pair.value.text()) {
            (DIRECTIVE, Some("merge")) => return,
            (DIRECTIVE, Some("delete")) => Form::Field,
            (DIRECTIVE, Some("replace")) => Form::Replace,
            _ => {
                let error = Diagnostic::new(format!("this use of {} is not supported", quoted(&pair.name)));
                return self.fail(pair.at, error.with_hint("use `$patch: delete`, `$patch: replace` or `null`"));
            }
        };
        if self.is_essential() {
            let error = Diagnostic::new("cannot be removed or replaced: kube-proxy needs what is in it");
            return self.fail(pair.at, error.with_hint("patch or remove single items instead"));
        }
        self.claim(pair.at, Value::Null, &Shape::Any, form);
    }

    fn item(&mut self, node: &Node, key: &'static str, shape: &'static Shape) {
        let directive = node.pairs().iter().find(|pair| pair.name == DIRECTIVE);
        let Some(name) = node.get(key) else {
            return match directive {
                Some(pair) if node.pairs().len() == 1 => self.directive(pair),
                // This says what the item lacks.
                _ => self.whole(node, shape, |walk| walk.value(node, shape)),
            };
        };
        let errors = self.error_count;
        if let Some(Err(error)) = shape.child(key).map(|shape| shape.accept(&name.to_value())) {
            self.inside(Step::Field(key.into()), |walk| walk.fail(name.at, error));
        }
        let step = Step::Item(key, name.text().unwrap_or_default().to_owned());
        self.inside(step, |walk| match (shape, directive) {
            (Shape::Fields(_), _) if node.pairs().len() == 1 && !walk.is_essential() && walk.error_count == errors => {
                walk.fail(node.at, Diagnostic::new(format!("has nothing but its `{key}`")));
            }
            (Shape::Fields(fields), _) => walk.fields(node, fields, Some(key)),
            (Shape::Whole(_), Some(pair)) if pair.value.text() == Some("delete") => walk.directive(pair),
            (Shape::Whole(Shape::Fields(fields)), _) => {
                walk.whole(node, shape, |walk| walk.fields(node, fields, Some(key)));
            }
            _ => walk.value(node, shape),
        });
    }

    fn flags(&mut self, items: &[Node], command: bool) {
        let mut words = Vec::new();
        for item in items {
            match item.text().map(|word| Format::Free.check(word).map(|()| word)) {
                Some(Ok(word)) => words.push((word, item.at)),
                Some(Err(error)) => self.fail(item.at, error),
                None => return self.fail(item.at, super::TEXT.wrong_type(&item.to_value())),
            }
        }
        for (at, read) in flags::read_strictly(&words, command, self.key) {
            match read {
                Ok(claims) => self.claims.extend(claims),
                Err(error) => self.report(at, |_| error),
            }
        }
    }
}
