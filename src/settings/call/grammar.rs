//! The syntax of a [`Call`].

use super::{Call, MAX_DEPTH};
use crate::error::ensure;
use crate::{Error, Result};

pub fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || "_.+-/".contains(letter)
}

pub fn parse(text: &str, noun: &str) -> Result<Call> {
    let mut rest = Rest(text.trim(), noun);
    let call = rest.call(0)?;
    if rest.0.is_empty() { Ok(call) } else { Err(rest.expected(&format!("the end of the {noun}"))) }
}

/// The text that is still to be read, and what errors call it. The text never starts with a space.
#[derive(Clone, Copy)]
struct Rest<'a>(&'a str, &'a str);

impl<'a> Rest<'a> {
    fn take(&mut self, len: usize) -> &'a str {
        let (taken, rest) = self.0.split_at(len);
        self.0 = rest.trim_start();
        taken
    }

    fn skip(&mut self, symbol: char) -> bool {
        self.0.starts_with(symbol) && !self.take(1).is_empty()
    }

    fn word(&mut self) -> String {
        let word = self.take(self.0.find(|letter| !is_in_word(letter)).unwrap_or(self.0.len())).to_owned();
        if !word.is_empty() && self.skip('%') { word + "%" } else { word }
    }

    fn expected(&self, what: &str) -> Error {
        let found = String::from_iter(self.0.chars().take(20));
        let place = if found.is_empty() { "at the end".to_owned() } else { format!("before `{found}`") };
        Error::invalid(format!("expected {what} {place}"))
    }

    fn call(&mut self, depth: usize) -> Result<Call> {
        // A call within another takes two pairs of brackets at most, and its own settings two more.
        ensure!(
            depth <= 2 * MAX_DEPTH + 2,
            "{}s lie more than {MAX_DEPTH} deep within others, which is the limit",
            self.1
        );
        let mut call = Call::new(self.word().to_lowercase());
        let (open, close) = if call.name.is_empty() { ('[', ']') } else { ('(', ')') };
        if !self.skip(open) {
            return if call.name.is_empty() { Err(self.expected("a name, a number or `[`")) } else { Ok(call) };
        }
        while !self.skip(close) {
            call.arguments.push((self.key(), self.call(depth + 1)?));
            if !self.skip(',') && !self.0.starts_with(close) {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
        }
        Ok(call)
    }

    /// Takes a key and its `=`, if they come next. A key in double quotes is a JSON string.
    fn key(&mut self) -> Option<String> {
        let mut ahead = *self;
        let key = if self.0.starts_with('"') {
            let mut strings = serde_json::Deserializer::from_str(self.0).into_iter::<String>();
            strings.next()?.ok().inspect(|_| _ = ahead.take(strings.byte_offset()))?
        } else if let Some(quoted) = self.0.strip_prefix('\'') {
            quoted.split_once('\'').map(|(key, _)| key.to_owned()).inspect(|key| _ = ahead.take(key.len() + 2))?
        } else {
            Some(ahead.word()).filter(|word| !word.is_empty())?
        };
        (ahead.skip('=') || ahead.skip(':')).then(|| *self = ahead).map(|()| key)
    }
}
