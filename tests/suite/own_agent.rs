//! An agent from outside the crate, with a memory, a loss and a rule for acting of its own.

use autodidact::agents::{
    ActorCritic, Agent, Algorithm, Architecture, CommonHyperparameters, DqnHyperparameters, Setup,
};
use autodidact::approximation::{Approximation, Layer, Network, Role};
use autodidact::checkpoint::{Archive, Checkpoint};
use autodidact::environments::probes::{Kind, Probe};
use autodidact::environments::{self, Actions, Observations, State, States, Transition, Transitions};
use autodidact::logging::Scalars;
use autodidact::losses::{Loss, PolicyLoss};
use autodidact::memory::Batch;
use autodidact::ndarray::{Array2, array};
use autodidact::policies::{Actor, Decision, Rule, best_action, epsilon_greedy};
use autodidact::presets::{PresetBuilder, classic_control};
use autodidact::random::Random;
use autodidact::{Result, agents::A2cHyperparameters};
use serde::{Deserialize, Serialize};

use crate::exports::Exports;
use crate::support::{sample_states, silent};

const MEMBERS: usize = 3;

#[derive(Clone, Serialize, Deserialize)]
struct Settings {
    #[serde(flatten)]
    dqn: DqnHyperparameters,
    caution: f32,
}

impl Algorithm for Settings {
    fn common(&self) -> &CommonHyperparameters {
        &self.dqn
    }

    fn borrowed_settings(&self) -> Option<&[&str]> {
        Some(&["exploration"])
    }

    fn agent(self, setup: &Setup) -> Result<Box<dyn Agent>> {
        let trunk = Architecture::new(&self.dqn, setup, Role::Both).trunk();
        let network =
            Network::new(&setup.observation_space, trunk).head([Layer::dense(setup.discrete_actions()? * MEMBERS)]);
        let all = Rule::outputs;
        // At no caution this is the members' mean. The rest is there to use every kind of step.
        let spread = (all().max(MEMBERS) - all().min(MEMBERS)).relu().sqrt().tanh().exp() / 2.0;
        let weighted = (all().softmax(MEMBERS) * vec![1.0, 2.0, 3.0]).sum(MEMBERS).columns([1, 0]);
        Ok(Box::new(Ensemble {
            q: self.dqn.approximation(setup, "q", network).build()?,
            rule: all().mean(MEMBERS) - (spread + weighted) * self.caution,
            random: setup.random("agent"),
            steps: 0,
            setup: setup.clone(),
            settings: self,
        }))
    }
}

/// Several estimates of each action's value, side by side, which learn from the latest steps alone.
struct Ensemble {
    settings: Settings,
    setup: Setup,
    q: Approximation,
    rule: Rule,
    random: Random,
    steps: u64,
}

impl Ensemble {
    fn loss(&mut self, batch: &Batch) -> Result<Loss> {
        let next = self.rule.apply(&self.q.predict(&batch.next_states)?)?;
        let outputs = self.q.forward(&batch.states)?;
        let mut errors = Array2::zeros(outputs.dim());
        for (row, &action) in batch.actions.iter().enumerate() {
            let best = next[[row, best_action(next.row(row), batch.next_legal_actions(row))]];
            let target = batch.rewards[row] + batch.discounts[row] * best;
            (action * MEMBERS..(action + 1) * MEMBERS).for_each(|at| errors[[row, at]] = outputs[[row, at]] - target);
        }
        let rows = outputs.nrows() as f32;
        Ok(Loss::new(errors.pow2().sum() / rows, 2.0 / rows * errors))
    }
}

impl Agent for Ensemble {
    fn act(&mut self, states: &States) -> Result<Actions> {
        let epsilon = self.settings.dqn.exploration.at(self.steps, self.setup.schedule_steps);
        let values = || self.rule.apply(&self.q.predict(&Observations::of(states)?)?);
        epsilon_greedy(states, &self.setup.action_space, epsilon, &mut self.random, values)
    }

    fn observe(&mut self, transitions: &Transitions) -> Result<()> {
        self.steps += transitions.len() as u64;
        let loss = self.loss(&Batch::of(transitions, self.settings.dqn.discount_factor)?)?;
        self.q.backward(&loss.gradient)?;
        self.q.step()
    }

    fn actor(&self) -> Result<Actor> {
        Actor::new(&self.q, Decision::Values)?.with_rule(self.rule.clone())
    }

    fn updates(&self) -> u64 {
        self.q.updates()
    }

    fn values(&mut self, states: &States) -> Result<Array2<f32>> {
        self.rule.apply(&self.q.predict(&Observations::of(states)?)?)
    }
}

impl Checkpoint for Ensemble {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.child("q", &mut self.q)?;
        archive.child("random", &mut self.random)?;
        archive.value("steps", &mut self.steps)
    }
}

fn ensemble() -> PresetBuilder<Settings> {
    let stock = classic_control::dqn().set("n_envs=8").set("hidden_layers=16").set("exploration=0.5");
    stock.with_algorithm("ensemble", |dqn| Settings { dqn, caution: 0.0 })
}

