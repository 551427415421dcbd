use std::fmt;

use super::games::MEMBER_BATCH;
use crate::Result;
use crate::checkpoint::Footprint;
use crate::machine::{Bytes, ensure_fits, memory_limit};
use crate::presets::Preset;

/// The program itself.
const PROGRAM_BYTES: u64 = 10 << 20;
/// What each parallel environment takes besides its observations, most of it while a checkpoint lists its state.
const ENV_BYTES: u64 = 12 << 10;
/// The observations that are in hand for each environment: its state, its transition, and those as the agent sees them.
const ENV_OBSERVATIONS: u64 = 8;
/// Each environment's frames lie in blocks, of which two can be partly unused.
const ENV_SLACK_BYTES: u64 = 2 << 20;
/// An environment with fewer bytes of frames has blocks so small that a checkpoint gathers them in memory.
const ENV_GATHERED_BYTES: u64 = 128 << 10;
/// What a member of a pool keeps for each seat of each game, besides frames and recurrent state.
const SEAT_BYTES: u64 = 64;
/// What a pass takes, as a multiple of its activations. Layers have buffers of their own, and an update has gradients too.
const ACTING_FACTOR: u64 = 2;
const LEARNING_FACTOR: u64 = 3;

/// An estimate of what a run takes at its largest: its networks with their optimisers and their batches, its replay buffer or
/// rollout, its pool of opponents, and its part of each parallel environment. A simulator's own memory comes on top.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Needs {
    /// In bytes.
    pub memory: u64,
    /// The bytes of a checkpoint. While one replaces another, what has changed is on the disk twice.
    pub disk: u64,
}

impl Needs {
    /// For a run of this many steps in all.
    pub fn of(preset: &Preset, steps: u64) -> Result<Self> {
        Ok(Self::after(preset, &preset.footprint()?, steps))
    }

    pub(crate) fn of_budget(preset: &Preset) -> Result<Self> {
        Self::of(preset, preset.steps())
    }

    pub(super) fn after(preset: &Preset, footprint: &Footprint, steps: u64) -> Self {
        let update_rows = if steps > preset.steps_before_learning() { footprint.update_rows } else { 0 };
        let given = preset.body.borrow().dataset.as_ref().map_or(0, |dataset| dataset.steps);
        let steps = if preset.is_offline() { given } else { given.saturating_add(steps) };
        let rows = preset.n_envs() as u64;
        let envs = rows * preset.learners.len() as u64;
        let [replay, rollouts_on_disk, rollouts] = footprint.grown(steps);
        let slack = if replay / envs < ENV_GATHERED_BYTES { replay.saturating_mul(2) } else { replay / 4 };
        // Preprocessing can make an observation larger or smaller.
        let observation = preset.task().observation_space.bytes_each().max(preset.setup.observation_space.bytes_each());
        let per_env = ENV_BYTES + ENV_OBSERVATIONS * observation as u64;
        let batches = ACTING_FACTOR * rows + LEARNING_FACTOR * update_rows;
        let pool = Self::of_pool(preset, footprint, envs);
        let memory = [
            PROGRAM_BYTES,
            // Gradients, and the copy of the weights that is tested or saved, are not in a checkpoint.
            footprint.fixed * 3 / 2,
            replay,
            slack.min(envs * ENV_SLACK_BYTES),
            rollouts,
            envs * per_env + rows * footprint.episode,
            batches.saturating_mul(footprint.activations),
            pool.memory,
        ];
        let sum = |parts: &[u64]| parts.iter().copied().fold(0, u64::saturating_add);
        Self { memory: sum(&memory), disk: sum(&[footprint.fixed, replay, rollouts_on_disk, pool.disk]) }
    }

    /// What the opponent pool takes in so many games.
    fn of_pool(preset: &Preset, footprint: &Footprint, games: u64) -> Self {
        let Some(game) = preset.task().game.as_ref().filter(|game| !game.has_rows_for_all()) else {
            return Self { memory: 0, disk: 0 };
        };
        // Besides the pool there is the copy that is about to join it, and in self-play the best model.
        let pooled = preset.game_settings().map_or(1, |settings| settings.opponent_pool_size);
        let kept = if preset.searches() { 0 } else { pooled };
        let members = if game.is_duel() { kept as u64 + 2 } else { 2 };
        let seats = games * game.players.len() as u64;
        let episodes = seats * (footprint.episode + SEAT_BYTES);
        let batch = ACTING_FACTOR * footprint.activations * seats.min(MEMBER_BATCH as u64);
        Self {
            memory: members.saturating_mul(footprint.fixed + batch + 2 * episodes),
            disk: members.saturating_mul(footprint.fixed / 3 + episodes),
        }
    }

    /// Refuses a run that needs more memory than the machine has, or than its container, job or `ulimit` allows.
    pub fn check(&self) -> Result<()> {
        ensure_fits("this run", self.memory, "lower `replay_buffer_size`, `n_steps`, `n_envs` or `hidden_layers`")
    }
}

impl fmt::Display for Needs {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limit = memory_limit().map(|limit| format!(" (of {} here)", Bytes(limit))).unwrap_or_default();
        write!(formatter, "{} of memory{limit}, and {} of disk", Bytes(self.memory), Bytes(self.disk))
    }
}
