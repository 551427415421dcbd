use std::time::{Duration, Instant};

/// Longer than a step of most tasks.
const POLLING: Duration = Duration::from_micros(300);
const MOST_SKIPPED_POLLS: u32 = 1024;

/// Polls for a reply before its caller sleeps, since waking an idle core can take as long as the step. Polling in vain takes
/// the core from others, so after each timeout more of the next polls are skipped. `bridge/channel.py` does the same.
#[derive(Default)]
pub(super) struct BusyWait {
    backoff: u32,
    skips_left: u32,
}

impl BusyWait {
    pub fn poll(&mut self, mut is_ready: impl FnMut() -> bool) {
        if self.skips_left > 0 {
            self.skips_left -= 1;
            return;
        }
        let start = Instant::now();
        while !is_ready() {
            if start.elapsed() > POLLING {
                self.backoff = (2 * self.backoff + 1).min(MOST_SKIPPED_POLLS);
                self.skips_left = self.backoff;
                return;
            }
            // With as many workers as cores, one of them is waiting for this core.
            std::thread::yield_now();
        }
        self.backoff = self.backoff * 3 / 4;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_worker_is_seldom_polled_and_a_quick_one_always() {
        let polled = |is_ready: bool| {
            let (mut busy_wait, mut polled) = (BusyWait::default(), std::collections::BTreeSet::new());
            for reply in 0..1000 {
                busy_wait.poll(|| {
                    polled.insert(reply);
                    is_ready
                });
            }
            polled.len()
        };
        assert_eq!([polled(false), polled(true)], [9, 1000]);
    }
}
