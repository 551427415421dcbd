//! The settings of a preset that can change while it trains: its budget and its schedules, above all.

use super::Preset;
use crate::Result;
use crate::agents::Agent;
use crate::checkpoint::Snapshot;
use crate::policies::NoveltySettings;
use crate::schedule::Schedule;
use crate::settings::to_table;

impl Preset {
    /// Whether learning may depend on the length of the schedules, as it does if one has a time that is a percentage.
    pub(crate) fn depends_on_schedule_steps(&self) -> bool {
        let has_percentage = |value: &toml::Value| value.as_str().is_some_and(|text| text.contains('%'));
        // The period of a game's opponent pool is a share of the run.
        !self.is_built_in()
            || self.race.is_some()
            || self.task().game.is_some()
            || self.description.settings.values().any(has_percentage)
    }

    pub(crate) fn ends_at_learning_rate_zero(&self) -> bool {
        self.traits.common.learning_rate_at(self.schedule_steps(), &self.setup) == 0.0
    }

    pub(crate) fn set_budget(&mut self, steps: u64) {
        self.steps = steps.min(i64::MAX as u64);
        self.description.settings.insert("steps".to_owned(), (self.steps as i64).into());
    }

    /// Makes each agent anew, untrained, with schedules of this length. Returns the former agents.
    pub(crate) fn replace_agents(&mut self, schedule_steps: u64) -> Result<Vec<Box<dyn Agent>>> {
        let steps = schedule_steps.min(i64::MAX as u64);
        self.setup.schedule_steps = steps;
        self.description.settings.insert("schedule_steps".to_owned(), (steps as i64).into());
        let mut former = Vec::new();
        if let Some(mut race) = self.race() {
            return race.set_end(steps).map(|()| former);
        }
        for (player, (learner, setup)) in self.learners.iter_mut().enumerate() {
            setup.schedule_steps = steps;
            let agent = (learner.algorithm.agent)(&learner.settings, setup)?;
            let body = self.body.get_mut().of_player(player);
            body.novelty.iter_mut().for_each(|novelty| novelty.schedule_steps = steps);
            former.push(std::mem::replace(&mut body.agent, agent));
        }
        Ok(former)
    }

    /// Changes the schedule of a bonus that is already on.
    pub(super) fn set_novelty(&mut self, novelty: Schedule) -> Result<()> {
        self.description.settings.extend(to_table(&NoveltySettings { novelty: novelty.clone() })?);
        self.body.get_mut().novelty.iter_mut().for_each(|own| own.schedule = novelty.clone());
        Ok(())
    }

    pub(super) fn set_test_sampling(&mut self) -> Result<()> {
        for settings in [&mut self.description.settings, &mut self.learners[0].0.settings] {
            settings.insert("test_sampling".to_owned(), true.into());
        }
        self.set_schedule_steps(self.schedule_steps())
    }

    /// Gives the schedules another length, and keeps all the agents' state.
    pub(crate) fn set_schedule_steps(&mut self, steps: u64) -> Result<()> {
        for (player, mut former) in self.replace_agents(steps)?.into_iter().enumerate() {
            let agent = self.body.get_mut().of_player(player).agent.as_mut();
            // A replay buffer may take gigabytes, so it is moved across, and an empty one stands in for it in the snapshot.
            swap_replay(former.as_mut(), agent);
            let state = Snapshot::of(former.as_mut())?;
            swap_replay(former.as_mut(), agent);
            state.restore(agent)?;
            swap_replay(former.as_mut(), agent);
        }
        Ok(())
    }
}

fn swap_replay(left: &mut dyn Agent, right: &mut dyn Agent) {
    if let Some((left, right)) = left.replay().zip(right.replay()) {
        std::mem::swap(left, right);
    }
}
