use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::sync::MutexGuard;

use toml::Table;

use super::auto::{Race, SharedRace};
use super::erased::Traits;
use super::model::Description;
use super::players::Learner;
use super::{AnyAlgorithm, Family, GameSettings, PresetBuilder, catalog};
use crate::agents::{Body, Setup};
use crate::approximation::Device;
use crate::checkpoint::{Footprint, Scope, Snapshot};
use crate::environments::{EnvironmentFactory, Task};
use crate::error::ensure;
use crate::host::by_interface;
use crate::policies::{Policy, Preprocessing, TestAgent};
use crate::threads::lock;
use crate::{Error, Ranks, Result};

pub(crate) const INITIAL_MODEL: &str = "initial_model";
pub(super) const INITIAL_REPLAY: &str = "initial_replay";
pub(super) const DATASET: &str = "dataset";
const EARLIER_TRAINING: &str = "earlier_training";

/// An agent, with the settings that it was made from.
#[derive(Debug)]
pub struct Preset {
    pub(super) description: Description,
    pub(super) traits: Traits,
    pub(crate) setup: Setup,
    /// What the agent is made from, and then each other player's if it has its own.
    pub(crate) learners: Vec<(Learner, Setup)>,
    pub(super) steps: u64,
    /// Whether `steps` is the user's, and not the preset's default.
    pub(crate) has_stated_budget: bool,
    pub(crate) schedule_follows_budget: bool,
    /// What tells this run from others with the same settings, such as the model that it started from.
    pub(super) provenance: Table,
    /// Saving shares its walk with loading, so it needs `&mut` even though it changes nothing.
    pub(crate) body: RefCell<Body>,
    /// The agent within `body`, if the preset is `auto`.
    pub(super) race: Option<SharedRace>,
    /// Loads a model of the same algorithm and trunks.
    pub(super) builder: PresetBuilder<AnyAlgorithm>,
    /// While a resumed program is behind its run, the file of the model that it had at that point, or why there is none.
    pub(crate) earlier_model: Option<Result<PathBuf>>,
    /// Whether the present model has been saved, tested or copied since this was last cleared.
    pub(crate) model_was_read: Cell<bool>,
    /// Whether the weights may have been changed through [`agent_mut`](Self::agent_mut).
    pub(crate) was_borrowed_mutably: bool,
}

impl Preset {
    /// The agent that learns, for a training loop of your own.
    pub fn agent_mut(&mut self) -> &mut Body {
        self.was_borrowed_mutably = true;
        self.body.get_mut()
    }

    /// A copy of the agent as it is now, which acts and does not learn.
    pub fn test_agent(&self) -> Result<TestAgent> {
        self.read_model(|preset| Ok(preset.body.borrow().test_agent()?.trained_on(preset.task())))
    }

    /// The actor as it is now, alone, to ship. One that has a custom trunk cannot be. A shared agent that is told its
    /// seat has no one policy, and needs [`policy_of`](Self::policy_of).
    pub fn policy(&self) -> Result<Policy> {
        self.read_model(|preset| preset.body.borrow().policy(self.task()))
    }

    /// The actor of one player of a game.
    pub fn policy_of(&self, player: &str) -> Result<Policy> {
        let none = || Error::invalid(format!("{} is not a game for several players", self.task().environment));
        let player = self.task().game.as_ref().ok_or_else(none)?.place_of(player)?;
        self.read_model(|preset| preset.body.borrow_mut().of_player(player).policy(&self.task().of_player(player)))
    }

    /// For [`auto`](super::auto), a few lines on which agent it has chosen, and how that compares with random play and with the others.
    pub fn explanation(&self) -> Option<String> {
        self.race().map(|race| race.explanation())
    }

