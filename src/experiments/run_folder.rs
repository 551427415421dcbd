//! The folder of one run: its name, its settings and its manifest.

use std::path::{Path, PathBuf};

use toml::Table;

use super::builder::Place;
use crate::checkpoint::write_atomically;
use crate::environments::EnvironmentFactory;
use crate::error::ensure;
use crate::presets::Preset;
use crate::{Error, Result};

const CONFIG_FILE: &str = "config.toml";

/// Makes the folder, with its `config.toml` and `manifest.json`.
pub(super) fn create(place: &Place, preset: &Preset, environment: &EnvironmentFactory) -> Result<Option<PathBuf>> {
    let holds_a_run = |folder: &Path| folder.join(CONFIG_FILE).exists();
    let folder = match place {
        Place::Nowhere => return Ok(None),
        Place::Exactly(folder) => folder.clone(),
        Place::Under(parent) => {
            let name = name(preset, environment);
            let mut folder = parent.join(&name);
            for repeat in 2.. {
                if !holds_a_run(&folder) {
                    break;
                }
                folder = parent.join(format!("{name}_{repeat}"));
            }
            folder
        }
    };
    ensure!(!holds_a_run(&folder), "{} already holds a run; choose another folder", folder.display());
    std::fs::create_dir_all(&folder).map_err(|cause| Error::io("create", &folder, cause))?;
    write_atomically(&folder.join(CONFIG_FILE), config(preset, environment).as_bytes())?;
    write_atomically(&folder.join("manifest.json"), format!("{:#}\n", manifest(preset, environment)).as_bytes())?;
    Ok(Some(folder))
}

/// As in `CartPole-v1_dqn_seed0_1a2b3c4d`.
fn name(preset: &Preset, environment: &EnvironmentFactory) -> String {
    let portable = |name: &str| -> String {
        name.chars().take(50).map(|letter| if letter.is_alphanumeric() { letter } else { '-' }).collect()
    };
    let identity = format!("{}{}{}", environment.name(), environment.options(), preset.identity());
    let hash = crc32c::crc32c(identity.as_bytes());
    format!("{}_{}_seed{}_{hash:08x}", portable(environment.name()), portable(preset.name()), preset.seed())
}

/// Every resolved value, in the form of a preset file.
pub(super) fn config(preset: &Preset, environment: &EnvironmentFactory) -> String {
    let nest = |key: &str, inner: Table| Table::from_iter([(key.to_owned(), inner.into())]);
    let options = nest("environments", nest(environment.name(), nest("options", environment.options().clone())));
    format!("{}\n{options}", preset.config())
}

fn manifest(preset: &Preset, environment: &EnvironmentFactory) -> serde_json::Value {
    serde_json::json!({
        "versions": crate::features::versions(),
        "environment": environment.name(),
        "frames_per_step": environment.frames_per_step(),
        "agent": preset.name(),
        "seed": preset.seed(),
        "device": preset.device().to_string(),
        "threads": preset.threads(),
        "system": format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
        "command": std::env::args_os().map(|argument| argument.to_string_lossy().into_owned()).collect::<Vec<_>>(),
    })
}
