//! The bridge to Gymnasium and PettingZoo: the Python package in `bridge/` runs the environments, in worker processes
//! that each have a share of them, or in the interpreter that has loaded the library.

#[cfg(unix)]
mod busy_wait;
#[cfg(unix)]
mod connection;
#[cfg(unix)]
pub mod environment;
#[cfg(unix)]
pub mod games;
#[cfg(unix)]
mod launch;
#[cfg(unix)]
pub mod process;
#[cfg(unix)]
pub mod protocol;

#[cfg(unix)]
pub(super) use environment::factory;

#[cfg(not(unix))]
pub(super) fn factory(library: &str, id: &str, _: toml::Table) -> crate::Result<super::EnvironmentFactory> {
    let message = format!("`{library}:{id}` needs Linux, macOS or another Unix; on Windows, use WSL");
    Err(crate::Error::new(crate::ErrorKind::Unavailable, message))
}

/// The interpreter that runs the workers.
#[cfg(any(unix, feature = "cli"))]
pub(crate) fn python() -> std::path::PathBuf {
    let chosen = std::env::var_os("AUTODIDACT_PYTHON").filter(|path| !path.is_empty());
    chosen.map(Into::into).or_else(|| crate::host::PYTHON.get().cloned()).unwrap_or("python3".into())
}
