//! Turns SIGINT, SIGTERM and SIGUSR1 into a request to stop, for as long as some experiment is listening.

use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::SeqCst};

use crate::{Error, ErrorKind, Ranks, Result};

static LISTENERS: AtomicUsize = AtomicUsize::new(0);
/// The signal that has come, or 0.
static PENDING: AtomicI32 = AtomicI32::new(0);

/// While one that is on lives, those signals do not end the process. Otherwise they do as they always do.
pub(crate) struct Listener {
    is_on: bool,
}

impl Listener {
    pub fn new(is_on: bool) -> Result<Self> {
        if is_on {
            #[cfg(unix)]
            install()?;
            LISTENERS.fetch_add(1, SeqCst);
        }
        Ok(Self { is_on })
    }

    /// An error of kind [`ErrorKind::Interrupted`], once a signal has come.
    pub fn check(&self) -> Result<()> {
        match PENDING.load(SeqCst) {
            signal if signal == 0 || !self.is_on => Ok(()),
            signal => Err(interrupt(signal)),
        }
    }

    /// The same, at the same moment in every rank, once a signal has come to any of them.
    pub fn check_all(&self, ranks: Ranks) -> Result<()> {
        let own = self.check();
        if ranks.count() == 1 {
            return own;
        }
        let mut signals = vec![0.0; ranks.count()];
        signals[ranks.rank()] = own.map_or_else(|_| PENDING.load(SeqCst).into(), |()| 0.0);
        ranks.sum(&mut signals);
        signals.into_iter().find(|&signal| signal > 0.0).map_or(Ok(()), |signal| Err(interrupt(signal as i32)))
    }
}

pub(super) fn interrupt(signal: i32) -> Error {
    Error::new(ErrorKind::Interrupted { signal }, format!("stopped by signal {signal}"))
}

impl Drop for Listener {
    fn drop(&mut self) {
        if self.is_on && LISTENERS.fetch_sub(1, SeqCst) == 1 {
            PENDING.store(0, SeqCst);
        }
    }
}

#[cfg(unix)]
fn install() -> Result<()> {
    use std::sync::LazyLock;
    use std::time::{Duration, Instant};

    use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1};
    use signal_hook::iterator::Signals;
    use signal_hook::low_level;

    /// `timeout` sends its signal twice at once, which is not a person's second Ctrl-C.
    const ECHO: Duration = Duration::from_millis(10);

    fn watch(mut signals: Signals) {
        let mut first = Instant::now();
        for signal in &mut signals {
            if LISTENERS.load(SeqCst) == 0 {
                low_level::emulate_default_handler(signal).ok();
            } else if PENDING.compare_exchange(0, signal, SeqCst, SeqCst).is_ok() {
                first = Instant::now();
            } else if signal == SIGINT && first.elapsed() > ECHO {
                low_level::exit(128 + SIGINT);
            }
        }
    }

    static INSTALLED: LazyLock<Result<()>> = LazyLock::new(|| {
        let start = |signals| std::thread::Builder::new().name("signals".into()).spawn(|| watch(signals)).map(drop);
        let failed = |cause| Error::new(ErrorKind::Unavailable, format!("cannot listen for signals: {cause}"));
        Signals::new([SIGINT, SIGTERM, SIGUSR1]).and_then(start).map_err(failed)
    });
    INSTALLED.clone()
}
