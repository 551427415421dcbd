//! A worker process. It cannot hang the trainer by dying or by getting stuck, and it cannot outlive the trainer.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind as IoKind, Read, Seek, SeekFrom, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tempfile::{NamedTempFile, TempPath};

use super::busy_wait::BusyWait;
use super::launch;
use super::protocol::{Link, PickledException, Reader};
use crate::host::{Host, host};
use crate::{Error, ErrorKind, Result};

/// How often a silent worker is checked for life. Its socket does not tell, since its children may hold that open.
const CHECK_PERIOD: Duration = Duration::from_millis(100);
/// How long a worker may take to close its environment.
const GRACE_PERIOD: Duration = Duration::from_secs(2);
/// The variable that has the seconds for which a worker may be silent, and their default. 0 is no limit.
const TIMEOUT: (&str, f64) = ("AUTODIDACT_PYTHON_TIMEOUT", 600.0);
/// On the socket, a message starts with its letter and the length of its body, as a `u32`.
const HEADER: usize = 5;
const EXCEPTION_START: u64 = 4;

pub(super) struct Worker {
    socket: BufReader<UnixStream>,
    buffer: Vec<u8>,
    python: Child,
    group: ProcessGroup,
    busy_wait: BusyWait,
    timeout: f64,
    /// A file that outlasts a crash. It starts with one more than the index of the environment that the worker is calling, as
    /// a `u32`. After a failure, a pickle of the exception may follow.
    status: File,
    /// The file keeps its name until the worker's first reply. That reply has no timeout, as the task may fetch or compile
    /// something.
    status_path: Option<TempPath>,
}

impl Worker {
    pub fn start(arguments: &[&str]) -> Result<Self> {
        let python = crate::environments::python();
        let status = NamedTempFile::new().and_then(|status| status.as_file().set_len(EXCEPTION_START).map(|()| status));
        let status = status.map_err(|cause| Error::io("write in", &std::env::temp_dir(), cause))?;
        let command = launch::command(&python, arguments, status.path());
        Self::spawn(command, status, timeout()?).map_err(|cause| {
            let advice = "set AUTODIDACT_PYTHON to a Python that has gymnasium";
            Error::new(ErrorKind::Unavailable, format!("cannot start `{}`: {cause}; {advice}", python.display()))
        })
    }

    fn spawn(mut command: Command, status: NamedTempFile, timeout: f64) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(CHECK_PERIOD))?;
        ours.set_write_timeout(Some(CHECK_PERIOD))?;
        let group = ProcessGroup::new()?;
        command.process_group(group.0.id().cast_signed());
        // The socket is its standard input, so nothing that it prints can get into the protocol or into our results.
        let python = command.stdin(OwnedFd::from(theirs)).stdout(io::stderr()).spawn()?;
        let ((status, path), busy_wait) = (status.into_parts(), BusyWait::default());
        let (socket, buffer) = (BufReader::new(ours), Vec::new());
        Ok(Self { socket, buffer, python, group, busy_wait, timeout, status, status_path: Some(path) })
    }

    /// Gives the letter, and leaves the body in `body`.
    fn read_message(&mut self, body: &mut Vec<u8>) -> io::Result<u8> {
        let mut header = [0; HEADER];
        self.read_exact(&mut header)?;
        let [letter, length @ ..] = header;
        body.resize(u32::from_ne_bytes(length) as usize, 0);
        self.read_exact(body).map(|()| letter)
    }

    /// Moves the exception out of the status file, if the worker has stored one.
    fn attach_exception(&self, error: Error) -> Error {
        let (mut file, mut pickle) = (&self.status, Vec::new());
        let read = file.seek(SeekFrom::Start(EXCEPTION_START)).and_then(|_| file.read_to_end(&mut pickle));
        match read.and_then(|_| file.set_len(EXCEPTION_START)) {
            Ok(()) if !pickle.is_empty() => error.with_source(PickledException(pickle)),
            _ => error,
        }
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
        // Unlike the clock, a count of checks stands still while a job is suspended.
        let mut silence = Duration::ZERO;
        while self.status_path.is_some() || self.timeout == 0.0 || silence.as_secs_f64() < self.timeout {
            match call(&mut self.socket) {
                Err(cause) if cause.kind() == IoKind::WouldBlock => {
                    if self.python.try_wait()?.is_some() {
                        // Its last reply may have arrived just now.
                        return call(&mut self.socket);
                    }
                    if host().is_some_and(Host::is_abandoned) {
                        return Err(IoKind::Other.into());
                    }
                }
                result => return result,
            }
            silence += CHECK_PERIOD;
        }
        Err(IoKind::TimedOut.into())
    }

    fn stop(&mut self) {
        // Each of these fails only if the worker is gone already.
        let _ = self.socket.get_ref().shutdown(Shutdown::Write);
        let deadline = Instant::now() + GRACE_PERIOD;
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
    let refusal = || format!("{variable} is `{text}`; it must be a number of seconds, or 0 for no limit");
    seconds.ok_or_else(|| Error::invalid(refusal()))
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
            (self.buffer, self.status_path) = (body, None);
            read(letter, &[&self.buffer]).map_err(|error| self.attach_exception(error))?;
            if letter != b'w' {
                return Ok(());
            }
        }
    }

    fn busy_env(&self) -> Option<usize> {
        let mut bytes = [0; 4];
        self.status.read_exact_at(&mut bytes, 0).ok()?;
        (u32::from_ne_bytes(bytes) as usize).checked_sub(1)
    }
}

impl Read for Worker {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.socket.buffer().is_empty() {
            let mut socket = [PollFd::new(self.socket.get_ref(), PollFlags::IN)];
            self.busy_wait.poll(|| poll(&mut socket, Some(&Timespec::default())) != Ok(0));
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
