//! A worker's life: it cannot hang us by dying or by getting stuck, and it cannot outlive us.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind as IoKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use tempfile::{NamedTempFile, TempPath};

use super::patience::Patience;
use super::protocol::{Link, Reader};
use crate::host::{Host, host};
use crate::{Error, ErrorKind, Result};

/// The source travels in a variable, which keeps the worker's line in `ps` short.
const LAUNCHER: &str = "import os; exec(compile(os.environ.pop('AUTODIDACT_WORKER'), 'autodidact worker', 'exec'))";
/// How often a silent worker is checked for life. Its socket does not tell, since its children may hold that open.
const PULSE: Duration = Duration::from_millis(100);
/// How long a worker may take to close its environment.
const GRACE: Duration = Duration::from_secs(2);
/// The variable that has the seconds for which a worker may be silent, and their default. 0 is no limit.
const TIMEOUT: (&str, f64) = ("AUTODIDACT_PYTHON_TIMEOUT", 600.0);
/// The bridge's Python, by name. Each may import those before it.
pub const MODULES: [(&str, &str); 14] = [
    ("autodidact_spaces", include_str!("autodidact_spaces.py")),
    ("autodidact_descriptions", include_str!("autodidact_descriptions.py")),
    ("autodidact_contract", include_str!("autodidact_contract.py")),
    ("autodidact_digests", include_str!("autodidact_digests.py")),
    ("autodidact_wrappers", include_str!("autodidact_wrappers.py")),
    ("autodidact_generators", include_str!("autodidact_generators.py")),
    ("autodidact_members", include_str!("autodidact_members.py")),
    ("autodidact_goals", include_str!("autodidact_goals.py")),
    ("autodidact_checks", include_str!("autodidact_checks.py")),
    ("autodidact_making", include_str!("autodidact_making.py")),
    ("autodidact_copies", include_str!("autodidact_copies.py")),
    ("autodidact_vectors", include_str!("autodidact_vectors.py")),
    ("autodidact_server", include_str!("autodidact_server.py")),
    ("autodidact_games", include_str!("autodidact_games.py")),
];
/// On the socket, a message starts with its letter and the length of its body, as a `u32`.
const HEADER: usize = 5;

pub(super) struct Worker {
    socket: BufReader<UnixStream>,
    buffer: Vec<u8>,
    python: Child,
    group: ProcessGroup,
    patience: Patience,
    timeout: f64,
    /// The worker keeps the number of the copy that it is busy with here, plus one, where it outlasts a crash.
    marker: File,
    /// Until the worker has started, which may take any time, as it may fetch or compile something.
    marker_path: Option<TempPath>,
}

impl Worker {
    pub fn start(arguments: &[&str]) -> Result<Self> {
        let python = super::python();
        let mut command = Command::new(&python);
        command.args(["-u", "-c", LAUNCHER]).args(arguments).env("AUTODIDACT_WORKER", include_str!("worker.py"));
        let marker = NamedTempFile::new().and_then(|marker| marker.as_file().set_len(4).map(|()| marker));
        let marker = marker.map_err(|cause| Error::io("write in", &std::env::temp_dir(), cause))?;
        command.envs(MODULES).env("AUTODIDACT_MODULES", MODULES.map(|(name, _)| name).join(" "));
        command.env("AUTODIDACT_MARKER", marker.path());
        // Otherwise the order of a set of strings differs from one process to the next.
        command.env("PYTHONHASHSEED", std::env::var_os("PYTHONHASHSEED").unwrap_or("0".into()));
        Self::spawn(command, marker, timeout()?).map_err(|cause| {
            let advice = "set AUTODIDACT_PYTHON to a Python that has gymnasium";
            Error::new(ErrorKind::Unavailable, format!("cannot start `{}`: {cause}; {advice}", python.display()))
        })
    }

