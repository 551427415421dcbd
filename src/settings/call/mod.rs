//! Text in the form `name(1, key=[a, b])`, in which layers, schedules and search ranges are written.

mod grammar;

use std::fmt;

use crate::error::ensure;
use crate::{Error, Result};

/// How deep calls may lie within others.
pub const MAX_DEPTH: usize = 16;

/// A name with its arguments, as in `name(1, key=[a, b])`. A number is a name without arguments, and a list has no name.
///
/// Names are read in any letter case. A key may be quoted, and may be followed by `:` in place of `=`.
#[derive(Clone, Debug, Default)]
pub struct Call {
    name: String,
    arguments: Vec<(Option<String>, Call)>,
    /// The keys that have been asked for, which the error for a spare argument lists.
    known_keys: Vec<&'static str>,
}

/// A value that can be an argument of a [`Call`].
pub trait Argument: Sized {
    /// Reads the value, or says why the text is not one.
    fn read(call: Call) -> Result<Self>;

    /// The text that [`read`](Self::read) takes back.
    fn write(&self) -> Call;
}

impl Call {
    pub fn new(name: impl ToString) -> Self {
        Self { name: name.to_string(), ..Self::default() }
    }

    /// Reads all of `text`. Errors speak of it as a `noun`, such as "layer".
    pub fn parse(text: &str, noun: &str) -> Result<Self> {
        grammar::parse(text, noun)
    }

    /// Adds a positional argument.
    #[must_use]
    pub fn with(mut self, argument: &impl Argument) -> Self {
        self.arguments.push((None, argument.write()));
        self
    }

    #[must_use]
    pub fn with_all(self, arguments: &[impl Argument]) -> Self {
        arguments.iter().fold(self, Self::with)
    }

    /// Adds a named argument, if there is one.
    #[must_use]
    pub fn with_key(mut self, key: &str, argument: Option<&impl Argument>) -> Self {
        self.arguments.extend(argument.map(|argument| (Some(key.to_owned()), argument.write())));
        self
    }

    /// Removes the arguments that have one of these keys, at any depth, except from calls named `exempt`.
    #[must_use]
    pub fn without(mut self, keys: &[&str], exempt: &str) -> Self {
        let is_kept = |key: Option<&str>| self.name == exempt || key.is_none_or(|key| !keys.contains(&key));
        let kept = std::mem::take(&mut self.arguments).into_iter().filter(|(key, _)| is_kept(key.as_deref()));
        self.arguments = kept.map(|(key, argument)| (key, argument.without(keys, exempt))).collect();
        self
    }

    /// The name, which is in lower case if it was parsed.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether this is a `[list]`.
    pub fn is_list(&self) -> bool {
        self.name.is_empty()
    }

    /// Takes the argument named `key`, or else the next positional one.
    pub fn optional<T: Argument>(&mut self, key: &'static str) -> Result<Option<T>> {
        self.known_keys.push(key);
        let keys = || self.arguments.iter().map(|(given, _)| given.as_deref());
        let named = keys().position(|given| given.is_some_and(|given| given.eq_ignore_ascii_case(key)));
        let Some(index) = named.or(keys().position(|given| given.is_none())) else { return Ok(None) };
        let argument = T::read(self.arguments.remove(index).1);
        argument.map(Some).map_err(|error| error.context(format!("`{key}` of `{}`", self.name)))
    }

    /// Takes an argument as [`optional`](Self::optional) does, and refuses a call that lacks it.
    pub fn required<T: Argument>(&mut self, key: &'static str) -> Result<T> {
        self.optional(key)?.ok_or_else(|| Error::invalid(format!("`{}` lacks its `{key}`", self.name)))
    }

    /// Takes all the positional arguments.
    pub fn unnamed<T: Argument>(&mut self) -> Result<Vec<T>> {
        self.arguments.extract_if(.., |(key, _)| key.is_none()).map(|(_, argument)| T::read(argument)).collect()
    }

    /// Takes all the named arguments, with their keys.
    pub fn named<T: Argument>(&mut self) -> Result<Vec<(String, T)>> {
        let named = self.arguments.extract_if(.., |(key, _)| key.is_some());
        named.map(|(key, argument)| Ok((key.unwrap_or_default(), T::read(argument)?))).collect()
    }

    /// Refuses any argument that has not been taken.
    pub fn finish(self) -> Result<()> {
        let Some((key, argument)) = self.arguments.first() else { return Ok(()) };
        let spare = key.as_ref().map_or_else(|| argument.to_string(), |key| format!("{key}={argument}"));
        let takes = if self.known_keys.is_empty() { "" } else { "; it takes " };
        Err(Error::invalid(format!("`{}` has no place for `{spare}`{takes}{}", self.name, self.known_keys.join(", "))))
    }
}

