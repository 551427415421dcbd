//! One error type, with a kind.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

/// The most names that an error lists.
const MOST_LISTED: usize = 80;

/// The result of any call of this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for code that treats failures differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A wrong call: an unknown name, a value out of range, shapes that do not fit.
    InvalidInput,
    /// No environment has the name that was given.
    UnknownEnvironment,
    /// Something that this build or this machine does not have.
    Unavailable,
    /// An environment failed.
    Environment,
    /// The device, or libtorch, failed.
    Device,
    /// A file could not be read or written.
    Io,
    /// A file is damaged, or is not what it was taken for.
    Format,
    /// A NaN or an infinity turned up in training.
    NonFinite,
    /// Some runs of a study failed.
    RunsFailed,
    /// A signal stopped an experiment that [handles signals](crate::experiments::ExperimentBuilder::handle_signals).
    Interrupted {
        /// The signal's number.
        signal: i32,
    },
}

/// A failure, whose message names the thing, the cause and the way out.
#[derive(Clone, derive_more::Debug, derive_more::Display)]
#[display("{message}")]
// `fn main() -> Result<()>` prints an error with `Debug`, and a person reads it.
#[debug("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// An error of any kind.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), source: None }
    }

    /// An error of kind [`ErrorKind::InvalidInput`].
    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    /// An error of kind [`ErrorKind::Environment`], which is what a simulator returns.
    pub fn environment(message: impl Display) -> Self {
        Self::new(ErrorKind::Environment, message)
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Puts the place where the error happened in front of its message.
    #[must_use]
    pub fn context(self, place: impl Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    /// Gives the error another kind, and keeps its message.
    #[must_use]
    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Keeps the failure that caused the error, which [`std::error::Error::source`] gives back.
    #[must_use]
    pub fn with_source(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { source: Some(Arc::new(source)), ..self }
    }

    /// Keeps the first source that any of these errors has.
    pub(crate) fn with_source_of<'a>(self, mut errors: impl Iterator<Item = &'a Self>) -> Self {
        Self { source: errors.find_map(|error| error.source.clone()), ..self }
    }

    pub(crate) fn is_interrupt(&self) -> bool {
        matches!(self.kind, ErrorKind::Interrupted { .. })
    }

    /// What a program that ends with this error exits with.
    #[cfg(any(feature = "cli", feature = "mpi"))]
    pub(crate) fn exit_status(&self) -> u8 {
        match self.kind {
            ErrorKind::Interrupted { signal } => 128 + signal as u8,
            ErrorKind::InvalidInput | ErrorKind::UnknownEnvironment => 2,
            _ => 1,
        }
    }

    pub(crate) fn format(message: impl Display) -> Self {
        Self::new(ErrorKind::Format, message)
    }

    pub(crate) fn unavailable(message: impl Display) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// `action` completes "cannot …", as in "read".
    pub(crate) fn io(action: &str, path: &Path, cause: impl Display) -> Self {
        Self::new(ErrorKind::Io, format!("cannot {action} {}: {cause}", path.display()))
    }

    /// `subject` is, for instance, "unknown game `Brekout`". It offers a name that is near, or else all of them.
    pub(crate) fn unknown(subject: impl Display, name: &str, known: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let mut seen = std::collections::BTreeSet::new();
        let known = Vec::from_iter(known.into_iter().filter(|name| seen.insert(name.as_ref().to_owned())));
        let listed = Vec::from_iter(known.iter().take(MOST_LISTED).map(AsRef::as_ref)).join(", ");
        let choices = match known.len() {
            0 => "there are none to choose from".to_owned(),
            1..=MOST_LISTED => format!("choose from {listed}"),
            count => format!("choose from {listed} and {} more", count - MOST_LISTED),
        };
        Self::unknown_or(subject, name, known, choices)
    }

    /// An error that offers a known name which is near `name`, or else gives `advice`.
    pub(crate) fn unknown_or<S: AsRef<str>>(
        subject: impl Display,
        name: &str,
        known: impl IntoIterator<Item = S>,
        advice: impl Display,
    ) -> Self {
        match nearest(name, known) {
            Some(nearest) => Self::invalid(format!("{subject}; did you mean `{}`?", nearest.as_ref())),
            None => Self::invalid(format!("{subject}; {advice}")),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}

impl From<std::io::Error> for Error {
    fn from(cause: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, cause)
    }
}

/// Returns an error of this [`ErrorKind`] from the function unless the condition holds.
macro_rules! ensure_kind {
    ($kind:ident, $condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::new($crate::ErrorKind::$kind, format!($($message)+)));
        }
    };
}

/// Returns an [`ErrorKind::InvalidInput`] error from the function unless the condition holds.
macro_rules! ensure {
    ($($check:tt)+) => { $crate::error::ensure_kind!(InvalidInput, $($check)+); };
}
pub(crate) use {ensure, ensure_kind};