    fn spawn(mut command: Command, marker: NamedTempFile, timeout: f64) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(PULSE))?;
        ours.set_write_timeout(Some(PULSE))?;
        let group = ProcessGroup::new()?;
        // The socket is its standard input, so nothing that it prints can get into the protocol or into our results.
        let python = command.stdin(OwnedFd::from(theirs)).stdout(io::stderr()).process_group(group.id()).spawn()?;
        let ((marker, path), patience) = (marker.into_parts(), Patience::default());
        let (socket, buffer) = (BufReader::new(ours), Vec::new());
        Ok(Self { socket, buffer, python, group, patience, timeout, marker, marker_path: Some(path) })
    }

    /// Gives the letter, and leaves the body in `body`.
    fn read_message(&mut self, body: &mut Vec<u8>) -> io::Result<u8> {
        let mut header = [0; HEADER];
        self.read_exact(&mut header)?;
        let [letter, length @ ..] = header;
        body.resize(u32::from_ne_bytes(length) as usize, 0);
        self.read_exact(body).map(|()| letter)
    }

    /// The error for a worker that no longer answers.
    fn lost(&mut self, cause: &io::Error) -> Error {
        self.stop();
        if cause.kind() == IoKind::TimedOut {
            let (seconds, variable) = (self.timeout, TIMEOUT.0);
            return Error::environment(format!(
                "the Python worker hangs: it has not answered for {seconds} s; if it needs longer, set {variable}"
            ));
        }
        let status = self.python.wait().map_or_else(|cause| cause.to_string(), |status| status.to_string());
        Error::environment(format!("the Python worker has died ({status})"))
    }

    fn while_alive<T>(&mut self, mut call: impl FnMut(&mut BufReader<UnixStream>) -> io::Result<T>) -> io::Result<T> {
        // Unlike the clock, pulses stand still while a job is suspended.
        let mut silence = Duration::ZERO;
        while self.marker_path.is_some() || self.timeout == 0.0 || silence.as_secs_f64() < self.timeout {
            match call(&mut self.socket) {
                Err(cause) if cause.kind() == IoKind::WouldBlock => {
                    if self.python.try_wait()?.is_some() {
                        // Its last words may have arrived just now.
                        return call(&mut self.socket);
                    }
                    if host().is_some_and(Host::is_abandoned) {
                        return Err(IoKind::Other.into());
                    }
                }
                result => return result,
            }
            silence += PULSE;
        }
        Err(IoKind::TimedOut.into())
    }

    fn stop(&mut self) {
        // Each of these fails only if the worker is gone already.
        let _ = self.socket.get_ref().shutdown(Shutdown::Write);
        let deadline = Instant::now() + GRACE;
        while matches!(self.python.try_wait(), Ok(None)) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
        self.group.kill();
        let _ = self.python.kill();
        let _ = self.python.wait();
    }
}

fn timeout() -> Result<f64> {
    let (variable, default) = TIMEOUT;
    let Some(text) = std::env::var(variable).ok().filter(|text| !text.is_empty()) else { return Ok(default) };
    let seconds = text.trim().parse().ok().filter(|&seconds| seconds >= 0.0);
    seconds.ok_or_else(|| {
        Error::invalid(format!("{variable} is `{text}`; it must be a number of seconds, or 0 for no limit"))
    })
}

impl Link for Worker {
    fn send(&mut self, letter: u8, body: &[u8]) {
        let mut message = std::mem::take(&mut self.buffer);
        message.clear();
        message.extend([letter].into_iter().chain((body.len() as u32).to_ne_bytes()));
        message.extend_from_slice(body);
        // A worker that cannot be written to will not answer either.
        self.write_all(&message).ok();
        self.buffer = message;
    }

    fn receive(&mut self, read: &mut Reader) -> Result<()> {
        loop {
            let mut body = std::mem::take(&mut self.buffer);
            let letter = self.read_message(&mut body).map_err(|cause| self.lost(&cause))?;
            (self.buffer, self.marker_path) = (body, None);
            read(letter, &[&self.buffer])?;
            if letter != b'w' {
                return Ok(());
            }
        }
    }

    fn busy_copy(&self) -> Option<usize> {
        let mut bytes = [0; 4];
        self.marker.read_exact_at(&mut bytes, 0).ok()?;
        (u32::from_ne_bytes(bytes) as usize).checked_sub(1)
    }
}

impl Read for Worker {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.socket.buffer().is_empty() {
            let mut socket = [PollFd::new(self.socket.get_ref(), PollFlags::IN)];
            self.patience.poll(|| poll(&mut socket, Some(&Timespec::default())) != Ok(0));
        }
        self.while_alive(|socket| socket.read(buffer))
    }
}

impl Write for Worker {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.while_alive(|socket| socket.get_mut().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A process group, led by a shell that kills all its members once it reads a line, or its input closes. The kernel closes
/// that however we end, and the shell is free to act however stuck Python is. A terminal's Ctrl-C does not reach it.
struct ProcessGroup(Child);

impl ProcessGroup {
    fn new() -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", "trap '' HUP INT TERM USR1; read -r line; kill -s KILL 0"]).process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }

    fn id(&self) -> i32 {
        self.0.id().cast_signed()
    }

    fn kill(&mut self) {
        // Closing its input is not enough while a process that we have forked, as a `multiprocessing.Pool` does, holds it too.
        if let Some(mut input) = self.0.stdin.take() {
            let _ = input.write_all(b"\n");
        }
        let _ = self.0.wait();
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.kill();
    }
}
