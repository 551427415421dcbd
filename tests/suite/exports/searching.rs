//! An actor from outside the crate, which looks ahead through a latent model of its own.

use autodidact::agents::{Agent, Algorithm, CommonHyperparameters, DqnHyperparameters, Setup};
use autodidact::approximation::{Approximation, Layer, Network};
use autodidact::checkpoint::{Archive, Checkpoint};
use autodidact::environments::{
    self, Action, Actions, Environment, EnvironmentFactory, Observation, Observations, Space, State, States,
    Transitions,
};
use autodidact::experiments::{Playback, SavedRun, evaluate};
use autodidact::ndarray::{Array2, Axis, concatenate, s};
use autodidact::policies::{Acting, Actor, Decision, Exploration, Query};
use autodidact::presets::{PresetBuilder, classic_control};
use autodidact::random::Random;
use autodidact::{Device, ErrorKind, Experiment, Result};
use serde::{Deserialize, Serialize};

use crate::support::{model_bytes, silent};

const LATENT: usize = 8;
const CODE: [usize; 3] = [1, 0, 1];
const CONSOLATION: f32 = 0.25;

/// The whole code pays 1, and a wrong digit ends the episode with less. Only a search of three steps sees the 1 from the start.
struct Lock(usize);

impl Environment for Lock {
    fn observation_space(&self) -> Space {
        Space::vector(CODE.len() + 1)
    }

    fn action_space(&self) -> Space {
        Space::discrete(2)
    }

    fn reset(&mut self, _: u64) -> Result<State> {
        self.0 = 0;
        Ok(State::first(Observation::one_hot(0, CODE.len() + 1)))
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        let is_right = action.discrete()? == CODE[self.0];
        self.0 += usize::from(is_right);
        let observation = Observation::one_hot(self.0, CODE.len() + 1);
        Ok(match is_right {
            false => State::terminal(observation, CONSOLATION),
            true if self.0 == CODE.len() => State::terminal(observation, 1.0),
            true => State::running(observation, 0.0),
        })
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Settings {
    #[serde(flatten)]
    dqn: DqnHyperparameters,
    depth: usize,
    /// The standard deviation of the noise that the search adds to its values.
    jitter: f32,
    exports: bool,
}

impl Algorithm for Settings {
    fn common(&self) -> &CommonHyperparameters {
        &self.dqn
    }

    fn agent(self, setup: &Setup) -> Result<Box<dyn Agent>> {
        let actions = setup.discrete_actions()?;
        let mlp = |name, inputs, outputs| {
            let network = Network::new(&Space::vector(inputs), [Layer::dense(32), Layer::relu()]);
            self.dqn.approximation(setup, name, network.head([Layer::dense(outputs)])).build()
        };
        let encoder = Network::new(&setup.observation_space, [Layer::dense(LATENT), Layer::tanh()]);
        let networks = [
            self.dqn.approximation(setup, "encoder", encoder.head([Layer::dense(1)])).build()?,
            mlp("dynamics", LATENT + actions, LATENT + 2)?,
            mlp("student", LATENT, actions)?,
        ];
        let search = LookAhead { networks, actions, depth: self.depth, jitter: self.jitter, exports: self.exports };
        Ok(Box::new(Planner { search, random: setup.random("agent") }))
    }
}

/// A fixed encoder; dynamics, which give the next latent state, the reward and the mask; and a student of the search's values.
struct LookAhead {
    networks: [Approximation; 3],
    actions: usize,
    depth: usize,
    jitter: f32,
    exports: bool,
}

impl LookAhead {
    fn encode<'a>(&mut self, states: impl Iterator<Item = &'a State>) -> Result<Array2<f32>> {
        let features = self.networks[0].features(&Observations::stack(states.map(|state| &state.observation))?)?;
        Ok(Array2::from_shape_vec((features.len(), LATENT), features.as_floats().unwrap().to_vec()).unwrap())
    }

    fn with_actions(&self, latent: &Array2<f32>, action: impl Fn(usize) -> usize) -> Observations {
        let one_hot = Array2::from_shape_fn((latent.nrows(), self.actions), |(row, own)| f32::from(own == action(row)));
        Observations::from(&concatenate![Axis(1), *latent, one_hot])
    }

    /// The best return within `depth` steps after each action.
    fn search(&mut self, latent: &Array2<f32>, depth: usize) -> Result<Array2<f32>> {
        let mut values = Array2::zeros((latent.nrows(), self.actions));
        for action in (0..self.actions).filter(|_| depth > 0) {
            let inputs = self.with_actions(latent, |_| action);
            let next = self.networks[1].predict(&inputs)?;
            let later = self.search(&next.slice(s![.., ..LATENT]).to_owned(), depth - 1)?;
            let best = later.fold_axis(Axis(1), f32::MIN, |&best, &value| best.max(value));
            values.column_mut(action).assign(&(&next.column(LATENT) + &next.column(LATENT + 1) * best));
        }
        Ok(values)
    }

    fn frozen(&self) -> Result<Self> {
        let [encoder, dynamics, student] = self.networks.each_ref().map(Approximation::frozen);
        Ok(Self { networks: [encoder?, dynamics?, student?], ..*self })
    }
}

impl Acting for LookAhead {
    fn outputs(&mut self, query: Query, random: &mut Random) -> Result<Array2<f32>> {
        let latent = self.encode(query.states().iter())?;
        Ok(self.search(&latent, self.depth)?.mapv(|value| value + self.jitter * random.normal()))
    }

