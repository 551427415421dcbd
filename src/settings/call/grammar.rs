//! The syntax of a [`Call`].

use winnow::combinator::{alt, cut_err, delimited, eof, fail, opt, peek, preceded, repeat, repeat_till, terminated};
use winnow::error::{ContextError, ErrMode};
use winnow::token::{any, none_of, one_of, take_till, take_while};
use winnow::{ModalParser, Parser};

use super::{Call, MAX_DEPTH};
use crate::{Error, Result};

#[derive(Clone, Debug)]
enum Fault {
    Expected(&'static str),
    Trailing,
    TooDeep,
}

type Failure = ContextError<Fault>;
type Parsed<T> = Result<T, ErrMode<Failure>>;

pub fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || "_.+-/".contains(letter)
}

pub fn parse(text: &str, noun: &str) -> Result<Call> {
    let text = text.trim();
    terminated(|input: &mut &str| call(input, 0), eof.context(Fault::Trailing)).parse(text).map_err(|error| {
        let found = &text[error.offset()..];
        let place = if found.is_empty() { "at the end".to_owned() } else { format!("before `{found:.20}`") };
        Error::invalid(match error.inner().context().next() {
            Some(Fault::Expected(what)) => format!("expected {what} {place}"),
            Some(Fault::TooDeep) => format!("{noun}s lie more than {MAX_DEPTH} deep within others, which is the limit"),
            _ => format!("expected the end of the {noun} {place}"),
        })
    })
}

fn call(input: &mut &str, depth: usize) -> Parsed<Call> {
    // A call within another takes two pairs of brackets at most, and its own settings two more.
    if depth > 2 * MAX_DEPTH + 2 {
        return cut_err(fail.context(Fault::TooDeep)).parse_next(input);
    }
    let arguments = |open: char, close: char, expected| {
        let separator = alt((token(','), peek(close))).context(Fault::Expected(expected));
        let argument = terminated((opt(key), move |input: &mut &str| call(input, depth + 1)), separator);
        preceded(token(open), cut_err(repeat_till(0.., argument, token(close)))).map(|(arguments, _)| arguments)
    };
    let (name, arguments) = alt((
        (word, opt(arguments('(', ')', "`,` or `)`")).map(Option::unwrap_or_default)),
        arguments('[', ']', "`,` or `]`").map(|items| (String::new(), items)),
        fail.context(Fault::Expected("a name, a number or `[`")),
    ))
    .parse_next(input)?;
    Ok(Call { arguments, ..Call::new(name.to_lowercase()) })
}

/// A key with its `=` or `:`. A key in double quotes is a JSON string.
fn key(input: &mut &str) -> Parsed<String> {
    let letters = repeat::<_, _, (), _, _>(0.., alt((preceded('\\', any), none_of('"'))));
    let json = ('"', letters, '"').take().verify_map(|text| serde_json::from_str(text).ok());
    let verbatim = delimited('\'', take_till(0.., '\''), '\'').map(str::to_owned);
    terminated(token(alt((json, verbatim, word))), token(one_of(['=', ':']))).parse_next(input)
}

/// A name, or a number that may be a percentage.
fn word(input: &mut &str) -> Parsed<String> {
    let (word, percent) = (token(take_while(1.., is_in_word)), opt(token("%"))).parse_next(input)?;
    Ok([word, percent.unwrap_or_default()].concat())
}

fn token<'a, T>(parser: impl ModalParser<&'a str, T, Failure>) -> impl ModalParser<&'a str, T, Failure> {
    terminated(parser, take_while(0.., char::is_whitespace))
}
