//! Carries the bridge's messages to a `Link` of `_gymnasium/link.py`, in this interpreter.

use autodidact::Result;
use autodidact::bindings::{Link, Reader};
use pyo3::buffer::PyBuffer;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::boundary::in_python;

pub struct PythonLink {
    server: Py<PyAny>,
    /// 0 until the first request, and the reply to that is the description.
    letter: u8,
    request: Vec<u8>,
}

impl PythonLink {
    pub fn new(server: Py<PyAny>) -> Self {
        Self { server, letter: 0, request: Vec::new() }
    }
}

impl Link for PythonLink {
    fn send(&mut self, letter: u8, body: &[u8]) {
        self.letter = letter;
        body.clone_into(&mut self.request);
    }

    fn receive(&mut self, read: &mut Reader) -> Result<()> {
        in_python(|py| {
            let request = (PyBytes::new(py, &[self.letter]), PyBytes::new(py, &self.request));
            for reply in self.server.bind(py).call_method1(intern!(py, "answer"), request)?.try_iter()? {
                let (letter, pieces): (Bound<PyBytes>, Vec<Bound<PyAny>>) = reply?.extract()?;
                let pieces = pieces.into_iter().map(Piece::of).collect::<PyResult<Vec<_>>>()?;
                if let Err(error) = read(letter.as_bytes()[0], &Vec::from_iter(pieces.iter().map(Piece::bytes))) {
                    return Ok(Err(error));
                }
            }
            Ok(Ok(()))
        })?
    }

    fn busy_env(&self) -> Option<usize> {
        in_python(|py| self.server.call_method0(py, "failed_env")?.extract(py)).ok()?
    }
}

impl Drop for PythonLink {
    fn drop(&mut self) {
        Python::try_attach(|py| {
            self.server.call_method0(py, "close").map_err(|error| error.write_unraisable(py, None))
        });
    }
}

enum Piece<'py> {
    Bytes(Bound<'py, PyBytes>),
    /// A view of an environment's own array.
    View(PyBuffer<u8>),
}

impl<'py> Piece<'py> {
    fn of(piece: Bound<'py, PyAny>) -> PyResult<Self> {
        piece.cast_into().map(Self::Bytes).or_else(|other| PyBuffer::get(&other.into_inner()).map(Self::View))
    }

    #[allow(unsafe_code)]
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Bytes(bytes) => bytes.as_bytes(),
            // SAFETY: the buffer keeps the memory alive, and no Python code runs while we read it, since we hold the lock.
            Self::View(view) => view.as_slice_ptr().map_or(&[], |bytes| unsafe { bytes.as_ref() }),
        }
    }
}