/// Refuses a setting outside `range`, with an error that names both. NaN is outside every range.
pub fn ensure_within<T: PartialOrd + Display>(name: &str, value: T, range: std::ops::RangeInclusive<T>) -> Result<()> {
    ensure!(range.contains(&value), "`{name}` is {value}; it must be from {} to {}", range.start(), range.end());
    Ok(())
}

/// The first of the known names that are most like `name`, if any could have been meant by it.
pub(crate) fn nearest<S: AsRef<str>>(name: &str, known: impl IntoIterator<Item = S>) -> Option<S> {
    // Edit distance is quadratic, and no real name is this long.
    let name: String = name.to_lowercase().chars().take(100).collect();
    let distance = |candidate: &S| {
        let candidate = candidate.as_ref().to_lowercase();
        // Edits find slips of the finger; Jaro-Winkler finds a name that was cut short.
        let likeness = 2.0 * strsim::normalized_damerau_levenshtein(&name, &candidate);
        let is_cut_short = candidate.strip_prefix(&name).is_some_and(|rest| rest == "s" || rest.starts_with('_'));
        -likeness - strsim::jaro_winkler(&name, &candidate) - f64::from(is_cut_short)
    };
    let near = known.into_iter().filter(|candidate| is_near(&name, &candidate.as_ref().to_lowercase()));
    near.min_by(|a, b| distance(a).total_cmp(&distance(b)))
}

/// Whether `typed` is `known` or some of its words with a slip or two, or is the start of `known`, or is `known` with a word more.
fn is_near(typed: &str, known: &str) -> bool {
    let [typed, known] = [typed, known].map(|name| {
        Vec::from_iter(name.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()))
    });
    let (all_typed, all_known) = (typed.concat(), known.concat());
    let length = all_typed.chars().count();
    let is_slip_of = |meant: &str, slips| strsim::damerau_levenshtein(&all_typed, meant) <= slips;
    let slips = (length / 5).clamp(1, 3);
    length > 0
        && (is_slip_of(&all_known, slips)
            || known.windows(typed.len()).any(|words| is_slip_of(&words.concat(), length / 6))
            || length >= 3 && all_known.starts_with(&all_typed)
            || all_known.len() >= 4 && typed.windows(known.len()).any(|words| words == known))
}

/// Unlike `eprintln!`, this does not panic if nobody is reading, so a closed terminal does not end a run.
pub(crate) fn say(message: impl Display) {
    use std::io::Write;
    match crate::host::host() {
        Some(host) => host.say(&message.to_string()),
        None => _ = std::io::stderr().write_all(format!("{message}\n").as_bytes()),
    }
}

/// Prints a warning. In Python it goes through `warnings.warn`.
pub(crate) fn warn(message: impl Display) {
    match crate::host::host() {
        Some(host) => host.warn(&message.to_string()),
        None => say(format!("warning: {message}")),
    }
}

/// The text that a thread panicked with.
pub(crate) fn panic_message(payload: &(dyn std::any::Any + Send)) -> &str {
    let owned = payload.downcast_ref::<String>().map(String::as_str);
    owned.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nearest_finds_slips_and_short_forms() {
        let known = ["learning_rate", "learning_rate_schedule", "discount_factor", "minibatch_size"];
        assert_eq!(nearest("learning_rat", known), Some("learning_rate"));
        assert_eq!(nearest("DISCOUNT", known), Some("discount_factor"));
        assert_eq!(nearest("learning_rates_schedul", known), Some("learning_rate_schedule"));
        assert_eq!(nearest("minibatch", known), Some("minibatch_size"));
        assert_eq!(nearest("actor_learning_rate", known), Some("learning_rate"));
        assert_eq!(nearest("limit", ["limit_margin", "limits"]), Some("limits"));
        assert_eq!(nearest("dnq", ["ddpg", "ddqn", "dqn", "pqn"]), Some("dqn"));
    }

    #[test]
    fn a_far_guess_is_not_offered() {
        let error = |name, known: &[&str]| Error::unknown("unknown", name, known).to_string();
        assert_eq!(error("sigmoid", &["lstm", "relu"]), "unknown; choose from lstm, relu");
        assert_eq!(error("--json", &["--out", "--"]), "unknown; choose from --out, --");
        assert_eq!(error("", &["gae_lambda"]), "unknown; choose from gae_lambda");
        assert_eq!(error("gamma", &["gae_lambda"; 83]), "unknown; choose from gae_lambda");
        assert!(
            Error::unknown("unknown", "gamma", (0..83).map(|index| format!("x{index}")))
                .to_string()
                .ends_with("x79 and 3 more")
        );
    }

    #[test]
    fn nan_is_outside_every_range() {
        let error = ensure_within("discount_factor", f64::NAN, 0.0..=1.0).unwrap_err();
        assert_eq!(error.to_string(), "`discount_factor` is NaN; it must be from 0 to 1");
    }
}
