use std::path::PathBuf;

use clap::Args;

use super::registry::Registry;
use crate::error::{ensure, say};
use crate::presets::model_file;
use crate::{Error, Result};

#[derive(Args)]
pub(super) struct Export {
    /// A model file, a run's folder, or an exported policy
    model: PathBuf,
    /// The file to write: .safetensors for `Policy`, or .onnx
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

impl Export {
    pub fn run(self, registry: &Registry) -> Result<()> {
        let (policy, out) = (registry.policy(&self.model)?, self.out.display());
        let is_source =
            self.out.canonicalize().is_ok_and(|out| model_file(&self.model).canonicalize().ok() == Some(out));
        ensure!(!is_source, "{out} is the model itself, which the export would replace; choose another name");
        match self.out.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("safetensors") => policy.save(&self.out)?,
            Some("onnx") => policy.save_onnx(&self.out)?,
            _ => return Err(Error::invalid(format!("{out} must end in .safetensors or .onnx"))),
        }
        say(format!(
            "wrote {out}: observations of {}, actions of {}",
            policy.observation_space(),
            policy.action_space()
        ));
        Ok(())
    }
}
