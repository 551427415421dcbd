use std::path::PathBuf;

use clap::Args;

use super::registry::Registry;
use crate::Result;
use crate::error::say;

#[derive(Args)]
pub(super) struct Export {
    /// A model file, a run's folder, or an exported policy
    model: PathBuf,
    /// The file to write: .safetensors for `Policy`, .onnx, .c with its header, or .bin for `autodidact-runtime`
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Give the ONNX graph an input for the action mask, even if training had none
    #[arg(long)]
    action_mask: bool,
    /// In a game, the player whose policy it is
    #[arg(long, value_name = "NAME")]
    player: Option<String>,
    /// Export a model for this environment, whose sets may have other limits than it was trained with
    #[arg(long, value_name = "ENV")]
    env: Option<String>,
    /// That environment's options
    #[arg(long, value_name = "KEY=VALUE", num_args = 1.., requires = "env")]
    env_options: Vec<String>,
}

impl Export {
    pub fn run(self, registry: &Registry) -> Result<()> {
        let environment = self.env.as_ref().map(|name| registry.environment(name, &self.env_options)).transpose()?;
        let policy = registry.policy(&self.model, self.player.as_deref(), environment.as_ref())?.with_conversions()?;
        policy.export(&self.out, self.action_mask)?;
        let out = self.out.display();
        let mask = if policy.needs_mask() { "; it needs the action mask" } else { "" };
        let memory = if policy.is_stateful() { "; it depends on an episode's earlier steps" } else { "" };
        say(format!("wrote {out}: {}{mask}{memory}", policy.describe_values()));
        Ok(())
    }
}
