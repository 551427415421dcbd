//! The settings that only games for several players have, and who learns under them.

use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use super::bounds::{self, OPEN_HUGE_BOUNDS};
use super::erased::ErasedAlgorithm;
use super::facts::FACTS;
use super::recipe::Recipe;
use super::{catalog, file::Scope};
use crate::environments::{EnvironmentFactory, Game, Task, VectorEnvironment};
use crate::error::ensure;
use crate::policies::Seats;
use crate::random::derive_seed;
use crate::settings::{from_table, texts, to_table};
use crate::{Error, Result, ensure_within};

/// The key, among a player's settings, that names its preset.
const AGENT: &str = "agent";
/// The settings that every player takes from the run.
const RUN_SETTINGS: [&str; 9] =
    ["seed", "steps", "schedule_steps", "n_envs", OPEN_HUGE_BOUNDS, FACTS[0], FACTS[1], FACTS[2], FACTS[3]];
const OBSERVE_SEAT: &str = "observe_seat";
/// A player's stored settings are part of its run's identity. They have always spelt out these, even at their defaults. Any other
/// setting with a default is left out at that value, so that a new setting changes no stored run's identity.
const ALWAYS_STORED: &str = "actor_period_updates adam_beta1 batch_norm critic_hidden_layers dropped_quantiles \
    fit_convolutions hindsight_goals implicit_quantiles layers max_image_size munchausen munchausen_temperature noise_color \
    precision quantiles recurrent recurrent_width scale_images simba value_clip_range weight_decay";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct GameSettings {
    pub share_agent: Sharing,
    /// Tell a shared agent which player it is. Runs from before this setting did not.
    #[serde(default)]
    pub observe_seat: bool,
    /// By a player's name: that of an agent, or a table of settings which may have an `agent`.
    pub player_agents: Table,
    pub opponent_pool_size: usize,
    /// The steps between two snapshots of the agent for the pool. 0 is a hundredth of the schedule.
    pub opponent_pool_period: u64,
    pub latest_opponent_chance: f64,
    pub opponent_exploration: f64,
    /// Fixed opponents that are always in the pool, by the names that `TestAgent::named` takes.
    #[serde(deserialize_with = "texts")]
    pub pool_opponents: Vec<String>,
    /// The opponents that an evaluation of self-play is against. With none, they follow from the game.
    #[serde(deserialize_with = "texts")]
    pub ladder: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", expecting = "it must be true, false or \"auto\"")]
pub(crate) enum Sharing {
    /// The players share an agent if their spaces match, and none has an agent of its own.
    Auto,
    #[serde(untagged)]
    Is(bool),
}

impl Default for GameSettings {
    fn default() -> Self {
        Self {
            share_agent: Sharing::Auto,
            observe_seat: true,
            player_agents: Table::new(),
            opponent_pool_size: 16,
            opponent_pool_period: 0,
            latest_opponent_chance: 0.5,
            opponent_exploration: 0.05,
            pool_opponents: Vec::new(),
            ladder: Vec::new(),
        }
    }
}

/// What one agent of a run is made from.
#[derive(Clone, Debug)]
pub(crate) struct Learner {
    pub name: String,
    pub(super) algorithm: ErasedAlgorithm,
    pub settings: Table,
    pub task: Task,
}

impl Learner {
    fn new(recipe: &Recipe, settings: Table, task: Task) -> Self {
        Self { name: recipe.agent_name().to_owned(), algorithm: recipe.algorithm, settings, task }
    }
}

/// The run's agents: one, or one for each player. `settings` become what the run stores: with no setting for games if the task
/// is none, and with every setting of a player who has another kind of agent.
pub(super) fn learners(recipe: &Recipe, settings: &mut Table, task: &Task) -> Result<Vec<Learner>> {
    let mut all = match &task.game {
        Some(game) => learners_of_game(recipe, settings, task, game)?,
        None => {
            // Stored runs have `observe_seat` at either value, so it is not checked.
            settings.remove(OBSERVE_SEAT);
            for (key, default) in to_table(&GameSettings::default())? {
                let is_default = settings.remove(&key).is_none_or(|value| value == default);
                ensure!(is_default, "`{key}` is for games of several players, and {} is none", task.environment);
            }
            vec![Learner::new(recipe, settings.clone(), task.clone())]
        }
    };
    bounds::open(all.iter_mut().map(|learner| &mut learner.task), settings)?;
    Ok(all)
}

fn learners_of_game(recipe: &Recipe, settings: &mut Table, task: &Task, game: &Game) -> Result<Vec<Learner>> {
    let (mut chosen, players) = (from_table::<GameSettings>(settings)?, game.players.len());
    chosen.validate(game)?;
    let shares = chosen.shares(game)?;
    // A shared agent has a row for each player who moves at once, and agents that take turns have games of their own.
    let multiplies = shares == game.has_rows_for_all();
    if multiplies {
        fit_n_envs(settings, players, recipe.is_unedited(task, "n_envs"))?;
    }
    let observes_seat = chosen.observe_seat && shares && players > 1 && !game.observations_show_seat();
    settings[OBSERVE_SEAT] = observes_seat.into();
    let mut first = Learner::new(recipe, settings.clone(), task.clone());
    if shares {
        if multiplies {
            first.settings["n_envs"] = (settings["n_envs"].as_integer().unwrap_or(1) * players as i64).into();
        }
        if observes_seat {
            first.settings.insert("observed_seats".to_owned(), to_table(&Seats { players, player: None })?.into());
        }
        return Ok(vec![first]);
    }
    let mut all = vec![first];
    for (player, seat) in game.players.iter().enumerate().skip(1) {
        let own = chosen.player_agents.get_mut(&seat.name);
        let learner = other_learner(recipe, settings, task.of_player(player), own);
        let mut learner = learner.map_err(|error| error.context(format!("the player `{}`", seat.name)))?;
        let seed = settings["seed"].as_integer().unwrap_or(0).cast_unsigned();
        learner.settings["seed"] = (derive_seed(seed, "player", player as u64) >> 1).cast_signed().into();
        all.push(learner);
    }
    settings["player_agents"] = chosen.player_agents.into();
    Ok(all)
}

