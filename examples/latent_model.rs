//! Q-learning on a latent state. As in SPR (Schwarzer et al. 2021) and MR.Q (Fujimoto et al. 2025), the encoder learns through five
//! unrolled steps of a latent model, and through the critic. The loss is plain arithmetic, with no derivative in it.

use autodidact::agents::{Agent, Algorithm, CommonHyperparameters, DqnHyperparameters, OffPolicyCore, Setup};
use autodidact::approximation::{Approximation, Layer, Network, Target};
use autodidact::checkpoint::{Archive, Checkpoint};
use autodidact::environments::{self, Actions, Observations, Space, States, Transitions};
use autodidact::ndarray::{Array2, Axis};
use autodidact::policies::{Actor, Decision};
use autodidact::{Experiment, Result, losses, memory::Sequences, presets::classic_control};

pub(crate) const HORIZON: usize = 5;
const LATENT: usize = 32;

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub(crate) struct Settings(pub(crate) DqnHyperparameters);

/// The encoder, the latent model and the critic.
pub(crate) fn networks(observations: &Space, choices: usize) -> [(&'static str, Network); 3] {
    let layers = |outputs| vec![Layer::dense(64), Layer::norm(), Layer::relu(), Layer::dense(outputs)];
    let (latent, to_latent) = (Space::vector(LATENT), [layers(LATENT), vec![Layer::tanh()]].concat());
    [
        ("encoder", Network::new(observations, to_latent.clone())),
        ("dynamics", Network::new(&latent, []).with_actions(choices).head(to_latent)),
        ("critic", Network::new(&latent, layers(choices))),
    ]
}

/// Adds the gradients of all three networks.
pub(crate) fn backpropagate(networks: &mut [Approximation; 3], sequences: &Sequences) -> Result<losses::MeanLoss> {
    let one_hot = Array2::eye(networks[2].outputs());
    losses::backpropagate(networks.each_mut(), |[encoder, dynamics, critic]| {
        let mut latent = encoder.apply(&sequences.start.states);
        let mut total = latent.lift(0.0);
        for step in &sequences.steps {
            let next = encoder.target().apply(&step.next_states);
            let best = critic.target().apply(next).masked(|row| step.next_legal_actions(row)).row_maxima();
            let value_error = critic.apply(latent).pick(&step.actions) - (best * &step.discounts + &step.rewards);
            latent = dynamics.apply((latent, &one_hot.select(Axis(0), &step.actions)));
            // The weights are 0 past an episode's end.
            total = total + (value_error.square() + (latent - next).square().row_means()) * &step.weights;
        }
        total / HORIZON as f32
    })
}

impl Algorithm for Settings {
    fn common(&self) -> &CommonHyperparameters {
        &self.0
    }

    fn agent(self, setup: &Setup) -> Result<Box<dyn Agent>> {
        let (dqn, target) = (&self.0, Target::copy(self.0.target_period_updates));
        let [encoder, dynamics, critic] = networks(&setup.observation_space, setup.discrete_actions()?)
            .map(|(name, network)| dqn.approximation(setup, name, network).target(target).build());
        let (networks, core) = ([encoder?, dynamics?, critic?], OffPolicyCore::new(dqn, setup)?);
        Ok(Box::new(LatentQ { networks, core, dqn: self.0 }))
    }
}

struct LatentQ {
    dqn: DqnHyperparameters,
    core: OffPolicyCore,
    networks: [Approximation; 3],
}

impl Agent for LatentQ {
    fn act(&mut self, states: &States) -> Result<Actions> {
        let [encoder, _, critic] = &mut self.networks;
        let values = || critic.predict(&encoder.features(&Observations::of(states)?)?);
        self.core.epsilon_greedy(states, &self.dqn.exploration, values)
    }

    fn observe(&mut self, transitions: &Transitions) -> Result<()> {
        for _ in 0..self.core.observe(transitions, &mut self.networks)? {
            let sequences = self.core.sample_sequences(HORIZON)?;
            backpropagate(&mut self.networks, &sequences)?;
            self.networks.iter_mut().try_for_each(Approximation::step)?;
        }
        Ok(())
    }

    fn actor(&self) -> Result<Actor> {
        Actor::new(&self.networks[2], Decision::Values)?.with_encoder(&self.networks[0])
    }

    fn updates(&self) -> u64 {
        self.networks[0].updates()
    }
}

impl Checkpoint for LatentQ {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        for (name, network) in ["encoder", "dynamics", "critic"].into_iter().zip(&mut self.networks) {
            archive.child(name, network)?;
        }
        archive.child("core", &mut self.core)
    }
}

fn main() -> Result<()> {
    let env = environments::named("CartPole-v1")?;
    let stock = classic_control::dqn().env(&env).steps(30_000).set("minibatch_size=32");
    let mut experiment = Experiment::new(stock.with_algorithm("latent_q", Settings).build()?, &env)?;
    experiment.train(30_000)?;
    println!("{}", experiment.test(100)?);
    experiment.preset().policy()?.save_onnx("latent_q.onnx")
}
