//! Policy files.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Graph, Network, Policy};
use crate::Result;
use crate::approximation::{Layers, Standalone};
use crate::checkpoint::{Archive, Checkpoint, Scope, Snapshot};
use crate::environments::Task;
use crate::policies::{ActionScale, Decision, Frames, Preprocessing};
use crate::run_files::check_overwrite;

const RULE: &str = "rule";
const SEARCH: &str = "search";
/// Whether the network gives continuous actions in the task's units, and not from −1 to 1.
const UNSCALED: &str = "unscaled";
/// Whether the policy takes and gives the values of the task's Gymnasium spaces. Without it they are the agent's.
const CONVERTS: &str = "converts";

#[derive(Serialize, Deserialize)]
struct Description {
    #[serde(flatten)]
    task: Task,
    preprocessing: Preprocessing,
    network: Layers,
    decision: Decision,
    /// Whether the decision is among all combinations of a compound action's choices.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    joins_choices: bool,
}

struct Arrays(Frames, Standalone, ActionScale);

impl Checkpoint for Arrays {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.child("observations", &mut self.0)?;
        archive.child("network", &mut self.1)?;
        archive.child("actions", &mut self.2)
    }
}

impl Policy {
    /// Reads a file from [`save`](Self::save) or from `autodidact export`.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_snapshot(Snapshot::load(&path)?).map_err(|error| error.context(path.as_ref().display()))
    }

    /// Reads the bytes of such a file, as `include_bytes!` or a download gives them.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Snapshot::from_bytes(bytes).and_then(Self::from_snapshot).map_err(|error| error.context("the policy"))
    }

    /// Writes the policy. If that fails, any file that was there stays whole. It refuses to replace a model or a run's own files.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        check_overwrite(path.as_ref(), Some(Scope::Policy))?;
        self.snapshot()?.save(path)
    }

    /// Writes the form that a file's extension names. With `takes_mask`, ONNX has an input for the action mask in any case.
    #[cfg(feature = "cli")]
    pub(crate) fn export(&self, path: &Path, takes_mask: bool) -> Result<()> {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("safetensors") => self.save(path),
            Some("onnx") if takes_mask => self.save_onnx_with_mask(path),
            Some("onnx") => self.save_onnx(path),
            Some("c") => self.save_c(path),
            Some("bin") => self.save_compiled(path),
            _ => Err(crate::Error::invalid(format!("{} must end in .safetensors, .onnx, .c or .bin", path.display()))),
        }
    }

    /// The bytes that [`save`](Self::save) writes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.snapshot()?.to_bytes()
    }

    fn snapshot(&self) -> Result<Snapshot> {
        let Graph { task, conversions, frames, network, decision, scale, .. } = &*self.graph;
        let Network { standalone, rule, search } = &**network;
        let description = Description {
            task: task.clone(),
            preprocessing: frames.settings.clone(),
            network: standalone.layers.clone(),
            decision: *decision,
            joins_choices: scale.combinations.is_some(),
        };
        let mut arrays = Arrays(frames.clone(), standalone.clone(), scale.clone());
        let mut snapshot = Snapshot::within(Scope::Policy, &mut arrays)?;
        // These values stand outside the description so that an older release refuses them, and does not act wrongly.
        if let Some(rule) = rule {
            snapshot.insert(RULE.to_owned(), rule)?;
        }
        if let Some(search) = search {
            snapshot.insert(SEARCH.to_owned(), search)?;
        }
        let converts = conversions.observations.is_some() || conversions.actions.is_some();
        for (name, is_set) in [(UNSCALED, scale.is_unscaled), (CONVERTS, converts)] {
            if is_set {
                snapshot.insert(name.to_owned(), &true)?;
            }
        }
        snapshot.described(&description)
    }

    fn from_snapshot(mut snapshot: Snapshot) -> Result<Self> {
        let Description { task, preprocessing, network, decision, joins_choices } =
            snapshot.take_description(Scope::Policy)?;
        task.action_space.validate_for_actions()?;
        let frames = Frames::new(&preprocessing, &task.observation_space)?;
        let network = Standalone::new(network, &frames.output)?;
        let rule = if snapshot.has(RULE) { Some(snapshot.take(RULE)?) } else { None };
        let search = if snapshot.has(SEARCH) { Some(snapshot.take(SEARCH)?) } else { None };
        let is_unscaled = snapshot.has(UNSCALED) && snapshot.take(UNSCALED)?;
        let converts = snapshot.has(CONVERTS) && snapshot.take(CONVERTS)?;
        let actions = &task.action_space;
        let scale = match (joins_choices, is_unscaled) {
            (true, _) => ActionScale::joining(actions)?,
            (false, true) => ActionScale::unscaled(actions),
            (false, false) => ActionScale::new(actions),
        };
        let mut arrays = Arrays(frames, network, scale);
        snapshot.restore(&mut arrays)?;
        let graph = Graph::new(task, &arrays.0, Network::new(arrays.1, rule, search)?, decision, arrays.2)?;
        Ok(Self::new(if converts { graph.with_conversions()? } else { graph }))
    }
}
