//! Lets programs find libtorch when they start.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

pub fn link() -> io::Result<()> {
    // `torch-sys` names the folder, except on Windows, which finds libraries by PATH, and when it only builds docs.
    let Some(folder) = env::var_os("DEP_TCH_LIBTORCH_LIB") else { return Ok(()) };
    let folder = fs::canonicalize(folder)?;
    // This reaches our own binaries, tests and examples, but not those of a dependent crate.
    println!("cargo::rustc-link-arg=-Wl,-rpath,{}", folder.display());
    // For those, `cargo run` puts on the library path every search folder that lies inside the build folder.
    let inside = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default()).join("libtorch");
    fs::remove_file(&inside).ok();
    symlink(&folder, &inside)?;
    println!("cargo::rustc-link-search=native={}", inside.display());
    Ok(())
}

#[cfg(unix)]
fn symlink(folder: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(folder, link)
}

#[cfg(windows)]
fn symlink(folder: &Path, link: &Path) -> io::Result<()> {
    std::os::windows::fs::symlink_dir(folder, link)
}