/// Where each player counts as an environment, lowers a preset's own `n_envs` to what fits, and refuses the user's if that does not.
fn fit_n_envs(settings: &mut Table, players: usize, is_unedited: bool) -> Result<()> {
    let (games, limit) = (settings["n_envs"].as_integer().unwrap_or(1), VectorEnvironment::MAX_ENVS);
    let most = (limit / players) as i64;
    ensure!(
        games <= most || is_unedited,
        "`n_envs` is {games}, and each of the game's {players} players counts towards the limit of {limit} parallel \
         environments; lower it to {most} or fewer"
    );
    settings["n_envs"] = games.min(most).into();
    Ok(())
}

impl GameSettings {
    fn validate(&self, game: &Game) -> Result<()> {
        ensure_within("opponent_pool_size", self.opponent_pool_size, 1..=1000)?;
        ensure_within("latest_opponent_chance", self.latest_opponent_chance, 0.0..=1.0)?;
        ensure_within("opponent_exploration", self.opponent_exploration, 0.0..=1.0)?;
        for (key, names) in [("pool_opponents", &self.pool_opponents), ("ladder", &self.ladder)] {
            ensure!(names.is_empty() || game.is_duel(), "`{key}` is for zero-sum games of two");
            ensure_within(&format!("the length of {key}"), names.len(), 0..=32)?;
        }
        self.player_agents.keys().try_for_each(|name| {
            ensure!(game.place_of(name)? > 0, "`{name}` is the first player, whose agent is the run's own");
            Ok(())
        })
    }

    fn shares(&self, game: &Game) -> Result<bool> {
        let has_one_agent = self.player_agents.is_empty();
        if self.share_agent != Sharing::Is(true) {
            return Ok(self.share_agent == Sharing::Auto && game.odd_player().is_none() && has_one_agent);
        }
        ensure!(has_one_agent, "`share_agent` leaves no player an agent of its own, in `player_agents`");
        let Some(odd) = game.odd_player() else { return Ok(true) };
        let [first, odd] = [&game.players[0], odd].map(|seat| {
            let Task { observation_space, action_space, .. } = &seat.task;
            format!("`{}` has observations of {observation_space} and actions of {action_space}", seat.name)
        });
        let cause = format!("`share_agent` needs players with the same spaces, but {first}, and {odd}; leave it out");
        Err(Error::invalid(cause))
    }
}

/// The learner of a player after the first. It starts from the preset that `own` names, or else from the run's, and takes the rest of `own`.
fn other_learner(recipe: &Recipe, run: &Table, task: Task, own: Option<&mut Value>) -> Result<Learner> {
    let mut changes = match own.as_deref() {
        None => Table::new(),
        Some(Value::Table(table)) => table.clone(),
        Some(name @ Value::String(_)) => Table::from_iter([(AGENT.to_owned(), name.clone())]),
        Some(other) => {
            return Err(Error::invalid(format!("{other} is neither an agent's name nor a table of settings")));
        }
    };
    let agent = changes.remove(AGENT).map(|name| name.as_str().map_or_else(|| name.to_string(), str::to_owned));
    let mut recipe = match &agent {
        Some(path) if path.contains('/') => (catalog::entry(path)?.builder)().recipe()?,
        Some(name) => catalog::named(name, &EnvironmentFactory::stand_in(task.clone()))?.recipe()?,
        None => recipe.clone(),
    };
    // A run stores its players' presets by their whole paths.
    if agent.as_ref().is_some_and(|path| path.contains('/')) {
        recipe.forget_added_settings();
    }
    let shared = to_table(&GameSettings::default())?;
    let is_shared = |key: &str| RUN_SETTINGS.contains(&key) || shared.contains_key(key);
    for (key, value) in &changes {
        ensure!(!is_shared(key), "`{key}` is a setting of the whole run");
        recipe.set(&Scope::All, key, value)?;
    }
    let mut settings = (recipe.algorithm.normalize)(recipe.settings(&task))?;
    if let Some(own) = own.filter(|_| agent.is_some()) {
        let mut omitted = recipe.algorithm.former_values(&settings);
        omitted.retain(|key, former| settings[key] == *former && !ALWAYS_STORED.split(' ').any(|name| name == key));
        let stored = settings.clone().into_iter().filter(|(key, _)| !is_shared(key) && !omitted.contains_key(key));
        *own = Table::from_iter([(AGENT.to_owned(), recipe.path.clone().into())].into_iter().chain(stored)).into();
    }
    settings.extend(RUN_SETTINGS.map(|key| (key.to_owned(), run[key].clone())));
    Ok(Learner::new(&recipe, settings, task))
}
