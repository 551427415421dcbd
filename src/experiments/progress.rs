use std::fmt;
use std::time::{Duration, Instant};

use super::time_split::TimeSplit;
use crate::error::say;
use crate::host::{Host, host};

/// How much more to train.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Budget {
    /// Actions, over all parallel environments.
    Steps(u64),
    /// Emulator frames: 4 to a step on Atari, and 1 elsewhere.
    Frames(u64),
    /// Episodes that end, over all environments.
    Episodes(u64),
}

/// How far training has come.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Progress {
    /// The environment steps of the whole run.
    pub steps: u64,
    /// The updates of the whole run.
    pub updates: u64,
    /// The episodes that have ended.
    pub episodes: u64,
    /// The mean raw return of the last hundred of them.
    pub recent_return: Option<f64>,
    /// The time spent in this call's training loop.
    pub seconds: f64,
    /// The steps of this call, over that time.
    pub steps_per_second: f64,
}

/// A line on standard error that changes: a bar on a terminal, and otherwise a plain line now and then.
pub(crate) enum StatusLine {
    #[cfg(feature = "cli")]
    Bar(indicatif::ProgressBar),
    /// The host that draws the bar, and the bar's end.
    Hosted(&'static dyn Host, u64),
    Plain,
}

impl StatusLine {
    /// Without an end there is no bar.
    pub fn new(end: Option<u64>) -> Self {
        match (end, host()) {
            #[cfg(feature = "cli")]
            (Some(end), None) => bar(end).map_or(Self::Plain, Self::Bar),
            (Some(end), Some(host)) if host.has_bar() => Self::Hosted(host, end),
            _ => Self::Plain,
        }
    }

    /// How often it should be shown.
    pub fn period(&self) -> Duration {
        Duration::from_millis(if matches!(self, Self::Plain) { 10_000 } else { 200 })
    }

    pub fn show(&self, position: u64, line: String) {
        match self {
            #[cfg(feature = "cli")]
            Self::Bar(bar) => {
                bar.set_position(position);
                bar.set_message(line);
            }
            Self::Hosted(host, end) => host.show_bar(position as f64 / *end as f64, &line),
            Self::Plain => say(line),
        }
    }

    /// Prints a line that stays.
    pub fn say(&self, line: String) {
        match self {
            #[cfg(feature = "cli")]
            Self::Bar(bar) => bar.suspend(|| say(line)),
            _ => say(line),
        }
    }
}

pub(super) struct ProgressDisplay {
    status: StatusLine,
    /// The step at which training will stop, if that is known.
    last_step: Option<u64>,
    /// When it last showed something, and the steps by then.
    last: (Instant, u64),
    /// Smoothed, since the speed drops when a warm-up ends.
    speed: Option<f64>,
}

impl ProgressDisplay {
    pub fn new(steps: u64, last_step: Option<u64>) -> Self {
        Self { status: StatusLine::new(last_step), last_step, last: (Instant::now(), steps), speed: None }
    }

    pub fn show_if_due(&mut self, progress: &Progress, now: Instant) {
        if now - self.last.0 < self.status.period() {
            return;
        }
        let seconds = self.last.0.elapsed().as_secs_f64();
        let latest = (progress.steps - self.last.1) as f64 / seconds;
        let speed = self.speed.map_or(latest, |speed| latest + (speed - latest) * (-seconds / 5.0).exp());
        (self.last, self.speed) = ((Instant::now(), progress.steps), Some(speed));
        let time_left = |last_step: u64| Clock(last_step.saturating_sub(progress.steps) as f64 / speed);
        let left = self.last_step.map(|last_step| format!(", {} left", time_left(last_step)));
        self.status.show(progress.steps, self.line(progress, speed) + &left.unwrap_or_default());
    }

    pub fn finish(self, progress: &Progress, times: Option<TimeSplit>) {
        let line = self.line(progress, progress.steps_per_second);
        let times = times.map(|times| format!(": {times}")).unwrap_or_default();
        self.status.say(format!("{line}, took {}{times}", Clock(progress.seconds)));
    }

    fn line(&self, progress: &Progress, speed: f64) -> String {
        let recent = progress.recent_return.map_or("-".to_owned(), |mean| format!("{mean:.1}"));
        let last_step = self.last_step.map(|last_step| format!("/{last_step}")).unwrap_or_default();
        format!("{}{last_step} steps, {speed:.0} steps/s, return {recent}", progress.steps)
    }
}

#[cfg(feature = "cli")]
fn bar(last_step: u64) -> Option<indicatif::ProgressBar> {
    let style = indicatif::ProgressStyle::with_template("{wide_bar} {msg}").ok()?;
    let bar = indicatif::ProgressBar::new(last_step).with_style(style).with_finish(indicatif::ProgressFinish::AndClear);
    (!bar.is_hidden()).then_some(bar)
}

/// Seconds, which print as in `3 min 20 s`.
pub(crate) struct Clock(pub f64);

impl fmt::Display for Clock {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.0 as u64;
        match seconds {
            0..60 => write!(formatter, "{:.1} s", self.0),
            60..3600 => write!(formatter, "{} min {} s", seconds / 60, seconds % 60),
            _ => write!(formatter, "{} h {} min", seconds / 3600, seconds / 60 % 60),
        }
    }
}
