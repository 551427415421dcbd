//! Turns SIGINT, SIGTERM, SIGHUP and SIGUSR1 into a request to stop, for as long as some experiment is listening.

use std::cell::OnceCell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard};

use crate::host::host;
use crate::{Error, ErrorKind, Ranks, Result};

/// How long after a signal an environment may stay silent, beyond the time that its steps usually take.
const PATIENCE_SECONDS: u32 = 5;

/// The signal that has come, or 0.
static PENDING: AtomicI32 = AtomicI32::new(0);

thread_local! {
    /// The [`Relay`] that this thread has joined.
    static RELAY: OnceCell<Arc<AtomicI32>> = const { OnceCell::new() };
}

/// Passes a signal on to other threads. A program that embeds the library tells only the thread that has called it.
#[derive(Default)]
pub(crate) struct Relay(Arc<AtomicI32>);

impl Relay {
    /// From now on, every listener on this thread hears what is passed on.
    pub fn join(&self) {
        RELAY.with(|own| own.set(Arc::clone(&self.0)).ok());
    }

    pub fn pass_on(&self, listener: &Listener) {
        self.0.store(listener.signal().unwrap_or(0), Relaxed);
    }
}

/// For each listener that is on, the seconds for which it may go on [waiting](Listener::waiting), or 0 if it is not.
fn listeners() -> MutexGuard<'static, Vec<Arc<AtomicU32>>> {
    static LISTENERS: Mutex<Vec<Arc<AtomicU32>>> = Mutex::new(Vec::new());
    crate::threads::lock(&LISTENERS)
}

/// While a listener that is on lives, those signals do not end the process. Otherwise they do as they always do.
pub(crate) struct Listener {
    is_on: bool,
    patience: Arc<AtomicU32>,
}

impl Listener {
    pub fn new(is_on: bool) -> Result<Self> {
        let patience = Arc::default();
        if is_on {
            #[cfg(unix)]
            unix::install()?;
            #[cfg(windows)]
            windows::install()?;
            listeners().push(Arc::clone(&patience));
        }
        Ok(Self { is_on, patience })
    }

    /// Does `work` that depends on an environment, whose steps usually take `seconds`. Once a signal has come, the
    /// process ends if every listener stays in such work for too long.
    #[inline]
    pub fn waiting<T>(&self, seconds: f64, work: impl FnOnce() -> T) -> T {
        self.patience.store(PATIENCE_SECONDS.saturating_add((2.0 * seconds) as u32), Relaxed);
        let result = work();
        self.patience.store(0, Relaxed);
        result
    }

    /// An error of kind [`ErrorKind::Interrupted`], once a signal has come.
    pub fn check(&self) -> Result<()> {
        self.signal().map_or(Ok(()), |signal| Err(interrupt(signal)))
    }

    fn signal(&self) -> Option<i32> {
        let own = Some(PENDING.load(SeqCst)).filter(|&signal| signal != 0 && self.is_on);
        let relayed = || RELAY.with(|relay| Some(relay.get()?.load(Relaxed))).filter(|&signal| signal != 0);
        host().and_then(|host| host.stopping_signal().or_else(relayed)).or(own)
    }

    /// An error of kind [`ErrorKind::Interrupted`] at the same moment in every rank, once a signal has come to any of them.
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
        let mut listeners = listeners();
        listeners.retain(|other| !Arc::ptr_eq(other, &self.patience));
        if listeners.is_empty() {
            PENDING.store(0, SeqCst);
        }
    }
}

/// Makes a write past `ulimit -f` an error that names its file. The system would end the process without a word.
pub(crate) fn survive_file_size_limit() -> Result<()> {
    #[cfg(unix)]
    signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;
    Ok(())
}

#[cfg(windows)]
mod windows {
    use std::sync::LazyLock;
    use std::sync::atomic::Ordering::SeqCst;

    use super::{PENDING, listeners};
    use crate::{Error, Result};

    const SIGINT: i32 = 2;

    /// Windows has Ctrl-C alone. A second one ends the process, as does one that no experiment is listening for.
    pub fn install() -> Result<()> {
        static INSTALLED: LazyLock<Result<()>> = LazyLock::new(|| {
            let stop = || {
                if listeners().is_empty() || PENDING.swap(SIGINT, SeqCst) != 0 {
                    std::process::exit(128 + SIGINT);
                }
            };
            ctrlc::set_handler(stop).map_err(|cause| Error::unavailable(format!("cannot listen for Ctrl-C: {cause}")))
        });
        INSTALLED.clone()
    }
}

#[cfg(unix)]
mod unix {
    use std::sync::LazyLock;
    use std::sync::atomic::Ordering::{Relaxed, SeqCst};
    use std::time::{Duration, Instant};

    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1};
    use signal_hook::iterator::Signals;
    use signal_hook::low_level;

    use super::{PENDING, listeners};
    use crate::error::say;
    use crate::{Error, ErrorKind, Result};

    /// `timeout` sends its signal twice at once, which is not a person's second Ctrl-C.
    const ECHO: Duration = Duration::from_millis(10);

    pub fn install() -> Result<()> {
        static INSTALLED: LazyLock<Result<()>> = LazyLock::new(|| {
            let start = |signals| std::thread::Builder::new().name("signals".into()).spawn(|| watch(signals)).map(drop);
            let failed = |cause| Error::new(ErrorKind::Unavailable, format!("cannot listen for signals: {cause}"));
            // `nohup` asks for a run to outlive its terminal.
            let hang_up = (!is_ignored(SIGHUP)).then_some(SIGHUP);
            Signals::new([SIGINT, SIGTERM, SIGUSR1].into_iter().chain(hang_up)).and_then(start).map_err(failed)
        });
        INSTALLED.clone()
    }

    #[allow(unsafe_code)]
    fn is_ignored(signal: i32) -> bool {
        // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills it in.
        unsafe {
            let mut present: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut present) == 0 && present.sa_sigaction == libc::SIG_IGN
        }
    }

    fn watch(mut signals: Signals) {
        let mut first = Instant::now();
        for signal in &mut signals {
            if listeners().is_empty() {
                low_level::emulate_default_handler(signal).ok();
            } else if PENDING.compare_exchange(0, signal, SeqCst, SeqCst).is_ok() {
                first = Instant::now();
                std::thread::Builder::new().spawn(move || leave_if_stuck(signal)).ok();
            } else if signal == SIGINT && first.elapsed() > ECHO {
                low_level::exit(128 + SIGINT);
            }
        }
    }

    fn leave_if_stuck(signal: i32) {
        let mut last_busy = Instant::now();
        while PENDING.load(SeqCst) != 0 {
            let patience = Vec::from_iter(listeners().iter().map(|seconds| seconds.load(Relaxed)));
            let longest = patience.iter().max().filter(|_| !patience.contains(&0));
            match longest {
                None => last_busy = Instant::now(),
                Some(&seconds) if last_busy.elapsed().as_secs() >= seconds.into() => {
                    say(format!(
                        "stopped by signal {signal}: the environment has not answered for {seconds} s, so nothing more \
                         is saved; any checkpoint from before is whole"
                    ));
                    low_level::exit(128 + signal);
                }
                Some(_) => {}
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}
