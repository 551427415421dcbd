//! From the settings that a builder has gathered to a preset and its agent.

use std::marker::PhantomData;
use std::sync::{Arc, Mutex};

use super::{Draft, MAX_STEPS, PresetBuilder, of_auto};
use crate::agents::{ActionSupport, Body, Setup};
use crate::approximation::{Device, MAX_THREADS};
use crate::environments::{EnvironmentFactory, STATE_PART};
use crate::error::ensure;
use crate::memory::{Bonuses, Normalization};
use crate::policies::{Frames, Novelty, Preprocessing, Rewards};
use crate::presets::erased::RunSettings;
use crate::presets::facts::FactSettings;
use crate::presets::model::Description;
use crate::presets::players::{self, Learner};
use crate::presets::preset::{DATASET, INITIAL_MODEL, INITIAL_REPLAY};
use crate::presets::{AUTO, Preset, borrowed, catalog, contradictions, initial_replay, search};
use crate::settings::{from_table, to_table};
use crate::{Error, Result, ensure_within};

/// The share of an agent's range of returns that the largest so far takes up. The rest is room for a better policy.
const SHARE_OF_SUPPORT: f64 = 0.75;

impl<H> PresetBuilder<H> {
    /// Checks the settings, and makes the agent.
    pub fn build(self) -> Result<Preset> {
        let mut draft = self.draft?;
        draft.settle_auto()?;
        let (environment, weights, dataset) = (draft.environment.take(), draft.weights.take(), draft.dataset.take());
        let replay_from = draft.replay_from.take();
        let builder = PresetBuilder { draft: Ok(draft.clone()), algorithm: PhantomData };
        let Draft { recipe, device, threads, ranks, trunks, is_stored, stated, has_whole_file, .. } = draft;
        let none = || Error::invalid("a preset needs an environment; call `.env(&env)` before `.build()`");
        let mut environment = environment.ok_or_else(none)?;
        let stated_facts: FactSettings = from_table(recipe.settings(environment.task()))?;
        if stated_facts.privileged.iter().any(|name| name.eq_ignore_ascii_case(STATE_PART)) {
            environment = environment.showing_state()?;
        }
        let task = environment.task().clone();
        let mut settings = (recipe.algorithm.normalize)(recipe.settings(&task))?;
        let mut run: RunSettings = from_table(&settings)?;
        let schedule_follows_budget = run.schedule_steps == 0;
        if schedule_follows_budget {
            run.schedule_steps = run.steps;
        }
        ensure_within("steps", run.steps, 1..=MAX_STEPS)?;
        ensure_within("threads", threads, 1..=MAX_THREADS)?;
        settings.extend(to_table(&run)?);
        // A run's `config.toml` spells out every setting, and so says nothing of which were chosen.
        if !is_stored && !has_whole_file {
            let is_chosen = |key: &str| stated.contains(key) && !recipe.is_unedited(&task, key);
            contradictions::check(&settings, &trunks, is_chosen)?;
        }
        if (recipe.algorithm.traits)(&settings)?.searches {
            search::check(recipe.agent_name(), &environment, &settings)?;
        }
        let learners = players::learners(&recipe, &mut settings, &task)?;
        let is_game = task.game.is_some();
        ensure!(!is_game || ranks.count() == 1, "a game for several players cannot be learned over several processes");
        let device = match device_of_rank(device, ranks.local_rank(), Device::gpu_count).resolve()? {
            Device::Cpu if device == Device::Auto && !trunks.is_empty() => Device::TorchCpu,
            resolved => resolved,
        };
        let make = |Learner { name, algorithm, settings, task }: &Learner, environment: &EnvironmentFactory| {
            let (traits, mut preprocessing) = ((algorithm.traits)(settings)?, from_table::<Preprocessing>(settings)?);
            if let Some(largest) = traits.largest_return.filter(|largest| largest.is_normal()) {
                (preprocessing.return_scale, preprocessing.max_scaled_reward) =
                    (SHARE_OF_SUPPORT * largest, f64::INFINITY);
            }
            task.action_space.validate_for_actions()?;
            let scale = traits.action_support.scale(&task.action_space);
            let scale = scale.map_err(|cause| catalog::misfit(name, cause, environment))?;
            preprocessing.facts = stated_facts.of(task)?;
            let facts = &preprocessing.facts;
            ensure!(
                facts.limits.is_empty() || traits.keeps_limits,
                "`{name}` cannot keep `limits`; ppo, ppo_lstm, sac, tqc, crossq and xqc can"
            );
            ensure!(
                facts.limits.is_empty() || dataset.is_none(),
                "a dataset has no `info`, so it cannot go with `limits`"
            );
            let frames = Frames::new(&preprocessing, &task.observation_space)?;
            if !is_stored {
                borrowed::check(&recipe, task, traits.borrowed_settings.as_deref())?;
                if matches!(traits.action_support, ActionSupport::Bounded | ActionSupport::AnyBounded) {
                    scale.ensure_bounded(name)?;
                }
            }
            ensure!(
                !traits.searches || task.player.is_none(),
                "`{name}` plays both sides, so it cannot be one player's agent"
            );
            ensure!(!is_game || !traits.is_offline, "`{name}` learns from a dataset, which a game cannot have");
            let rewards = Rewards::new(&preprocessing, traits.common.discount_factor)?;
            let seed = from_table::<RunSettings>(settings)?.seed;
            let novelty = Novelty::new(from_table(settings)?, &task.observation_space, seed, run.schedule_steps)?;
            ensure!(novelty.is_none() || !traits.is_offline, "`{name}` never explores, so it cannot have `novelty`");
            // A bonus has no units, so it cannot be stored among rewards that are scaled as they are drawn.
            let bonuses = (novelty.is_some() && rewards.return_scale.is_some()).then(Bonuses::default);
            let normalization = (frames.standardizer.is_some() || rewards.return_scale.is_some())
                .then(|| Arc::new(Mutex::new(Normalization { bonuses, ..Normalization::default() })));
            let setup = Setup {
                observation_space: frames.output.clone(),
                action_space: scale.agent_space.clone(),
                frame_stack: preprocessing.frame_stack,
                device,
                threads,
                seed,
                schedule_steps: run.schedule_steps,
                ranks,
                trunks: trunks.clone(),
                goal_rewards: rewards.of_goals(environment),
                normalization,
                is_pretrained: Default::default(),
                facts: facts.clone(),
                frames: frames.clone().into(),
                return_scale: preprocessing.return_scale,
            };
            let race = (recipe.path == AUTO).then(|| of_auto::race(settings, environment, &setup)).transpose()?;
            let agent = match &race {
                Some(race) => Box::new(race.clone()),
                None => (algorithm.agent)(settings, &setup)?,
            };
            if race.is_none() && (!facts.privileged.is_empty() || !facts.picks.is_empty()) {
                agent
                    .actor()?
                    .check_facts(facts, &frames.output)
                    .map_err(|error| error.context(format!("`{name}`")))?;
            }
            let mut body = Body::new(agent, frames, rewards, scale, &setup);
            (body.novelty, body.explores_less_if_pretrained) = (novelty, traits.common.fine_tuning_steps > 0);
            body.is_transparent = race.is_some();
            Ok((body, setup, traits, race))
        };
        let (mut body, setup, traits, race) = make(&learners[0], &environment)?;
        let mut setups = vec![setup.clone()];
        for (learner, name) in learners.iter().zip(environment.players()).skip(1) {
            let made = make(learner, &EnvironmentFactory::stand_in(learner.task.clone()));
            let (other, setup, ..) = made.map_err(|error| error.context(format!("the player `{name}`")))?;
            body.others.push(other);
            setups.push(setup);
        }
        let custom_trunks = setup.trunks.iter().map(|(_, trunk)| trunk.name().to_owned()).collect();
        let description = Description { custom_trunks, preset: recipe.path, task, settings };
        let mut provenance = toml::Table::new();
        let checksum = weights.map(|model| model.restore(&description, &mut body)).transpose()?;
        if let Some(checksum) = checksum {
            provenance.insert(INITIAL_MODEL.to_owned(), format!("{checksum:08x}").into());
        }
        if let Some(run) = replay_from {
            let replay = initial_replay::restore(&run, &description, checksum, &mut body)?;
            provenance.insert(INITIAL_REPLAY.to_owned(), replay.into());
        }
        if let Some(dataset) = dataset {
            provenance.insert(DATASET.to_owned(), format!("{} steps, {:08x}", dataset.steps, dataset.checksum).into());
            dataset.ensure_is_of(&description.task)?;
            let is_untrained = !provenance.contains_key(INITIAL_MODEL);
            body.fits_open_axes = is_untrained && body.frames.settings.unit_free && body.scale.has_unfitted_axes();
            body.start_from(dataset)?;
        }
        Ok(Preset {
            description,
            setup,
            learners: learners.into_iter().zip(setups).collect(),
            steps: run.steps,
            has_stated_budget: stated.contains("steps"),
            schedule_follows_budget,
            traits,
            provenance,
            body: body.into(),
            race,
            builder,
            earlier_model: None,
            model_was_read: false.into(),
            was_borrowed_mutably: false,
        })
    }
}

/// The ranks on one machine take its GPUs in turn, unless they were given another than the first.
fn device_of_rank(device: Device, local_rank: usize, count_gpus: impl FnOnce() -> usize) -> Device {
    match device {
        Device::Cuda(0) | Device::Auto if local_rank > 0 => {
            local_rank.checked_rem(count_gpus()).map_or(device, Device::Cuda)
        }
        _ => device,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ranks_of_a_machine_spread_over_its_gpus() {
        let four = |device, gpus| [0, 1, 2, 3].map(|rank| device_of_rank(device, rank, || gpus).to_string());
        let cuda = |numbers: [usize; 4]| numbers.map(|number| Device::Cuda(number).to_string());
        assert_eq!(four(Device::Cuda(0), 3), cuda([0, 1, 2, 0]));
        assert_eq!(four(Device::Auto, 4)[1..], cuda([0, 1, 2, 3])[1..]);
        assert_eq!(four(Device::Cuda(2), 4), cuda([2; 4]));
        assert_eq!(four(Device::Auto, 0), ["auto"; 4]);
        assert_eq!(four(Device::Cpu, 4), ["cpu"; 4]);
    }
}
