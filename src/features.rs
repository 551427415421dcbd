//! How this crate was built: the cargo features that bring in other software, how to get each, and its optimisation.

use std::collections::BTreeMap;

pub(crate) struct Feature {
    pub name: &'static str,
    pub is_built_in: bool,
    /// The library that the feature brings, and its version.
    pub library: (&'static str, &'static str),
    remedy: &'static str,
    /// The remedy for one who has installed the Python package.
    python_remedy: &'static str,
}

pub(crate) const ATARI: Feature = Feature {
    name: "atari",
    is_built_in: cfg!(feature = "atari"),
    library: ("ale", "0.12.1"),
    remedy: "build with `cargo build --release --features atari`, or `cargo add autodidact --features atari`",
    python_remedy: "install the package again with `-C build-args=\"--features atari\"`",
};

pub(crate) const TORCH: Feature = Feature {
    name: "torch",
    is_built_in: cfg!(feature = "torch"),
    library: ("libtorch", "2.11.0"),
    remedy: "build with `scripts/with-torch cargo build --release --features torch`, or set LIBTORCH and \
             `cargo add autodidact --features torch`",
    python_remedy: "the Python package trains on the CPU, so build the Rust crate with `--features torch`",
};

pub(crate) const MPI: Feature = Feature {
    name: "mpi",
    is_built_in: cfg!(feature = "mpi"),
    library: ("rsmpi", "0.8"),
    remedy: "install an MPI library and libclang (Debian: `apt-get install libopenmpi-dev libclang-dev`), and build \
             with `--features mpi`",
    python_remedy: "the Python package has no MPI, so build the Rust crate with `--features mpi`",
};

#[cfg(not(feature = "cli"))]
pub(crate) const CLI: Feature = Feature {
    name: "cli",
    is_built_in: false,
    library: ("", ""),
    remedy: "run `cargo add autodidact --features cli`",
    python_remedy: "",
};

pub(crate) const FEATURES: [Feature; 3] = [ATARI, TORCH, MPI];

impl Feature {
    /// How to get this feature, for the way in which the program was installed.
    pub fn how_to_get(&self) -> &'static str {
        if crate::host::PYTHON.get().is_some() { self.python_remedy } else { self.remedy }
    }

    /// The error for asking a build without this feature for `what`.
    #[allow(dead_code, reason = "a build may have every feature")]
    pub fn missing(&self, what: impl std::fmt::Display) -> crate::Error {
        let (name, remedy) = (self.name, self.how_to_get());
        crate::Error::unavailable(format!("{what} needs the `{name}` feature, which this build lacks; {remedy}"))
    }
}

/// Warns of an unoptimised build, at most once in a process.
pub(crate) fn warn_if_unoptimized() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    let warning = "this build is not optimised, so training will be many times slower; add `--release`";
    if cfg!(unoptimized) {
        ONCE.call_once(|| crate::error::warn(warning));
    }
}

/// The versions of this crate and of what is built into it.
pub(crate) fn versions() -> BTreeMap<&'static str, &'static str> {
    let libraries = FEATURES.iter().filter(|feature| feature.is_built_in).map(|feature| feature.library);
    libraries.chain([("autodidact", env!("CARGO_PKG_VERSION"))]).collect()
}