macro_rules! numbers {
    ($($type:ty: $is_valid:expr, $kind:literal;)*) => {$(
        impl Argument for $type {
            fn read(call: Call) -> Result<Self> {
                let number = call.name.replace('_', "").parse().ok().filter(|_| call.arguments.is_empty());
                number.filter($is_valid).ok_or_else(|| Error::invalid(format!("`{call}` is not {}", $kind)))
            }

            fn write(&self) -> Call {
                Call::new(self)
            }
        }
    )*};
}

numbers! {
    usize: |_| true, "a whole number";
    f32: |number: &f32| number.is_finite(), "a finite number";
    f64: |number: &f64| number.is_finite(), "a finite number";
}

/// A list of one needs no brackets.
impl<T: Argument> Argument for Vec<T> {
    fn read(mut call: Call) -> Result<Self> {
        if !call.is_list() {
            return Ok(vec![T::read(call)?]);
        }
        ensure!(call.arguments.iter().all(|(key, _)| key.is_none()), "the list `{call}` cannot have keys");
        call.unnamed()
    }

    fn write(&self) -> Call {
        Call::default().with_all(self)
    }
}

impl Argument for Call {
    fn read(call: Call) -> Result<Self> {
        Ok(call)
    }

    fn write(&self) -> Call {
        self.clone()
    }
}

impl fmt::Display for Call {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |(key, argument): &(Option<String>, Self)| match key {
            None => argument.to_string(),
            Some(key) if !key.is_empty() && key.chars().all(grammar::is_in_word) => format!("{key}={argument}"),
            Some(key) => format!("{}={argument}", serde_json::Value::from(key.as_str())),
        };
        let arguments = Vec::from_iter(self.arguments.iter().map(text)).join(", ");
        match (self.name.as_str(), self.arguments.len()) {
            ("", _) => write!(formatter, "[{arguments}]"),
            (name, 0) => formatter.write_str(name),
            (name, _) => write!(formatter, "{name}({arguments})"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_written_as_it_was_read() {
        for (text, written) in [
            (" Dense ( 4 ,\n Init = Zero , ) ", "dense(4, Init=zero)"),
            ("f(1, key=[a, [], b(2)])", "f(1, key=[a, [], b(2)])"),
            (r#"parts('a b'=x, "q\"\u00e9"=y, "plain"=z, ''=w)"#, r#"parts("a b"=x, "q\"é"=y, plain=z, ""=w)"#),
            ("piecewise(0: 1, 10 %: -1e-3)", r#"piecewise(0=1, "10%"=-1e-3)"#),
        ] {
            assert_eq!(Call::parse(text, "layer").unwrap().to_string(), written);
        }
    }

    #[test]
    fn arguments_are_taken_by_key_and_then_by_position() {
        let mut call = Call::parse("f(1_000, RATE=0.5, [1, 2], extra=3)", "layer").unwrap();
        assert_eq!(call.required::<f32>("rate").unwrap(), 0.5);
        assert_eq!(call.required::<usize>("size").unwrap(), 1000);
        assert_eq!(call.required::<Vec<usize>>("sizes").unwrap(), [1, 2]);
        assert_eq!(call.optional::<usize>("more").unwrap(), None);
        let error = call.finish().unwrap_err().to_string();
        assert_eq!(error, "`f` has no place for `extra=3`; it takes rate, size, sizes, more");

        let call = Call::parse("f(init=1, parts(init=g(init=2)))", "layer").unwrap();
        assert_eq!(call.without(&["init"], "parts").to_string(), "f(parts(init=g))");
    }

    #[test]
    fn faulty_text_is_refused_with_its_place() {
        for (text, cause) in [
            ("", "expected a name, a number or `[` at the end"),
            ("f(4", "expected `,` or `)` at the end"),
            ("[a b]", "expected `,` or `]` before `b]`"),
            ("f(,)", "expected a name, a number or `[` before `,)`"),
            ("f(a=)", "expected a name, a number or `[` before `)`"),
            ("f('a=1)", "expected a name, a number or `[` before `'a=1)`"),
            ("f(4), g", "expected the end of the layer before `, g`"),
            (&"f(".repeat(100_000), "layers lie more than 16 deep within others, which is the limit"),
        ] {
            assert_eq!(Call::parse(text, "layer").unwrap_err().to_string(), cause);
        }
    }
}
