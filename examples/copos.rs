//! Compatible policy search (COPOS; Pajarinen et al. 2019), for discrete actions: TRPO's natural gradient, with a bound on how
//! much entropy an update may lose. The stock TRPO lends its settings.

use autodidact::agents::{
    ActionSupport, ActorCritic, Agent, Algorithm, CommonHyperparameters, Setup, TrpoHyperparameters,
};
use autodidact::checkpoint::{Archive, Checkpoint};
use autodidact::environments::{self, Actions, States, Transitions};
use autodidact::losses::{self, Experience};
use autodidact::ndarray::{Array1, Array2, Axis};
use autodidact::{
    Experiment, Result, logging::Scalars, memory::Rollout, policies::Actor, presets::classic_control, random::Random,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct Hyperparameters {
    #[serde(flatten)]
    trpo: TrpoHyperparameters,
    /// The paper's β. Its ε is `max_kl`.
    max_entropy_loss: f32,
}

impl Algorithm for Hyperparameters {
    fn common(&self) -> &CommonHyperparameters {
        &self.trpo
    }

    fn action_support(&self) -> ActionSupport {
        ActionSupport::Discrete
    }

    fn agent(self, setup: &Setup) -> Result<Box<dyn Agent>> {
        let (model, rollout) =
            (ActorCritic::new(&self.trpo, setup)?, Rollout::new(&setup.observation_space, self.trpo.rollout_size()));
        Ok(Box::new(Copos { settings: self, model, rollout, random: setup.random("minibatches"), updates: 0 }))
    }
}

struct Copos {
    settings: Hyperparameters,
    model: ActorCritic,
    rollout: Rollout,
    random: Random,
    updates: u64,
}

/// A column with the logarithm of each row's sum of exponentials.
fn log_sum_exp(rows: &Array2<f32>) -> Array2<f32> {
    let highest = rows.fold_axis(Axis(1), f32::MIN, |most, &value| most.max(value)).insert_axis(Axis(1));
    (rows - &highest).exp().sum_axis(Axis(1)).insert_axis(Axis(1)).ln() + highest
}

/// Where a convex function is lowest, from 0.001 to 1,000, by ternary search on the logarithm.
fn minimum(function: impl Fn(f32) -> f32) -> f32 {
    let narrow = |(low, high): (f32, f32), _| {
        let (left, right) = ((2.0 * low + high) / 3.0, (low + 2.0 * high) / 3.0);
        if function(left.exp()) < function(right.exp()) { (low, right) } else { (left, high) }
    };
    (0..14).fold((-7.0, 7.0), narrow).0.exp()
}

impl Copos {
    fn update(&mut self, rollout: &Rollout) -> Result<()> {
        let (Hyperparameters { trpo, max_entropy_loss }, model) = (&self.settings, &mut self.model);
        let (estimates, batch, max_kl) = (model.estimate(rollout)?, rollout.whole()?, trpo.max_kl as f32);
        let logits = batch.with_inputs(0..0, |inputs| model.actor.forward(inputs))?;
        let experience = Experience::new(&batch.steps, &estimates.advantages);
        let loss = losses::policy_gradient(&model.distribution, &logits, experience, 0.0)?;
        loss.record(&mut model.averages);
        model.actor.backward(&loss.gradient)?;
        let ascent = -Array1::from(model.actor.take_gradients()?);
        let w = model.natural_gradient(&batch, &logits, &ascent, trpo.conjugate_gradient_steps, trpo.damping)?;

        // The compatible advantage is how the logits move along w. The best policy within both bounds is in proportion to
        // exp((η ln π + advantage) / (η + ω)), where η and ω minimise the dual.
        let (advantages, old) = (model.actor.jacobian_vector_product(&w.to_vec())?, &logits - log_sum_exp(&logits));
        let mean = |terms: Array2<f32>| terms.sum() / terms.nrows() as f32;
        let entropy = -mean(old.exp() * &old);
        let dual = |eta: f32, omega: f32| {
            let normaliser = mean(log_sum_exp(&((eta * &old + &advantages) / (eta + omega))));
            eta * max_kl + omega * (max_entropy_loss - entropy) + (eta + omega) * normaliser
        };
        let best_omega = |eta| minimum(|omega| dual(eta, omega));
        let least_eta = minimum(|eta| dual(eta, best_omega(eta)));

        // The last layer is log-linear, so its update is exact. The others' is to first order, so η is raised until both bounds hold.
        let start = Array1::from(model.actor.parameters()?);
        let last_layer =
            model.actor.parameter_ranges().find(|(name, _)| name.starts_with("head")).map_or(0, |(_, at)| at.start);
        for eta in (0..30).map(|tries| least_eta * 1.5_f32.powi(tries)) {
            let omega = best_omega(eta);
            let moved = |at: usize| match at < last_layer {
                true => start[at] + w[at] / eta,
                false => (eta * start[at] + w[at]) / (eta + omega),
            };
            model.actor.set_parameters(&Vec::from_iter((0..start.len()).map(moved)))?;
            let logits = batch.with_inputs(0..0, |inputs| model.actor.predict(inputs))?;
            let new = &logits - log_sum_exp(&logits);
            let (kl, entropy_loss) = (mean(new.exp() * (&new - &old)), entropy + mean(new.exp() * &new));
            if kl <= max_kl && entropy_loss <= 1.5 * max_entropy_loss {
                break;
            }
        }
        self.updates += 1;
        model.fit_critic(rollout, &estimates, rollout.minibatches(trpo.epochs, trpo.minibatch_size, &mut self.random))
    }
}

impl Agent for Copos {
    fn act(&mut self, states: &States) -> Result<Actions> {
        self.model.sample(states, &mut self.rollout)
    }

    fn observe(&mut self, transitions: &Transitions) -> Result<()> {
        self.rollout.store(transitions);
        let full = (self.rollout.len() >= self.settings.trpo.rollout_size()).then(|| self.rollout.take());
        full.map_or(Ok(()), |rollout| self.update(&rollout))
    }

    fn actor(&self) -> Result<Actor> {
        self.model.test_actor()
    }

    fn updates(&self) -> u64 {
        self.updates
    }

    fn diagnostics(&mut self, scalars: &mut Scalars) -> Result<()> {
        self.model.report(scalars)
    }
}

impl Checkpoint for Copos {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        self.model.checkpoint(archive)?;
        archive.child("rollout", &mut self.rollout)?;
        archive.child("random", &mut self.random)?;
        archive.value("updates", &mut self.updates)
    }
}

fn main() -> Result<()> {
    let env = environments::named("CartPole-v1")?;
    let copos =
        classic_control::trpo().with_algorithm("copos", |trpo| Hyperparameters { trpo, max_entropy_loss: 0.01 });
    let mut experiment = Experiment::new(copos.env(&env).steps(100_000).build()?, &env)?;
    experiment.train(100_000)?;
    let test = experiment.test(100)?;
    println!("{test}");
    assert!(test.mean() >= 475.0, "CartPole is solved at 475");
    Ok(())
}