#[test]
fn it_learns_known_values_by_its_own_loss_and_its_policy_acts_by_its_rule() {
    let mut exports = Exports::default();
    for probe in [Kind::RewardByBoth, Kind::IllegalAction].map(Probe::discrete) {
        let environment = probe.environment().unwrap();
        let mut experiment = silent(ensemble().set("discount_factor=0.9").set("reward_scale=1"), &environment);
        experiment.train(16_000).unwrap();
        let mut preset = experiment.into_preset();
        for case in probe.cases(0.9) {
            let action = preset.policy().unwrap().act_on(&case.state).unwrap().clone();
            let value =
                preset.agent_mut().values(std::slice::from_ref(&case.state)).unwrap()[[0, action.discrete().unwrap()]];
            assert!(
                case.best_action.is_none_or(|best| best == action) && (value - case.value).abs() < 0.05,
                "{probe:?}"
            );
        }
    }
    let environment = environments::named("CartPole-v1").unwrap();
    for caution in ["caution=0", "caution=0.5"] {
        let mut experiment = silent(ensemble().set(caution), &environment);
        experiment.train(2000).unwrap();
        assert!(exports.add(caution, experiment.preset(), &environment));
        let (states, mut agent) = (sample_states(&environment, 200), experiment.preset().test_agent().unwrap());
        let mut through_policy = experiment.preset().policy().unwrap().test_agent(autodidact::Device::Cpu).unwrap();
        let values = experiment.into_preset().agent_mut().values(&states).unwrap();
        let own: Actions = values.outer_iter().map(|values| best_action(values, None).into()).collect();
        assert!(agent.act(&states).unwrap() == own && through_policy.act(&states).unwrap() == own);
    }
    exports.assert_all_agree();
}

#[test]
fn a_borrowed_setting_that_it_never_reads_is_refused() {
    let environment = environments::named("CartPole-v1").unwrap();
    let build = |builder: PresetBuilder<Settings>| {
        builder.env(&environment).build().map(drop).map_err(|error| error.to_string())
    };
    let refusal =
        Err("`ensemble` never reads `dueling`, so dueling=true would change nothing; leave it out".to_owned());
    assert_eq!(build(ensemble().set("dueling=true")), refusal);
    assert_eq!(build(ensemble().hyperparameters(|settings| settings.dqn.dueling = true)), refusal);
    let before = classic_control::dqn().set("dueling=true");
    assert_eq!(build(before.with_algorithm("ensemble", |dqn| Settings { dqn, caution: 0.0 })), refusal);
    assert_eq!(
        build(ensemble().set("dueling=false").set("exploration=0.1").set("learning_rate=0.1").set("caution=1")),
        Ok(())
    );
}

#[test]
fn a_batch_of_its_own_has_the_discounts_and_masks_of_its_steps() {
    let masked = State::truncated([2.0], 3.0).with_legal_actions([false, true]);
    let steps = [
        Transition::new(State::first([0.0]), 1.into(), masked),
        Transition::new(State::first([1.0]), 0.into(), State::terminal([3.0], -1.0)),
    ];
    let batch = Batch::of(&steps, 0.5).unwrap();
    assert_eq!(
        (&batch.actions[..], &batch.rewards[..], &batch.discounts[..]),
        (&[1, 0][..], &[3.0, -1.0][..], &[0.5, 0.0][..])
    );
    assert_eq!(batch.next_states.as_floats(), Some(&[2.0, 3.0][..]));
    assert_eq!(
        [batch.next_legal_actions(0), batch.legal_actions(1)],
        [Some(&[false, true][..]), Some(&[true, true][..])]
    );
    let pushed = Transition::new(State::first([0.0]), [0.5, -1.0].into(), State::running([1.0], 0.0));
    assert_eq!(Batch::of([&pushed], 0.5).unwrap().continuous_actions, array![[0.5, -1.0]]);
    assert!(Batch::of([&pushed, &steps[0]], 0.5).is_err() && Batch::of([], 0.5).is_err());
}

/// Takes one step of a policy's loss of its own as it is made, which favours the second action.
#[derive(Serialize, Deserialize)]
struct Nudged(A2cHyperparameters);

impl Algorithm for Nudged {
    fn common(&self) -> &CommonHyperparameters {
        &self.0
    }

    fn agent(self, setup: &Setup) -> Result<Box<dyn Agent>> {
        let (mut model, seen) = (ActorCritic::new(&self.0, setup)?, Observations::from(&array![[0.1, 0.2, 0.3, 0.4]]));
        let (before, values) = model.forward(&seen)?;
        let value_loss = autodidact::losses::regression(&values, &[values[[0, 0]] + 3.0], self.0.value_coefficient)?;
        model.learn(&PolicyLoss::new(-before[[0, 1]], array![[0.0, -1.0]], 0.25), &value_loss)?;
        assert!(model.forward(&seen)?.0[[0, 1]] > before[[0, 1]]);
        let mut logged = Scalars::default();
        model.report(&mut logged)?;
        assert_eq!(logged.get("train/entropy"), Some(0.25));
        // As in Stable-Baselines3, this is the mean squared error, whatever its weight.
        approx::assert_relative_eq!(logged.get("train/value_loss").unwrap(), 9.0, epsilon = 1e-4);
        self.0.agent(setup)
    }
}

#[test]
fn an_actor_critic_learns_from_a_policy_loss_of_its_own() {
    let environment = environments::named("CartPole-v1").unwrap();
    assert!(classic_control::a2c().with_algorithm("nudged", Nudged).env(&environment).build().is_ok());
}
