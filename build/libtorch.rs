//! Compiles our few lines of C++ against libtorch, and lets programs find it when they start.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

const SHIM: &str = "src/approximation/device/context.cpp";

pub fn link() -> io::Result<()> {
    // `torch-sys` names the folder, except on Windows, which finds libraries by PATH, and when it only builds docs.
    let Some(folder) = env::var_os("DEP_TCH_LIBTORCH_LIB") else {
        if env::var_os("CARGO_CFG_WINDOWS").is_none() {
            return Ok(());
        }
        let root = setting("LIBTORCH").ok_or_else(|| io::Error::other("set LIBTORCH to PyTorch's `torch` folder"))?;
        return compile_shim(root.as_ref());
    };
    compile_shim(Path::new(&folder).parent().unwrap_or(Path::new(".")))?;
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

fn setting(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok()
}

/// It takes the settings that `torch-sys` takes.
fn compile_shim(root: &Path) -> io::Result<()> {
    println!("cargo::rerun-if-changed={SHIM}");
    let root = setting("LIBTORCH_INCLUDE").map_or(root.to_owned(), PathBuf::from);
    let abi = setting("LIBTORCH_CXX11_ABI").unwrap_or_else(|| "1".to_owned());
    let mut build = cc::Build::new();
    build.cpp(true).std("c++17").opt_level(0).warnings(false).include(root.join("include")).file(SHIM);
    build.define("_GLIBCXX_USE_CXX11_ABI", abi.as_str()).define("GLOG_USE_GLOG_EXPORT", None);
    build.try_compile("autodidact_context").map_err(io::Error::other)
}

#[cfg(unix)]
fn symlink(folder: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(folder, link)
}

#[cfg(windows)]
fn symlink(folder: &Path, link: &Path) -> io::Result<()> {
    std::os::windows::fs::symlink_dir(folder, link)
}