    fn try_clone(&self) -> Result<Box<dyn Acting>> {
        Ok(Box::new(self.frozen()?))
    }

    fn export(&self) -> Result<Actor> {
        Actor::new(&self.networks[2], Decision::Values)?.with_encoder(&self.networks[0])
    }
}

impl Checkpoint for LookAhead {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.child("networks", &mut self.networks[..])
    }
}

/// The same search, which does not say what an export should hold.
struct Unexportable(LookAhead);

impl Acting for Unexportable {
    fn outputs(&mut self, query: Query, random: &mut Random) -> Result<Array2<f32>> {
        self.0.outputs(query, random)
    }

    fn try_clone(&self) -> Result<Box<dyn Acting>> {
        Ok(Box::new(Self(self.0.frozen()?)))
    }
}

impl Checkpoint for Unexportable {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        self.0.checkpoint(archive)
    }
}

struct Planner {
    search: LookAhead,
    random: Random,
}

fn regress(network: &mut Approximation, inputs: &Observations, targets: &Array2<f32>) -> Result<()> {
    let gradient = (network.forward(inputs)? - targets) / targets.nrows() as f32;
    network.backward(&gradient)?;
    network.step()
}

impl Agent for Planner {
    fn act(&mut self, states: &States) -> Result<Actions> {
        let (values, space) =
            (self.search.outputs(Query::act(states), &mut self.random), Space::discrete(self.search.actions));
        Decision::Values.actions(states, &space, Exploration::EpsilonGreedy(0.8), &mut self.random, || values)
    }

    fn observe(&mut self, steps: &Transitions) -> Result<()> {
        let search = &mut self.search;
        let latent = search.encode(steps.iter().map(|step| &step.state))?;
        let next = search.encode(steps.iter().map(|step| &step.next))?;
        let outcomes = Array2::from_shape_fn((steps.len(), 2), |(row, column)| {
            [steps[row].next.reward, steps[row].next.mask][column]
        });
        let inputs = search.with_actions(&latent, |row| steps[row].action.choices()[0]);
        regress(&mut search.networks[1], &inputs, &concatenate![Axis(1), next, outcomes])?;
        let values = search.search(&latent, search.depth)?;
        regress(&mut search.networks[2], &Observations::from(&latent), &values)
    }

    fn actor(&self) -> Result<Actor> {
        let search = self.search.frozen()?;
        Ok(match search.exports {
            true => Actor::custom(search, Decision::Values),
            false => Actor::custom(Unexportable(search), Decision::Values),
        })
    }

    fn updates(&self) -> u64 {
        self.search.networks[1].updates()
    }
}

