use std::path::PathBuf;

use clap::Args;

use super::out_file;
use super::registry::Registry;
use crate::checkpoint::Scope;
use crate::error::say;
use crate::{Error, Result};

#[derive(Args)]
pub(super) struct Export {
    /// A model file, a run's folder, or an exported policy
    model: PathBuf,
    /// The file to write: .safetensors for `Policy`, or .onnx
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Give the ONNX graph an input for the action mask
    #[arg(long)]
    action_mask: bool,
    /// In a game whose players have an agent each, whose it is [default: the first's]
    #[arg(long, value_name = "NAME")]
    player: Option<String>,
}

impl Export {
    pub fn run(self, registry: &Registry) -> Result<()> {
        let (policy, out) = (registry.policy(&self.model, self.player.as_deref())?, self.out.display());
        out_file::check(&self.out, Some(Scope::Policy))?;
        match &out_file::extension(&self.out)[..] {
            "safetensors" => policy.save(&self.out)?,
            "onnx" if self.action_mask => policy.save_onnx_with_mask(&self.out)?,
            "onnx" => policy.save_onnx(&self.out)?,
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
