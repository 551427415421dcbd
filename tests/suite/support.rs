//! What several test modules need.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Says that the calling test cannot run here. In CI, where `scripts/test` has installed everything, that is a failure.
pub fn skip(reason: &str) {
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    assert!(std::env::var_os("CI").is_none(), "{test} cannot run in CI: {reason}");
    // The test harness swallows `eprintln!`, but not this.
    writeln!(std::io::stderr(), "SKIPPED {test}: {reason}; `scripts/test` installs what it needs").unwrap();
}

/// The Python that the Gymnasium bridge would use.
pub struct Python(PathBuf);

impl Python {
    /// `None`, after saying that the test is skipped, unless all these modules are installed.
    pub fn with(modules: &[&str]) -> Option<Self> {
        let python = Self(std::env::var_os("AUTODIDACT_PYTHON").unwrap_or("python3".into()).into());
        let probe = "import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))";
        if Command::new(&python.0).args(["-c", probe]).args(modules).status().is_ok_and(|status| status.success()) {
            return Some(python);
        }
        skip(&format!("it needs Python with {}", modules.join(", ")));
        None
    }

    /// Runs a script of `tests/suite/python` with one JSON argument, and reads its last line of output as JSON.
    pub fn run(&self, script: &str, argument: &serde_json::Value) -> serde_json::Value {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/suite/python").join(script);
        let output = Command::new(&self.0).arg(script).arg(argument.to_string()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        last_json(&output.stdout)
    }
}

/// The last line of a program's output, as JSON.
pub fn last_json(output: &[u8]) -> serde_json::Value {
    let text = String::from_utf8_lossy(output);
    serde_json::from_str(text.lines().last().unwrap_or_default()).unwrap_or_else(|cause| panic!("{cause} in {text}"))
}
