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
pub(crate) struct StatusLine {
    #[cfg(feature = "cli")]
    bar: Option<indicatif::ProgressBar>,
    /// The host that draws the bar instead, and the bar's end.
    hosted: Option<(&'static dyn Host, u64)>,
}

impl StatusLine {
    /// Without an end there is no bar.
    pub fn new(end: Option<u64>) -> Self {
        Self {
            #[cfg(feature = "cli")]
            bar: end.filter(|_| host().is_none()).and_then(bar),
            hosted: host().filter(|host| host.has_bar()).zip(end),
        }
    }

    /// How often it should be shown.
    pub fn period(&self) -> Duration {
        #[cfg(feature = "cli")]
        if self.bar.is_some() {
            return Duration::from_millis(200);
        }
        Duration::from_millis(if self.hosted.is_some() { 200 } else { 10_000 })
    }

    pub fn show(&self, position: u64, line: String) {
        #[cfg(feature = "cli")]
        if let Some(bar) = &self.bar {
            bar.set_position(position);
            return bar.set_message(line);
        }
        match self.hosted {
            Some((host, end)) => host.show_bar(position as f64 / end as f64, &line),
            None => say(line),
        }
    }

    /// Prints a line that stays.
    pub fn say(&self, line: String) {
        #[cfg(feature = "cli")]
        if let Some(bar) = &self.bar {
            return bar.suspend(|| say(line));
        }
        say(line);
    }
}

/// Shows the progress of one run.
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

    pub fn is_due(&self, now: Instant) -> bool {
        now - self.last.0 >= self.status.period()
    }

    pub fn show(&mut self, progress: &Progress) {
        let seconds = self.last.0.elapsed().as_secs_f64();
        let latest = (progress.steps - self.last.1) as f64 / seconds;
        let speed = self.speed.map_or(latest, |speed| latest + (speed - latest) * (-seconds / 5.0).exp());
        (self.last, self.speed) = ((Instant::now(), progress.steps), Some(speed));
        let left = self
            .last_step
            .map(|last_step| format!(", {} left", Clock(last_step.saturating_sub(progress.steps) as f64 / speed)));
        self.status.show(progress.steps, self.line(progress, speed) + &left.unwrap_or_default());
    }

    pub fn finish(self, progress: &Progress, times: TimeSplit) {
        self.status.say(format!(
            "{}, took {}: {times}",
            self.line(progress, progress.steps_per_second),
            Clock(progress.seconds)
        ));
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