    pub(crate) fn race(&self) -> Option<MutexGuard<'_, Race>> {
        self.race.as_ref().map(|race| lock(&race.0))
    }

    pub(crate) fn game_settings(&self) -> Result<GameSettings> {
        crate::settings::from_table(&self.description.settings)
    }

    /// The agent's name, such as `dqn`.
    pub fn name(&self) -> &str {
        self.description.preset.rsplit('/').next().unwrap_or_default()
    }

    /// The family of the built-in preset that this one was made from, if any.
    pub fn family(&self) -> Option<Family> {
        self.builder.family()
    }

    /// Where the networks run, which is never [`Device::Auto`].
    pub fn device(&self) -> Device {
        self.setup.device
    }

    /// The most threads that the networks and the environments use.
    pub fn threads(&self) -> usize {
        self.setup.threads
    }

    /// The processes that learn as one.
    pub fn ranks(&self) -> Ranks {
        self.setup.ranks
    }

    /// The seed of the run.
    pub fn seed(&self) -> u64 {
        self.setup.seed
    }

    /// The budget of steps. It grows if an experiment is trained past it.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// The steps that schedules span.
    pub fn schedule_steps(&self) -> u64 {
        self.setup.schedule_steps
    }

    /// The number of parallel environments in training. Where the players of a game share the agent and move at once, each counts.
    pub fn n_envs(&self) -> usize {
        self.traits.common.n_envs
    }

    /// Whether the agent learns from a [dataset](PresetBuilder::dataset) alone. Its steps are then rounds of updates.
    pub fn is_offline(&self) -> bool {
        self.traits.is_offline
    }

    pub(crate) fn searches(&self) -> bool {
        self.traits.searches
    }

    /// Refuses to take a run's first step without the dataset that it needs.
    pub(crate) fn ensure_dataset(&self) -> Result<()> {
        let (name, has_one) = (self.name(), self.body.borrow().dataset.is_some());
        let option = by_interface("`--dataset`", "`PresetBuilder::dataset`", "`dataset=`");
        ensure!(
            has_one || !self.provenance.contains_key(DATASET),
            "this run had not yet read its dataset, which is no longer where it was; start it again with {option}"
        );
        ensure!(has_one || !self.traits.is_offline, "`{name}` learns from a dataset; give one with {option}");
        Ok(())
    }

    /// Every setting, as the text of a [`PresetFile`](super::PresetFile).
    pub fn config(&self) -> String {
        self.description.settings.to_string()
    }

    /// A line on the preprocessing, one on the network that acts, and for a game one on its players.
    pub(crate) fn outline(&self) -> Result<Vec<String>> {
        let plain = crate::settings::to_table(&Preprocessing::default())?;
        let steps =
            self.description.settings.iter().filter(|&(key, value)| plain.get(key).is_some_and(|off| off != value));
        let steps = Vec::from_iter(steps.map(|(key, value)| format!("{key}={value}")));
        let steps = if steps.is_empty() { "none".to_owned() } else { steps.join(" ") };
        let network = self.body.borrow().agent.actor().map(|actor| format!("network: {}", actor.acting.describe()));
        // Each candidate of `auto` has preprocessing of its own.
        let preprocessing = self.race.is_none().then(|| format!("preprocessing: {steps}"));
        let mut lines = Vec::from_iter(preprocessing.into_iter().chain(network));
        let facts = &self.setup.facts;
        for pick in &facts.picks {
            let others = facts.choice_sizes[pick.choice] - pick.members;
            lines.push(format!(
                "picks: {} options pick a member of `{}`, and {others} do something else",
                pick.members, pick.set
            ));
        }
        if let Some(game) = &self.task().game {
            let agents = match &Vec::from_iter(self.learners.iter().map(|(learner, _)| learner.name.as_str()))[..] {
                [_] => "one agent".to_owned(),
                names => format!("an agent each ({})", names.join(", ")),
            };
            let method = if game.is_duel() { ", by self-play" } else { "" };
            lines.push(format!("players: {} with {agents}{method}", game.players.len()));
        }
        Ok(lines)
    }

    /// The agent first updates when its run has more steps than this.
    pub(crate) fn steps_before_learning(&self) -> u64 {
        self.traits.steps_before_learning * self.ranks().count() as u64
    }

    pub(crate) fn has_initial_model(&self) -> bool {
        self.provenance.contains_key(INITIAL_MODEL)
    }

    pub(crate) fn is_built_in(&self) -> bool {
        catalog::entry(&self.description.preset).is_ok()
    }

    pub(crate) fn weights_checksum(&self) -> Result<String> {
        Ok(format!("{:08x}", Snapshot::within(Scope::Model, &mut *self.body.borrow_mut())?.checksum()))
    }

    /// Whether the preset runs code of the user's: an algorithm, or a trunk.
    pub(crate) fn has_own_code(&self) -> bool {
        !self.is_built_in() || !self.description.custom_trunks.is_empty()
    }

    /// Each setting that older runs lack, with the value that they ran under.
    pub(crate) fn former_values(&self) -> Table {
        self.learners[0].0.algorithm.former_values(&self.description.settings)
    }

    /// Takes on what a stored run's identity says of the weights and the dataset that it began with.
    pub(crate) fn inherit(&mut self, identity: &Table) {
        let known = [INITIAL_MODEL, INITIAL_REPLAY, DATASET, EARLIER_TRAINING].into_iter();
        let mut provenance =
            Table::from_iter(known.filter_map(|key| Some((key.to_owned(), identity.get(key)?.clone()))));
        // A dataset that has changed since must show as a difference.
        provenance.extend(self.provenance.remove_entry(DATASET));
        self.provenance = provenance;
    }

    /// The settings that shape learning, which the budget is not one of.
    pub(crate) fn identity(&self) -> Result<Table> {
        let mut settings = self.description.settings.clone();
        settings.retain(|key, _| key != "steps" && !(key == "schedule_steps" && self.schedule_follows_budget));
        let normalizes = |(learner, _): &(Learner, Setup)| {
            ["normalize_observations", "normalize_rewards"]
                .iter()
                .any(|key| learner.settings[*key].as_bool() == Some(true))
        };
        if !self.learners.iter().any(normalizes) {
            settings.remove("unit_free");
        }
        settings.insert("preset".to_owned(), self.description.preset.as_str().into());
        settings.insert("custom_trunks".to_owned(), self.description.custom_trunks.clone().into());
        settings.extend(self.provenance.clone());
        if let ranks @ 2.. = self.ranks().count() {
            settings.insert("ranks".to_owned(), (ranks as i64).into());
        }
        let steps = self.body.borrow().steps();
        if steps > 0 {
            settings.insert(EARLIER_TRAINING.to_owned(), format!("{steps} steps, {}", self.weights_checksum()?).into());
        }
        Ok(settings)
    }

    pub(crate) fn task(&self) -> &Task {
        &self.description.task
    }

    pub(crate) fn footprint(&self) -> Result<Footprint> {
        Footprint::of(&mut *self.body.borrow_mut())
    }

    /// Makes the present weights part of what tells this run from others, as those of `weights_from` are.
    pub(crate) fn mark_as_pretrained(&mut self) -> Result<()> {
        self.provenance.insert(INITIAL_MODEL.to_owned(), self.weights_checksum()?.into());
        self.body.get_mut().mark_as_pretrained();
        Ok(())
    }

    pub(crate) fn check_fits(&self, environment: &EnvironmentFactory) -> Result<()> {
        let [own, other] = [self.task(), environment.task()]
            .map(|task| task.game.as_ref().map(|game| (game.players.len(), game.has_rows_for_all(), game.is_duel())));
        let task = &self.task().environment;
        ensure!(own == other, "the agent is for {task}, and {} has other players or rules", environment.name());
        environment.check_spaces(&self.task().observation_space, &self.task().action_space)?;
        environment.check_meaning(self.task())
    }
}