impl Checkpoint for Planner {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.child("search", &mut self.search)?;
        archive.child("random", &mut self.random)
    }
}

fn planner() -> PresetBuilder<Settings> {
    let stock = classic_control::dqn().set("n_envs=16").set("learning_rate=3e-3").set("reward_scale=1").threads(1);
    stock.with_algorithm("planner", |dqn| Settings { dqn, depth: CODE.len(), jitter: 0.01, exports: true })
}

fn lock() -> EnvironmentFactory {
    EnvironmentFactory::new("Lock", || Ok(Lock(0))).unwrap()
}

#[test]
fn a_searching_actor_is_evaluated_asked_watched_and_exported() {
    let (lock, start) = (lock(), [Lock(0).reset(0).unwrap()]);
    let score = |agent: &_| evaluate(agent, &lock, 8, 0, 2).unwrap().mean();
    let train = |depth| {
        let mut experiment = silent(planner().set(depth), &lock);
        experiment.train(30_000).unwrap();
        experiment.into_preset()
    };
    assert_eq!(score(&train("depth=1").test_agent().unwrap()), f64::from(CONSOLATION));
    let preset = train("depth=3");
    let mut agent = preset.test_agent().unwrap();
    assert_eq!(score(&agent), 1.0);

    let values = agent.action_values(&start).unwrap();
    approx::assert_abs_diff_eq!(values.as_slice().unwrap(), &[CONSOLATION, 1.0][..], epsilon = 0.1);
    assert_eq!(agent.values(&start).unwrap(), [values[[0, 1]]], "asking must not move the random stream");
    assert_eq!(Vec::from_iter(agent.probabilities(&start).unwrap()), [0.0, 1.0]);

    let mut playback = Playback::new(agent, &lock, 0).unwrap().with_input();
    (0..=CODE.len()).for_each(|_| drop(playback.next_picture().unwrap()));
    assert_eq!(playback.episodes()[0].total_reward, 1.0);

    let policy = autodidact::Policy::from_bytes(&preset.policy().unwrap().to_bytes().unwrap()).unwrap();
    assert_eq!(score(&policy.test_agent(Device::Cpu).unwrap()), 1.0);
    let mut exports = super::Exports::default();
    assert!(exports.add("the search's student", &preset, &lock));
    exports.assert_all_agree();
}

#[test]
fn self_play_against_searching_actors_resumes_to_the_same_bits() {
    let (game, folder) = (environments::named("ConnectFour").unwrap(), tempfile::tempdir().unwrap());
    let builder = planner().set("depth=1").set("n_envs=4").set("opponent_pool_size=3").env(&game).steps(1200);
    let start = |name: &str, steps| {
        let experiment = Experiment::builder(builder.clone().build().unwrap(), &game);
        let mut experiment = experiment.run_dir(folder.path().join(name)).quiet().build().unwrap();
        experiment.train(steps).unwrap();
        model_bytes(experiment.preset())
    };
    let (whole, part) = (start("whole", 1200), start("parts", 500));
    let stored = SavedRun::open(folder.path().join("parts")).unwrap().steps(1200);
    let mut resumed = stored.resume_with(builder.clone(), &game).unwrap().quiet().build().unwrap();
    resumed.train(1200).unwrap();
    assert!(model_bytes(resumed.preset()) == whole && part != whole);
}

#[test]
fn what_a_searching_actor_cannot_do_is_refused() {
    let (lock, start) = (lock(), [Lock(0).reset(0).unwrap()]);
    let build = |setting| planner().set(setting).env(&lock).build().unwrap();
    let preset = build("exports=false");
    assert!(preset.test_agent().unwrap().act(&start).is_ok());
    let refusal = preset.policy().unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Unavailable);
    assert!(["Unexportable`", "`Acting::export`"].iter().all(|name| refusal.to_string().contains(name)), "{refusal}");

    let overflowing = build("jitter=3e38").test_agent().unwrap().act(&vec![start[0].clone(); 20]);
    assert_eq!(overflowing.unwrap_err().kind(), ErrorKind::NonFinite);
}
