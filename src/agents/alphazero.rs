//! Gumbel AlphaZero (Danihelka et al. 2022): a network learns the policy and the value that a small search with it has found, in games
//! against itself.

use derive_more::{Deref, DerefMut};
use ndarray::{Array2, s};
use serde::{Deserialize, Serialize};

use crate::agents::{Agent, Algorithm, Architecture, CommonHyperparameters, HiddenStyle, Setup};
use crate::approximation::{Approximation, Device, Layer, Network, Role};
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Actions, ElementType, Observations, States, Symmetry, Transitions};
use crate::error::ensure;
use crate::logging::{Averages, Scalars};
use crate::memory::PositionBuffer;
use crate::policies::{Actor, Decision, Frames, Search, SearchResult, ensure_simulations};
use crate::random::Random;
use crate::threads::share_out;
use crate::{Error, Result, ensure_within, losses};

/// The games that one thread of a CPU searches together. A fixed number keeps a run the same on any number of threads.
const GAMES_IN_A_SHARE: usize = 64;
/// A board of up to this many cells gets dense layers alone, which take a fraction of the arithmetic of convolutions.
const SMALL_BOARD: usize = 64;

/// The hyperparameters of [`AlphaZero`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Deref, DerefMut)]
#[non_exhaustive]
pub struct AlphaZeroHyperparameters {
    /// The hyperparameters of every algorithm. Each of the `hidden_layers` is a residual block, and with none they follow from the spaces.
    #[serde(flatten)]
    #[deref]
    #[deref_mut]
    pub common: CommonHyperparameters,
    /// The simulations of search for each move in training.
    pub simulations: usize,
    /// The simulations for each move in a test. With 0 the network plays alone.
    pub test_simulations: usize,
    /// The most moves that a search tries at its root.
    pub considered_actions: usize,
    /// How far a search's values move its policy from the network's. It is the paper's `c_scale`, for values from −1 to 1.
    pub value_weight: f64,
    /// A game in training begins with up to this many random moves.
    pub opening_moves: usize,
    /// The λ of the value's target: from 0, for the search's value of the next position, to 1, for the game's outcome.
    pub value_lambda: f64,
    /// The weight of the value's loss beside the policy's.
    pub value_coefficient: f64,
    /// The latest positions that are kept.
    pub replay_buffer_size: usize,
    /// The positions that are stored before the first update.
    pub replay_start_size: usize,
    /// The positions in one update.
    pub minibatch_size: usize,
    /// The positions that are learned from for each new one.
    pub replay_ratio: f64,
}

impl Algorithm for AlphaZeroHyperparameters {
    fn common(&self) -> &CommonHyperparameters {
        self
    }

    fn searches(&self) -> bool {
        true
    }

    fn steps_before_learning(&self) -> u64 {
        self.replay_start_size as u64
    }

    fn agent(self, setup: &Setup) -> Result<Box<dyn Agent>> {
        Ok(Box::new(AlphaZero::new(self, setup)?))
    }
}

impl AlphaZeroHyperparameters {
    fn validate(&self) -> Result<()> {
        ensure_simulations("simulations", self.simulations, 2)?;
        ensure_simulations("test_simulations", self.test_simulations, 0)?;
        ensure_within("considered_actions", self.considered_actions, 2..=10_000)?;
        ensure_within("value_weight", self.value_weight, 1e-6..=1000.0)?;
        ensure_within("opening_moves", self.opening_moves, 0..=10_000)?;
        ensure_within("value_lambda", self.value_lambda, 0.0..=1.0)?;
        ensure_within("value_coefficient", self.value_coefficient, 0.0..=1000.0)?;
        ensure_within("replay_buffer_size", self.replay_buffer_size, 1..=1_000_000_000)?;
        ensure_within("replay_start_size", self.replay_start_size, 0..=self.replay_buffer_size - 1)?;
        ensure_within("minibatch_size", self.minibatch_size, 2..=1_000_000)?;
        ensure_within("replay_ratio", self.replay_ratio, 1e-3..=1000.0)
    }

    fn network(&self, setup: &Setup) -> Result<Network> {
        let space = &setup.observation_space;
        let parts = Architecture::new(self, setup, Role::Both).with_style(HiddenStyle::Residual);
        let mut trunk = parts.encoder();
        if let (&[_, height, width], true) = (space.shape(), trunk.is_empty()) {
            let convolution = || parts.output(Layer::convolution(32, 3, 1).padding(1), 1.0);
            let block = || Layer::residual([Layer::norm(), Layer::relu(), convolution(), Layer::relu(), convolution()]);
            trunk.extend((space.element() == ElementType::U8).then(|| Layer::embedding(256, 4)));
            if height * width > SMALL_BOARD {
                trunk.extend([convolution(), block(), block(), Layer::relu()]);
            }
        }
        let fitted: &[usize] = if space.size() < 32 { &[64, 64] } else { &[128, 128] };
        trunk.extend(parts.dense(if self.hidden_layers.is_empty() { fitted } else { parts.hidden_widths() }));
        let policy = [parts.output(Layer::dense(setup.discrete_actions()?), 0.01)];
        Ok(Network::new(space, trunk).head(policy).head([parts.output(Layer::dense(1), 0.1), Layer::tanh()]))
    }
}

/// Gumbel AlphaZero, for zero-sum games of two that can be [cloned](crate::environments::MultiAgentEnvironment::try_clone).
///
/// Each row of a batch is one game, and has the state of whichever player is to move. A step is one move.
#[derive(derive_more::Debug)]
#[debug("AlphaZero {{ steps: {steps}, .. }}")]
pub struct AlphaZero {
    settings: AlphaZeroHyperparameters,
    setup: Setup,
    network: Approximation,
    frames: Frames,
    /// A copy of the network and of its preprocessing for each share of the games.
    searchers: Vec<(Frames, Approximation)>,
    /// The largest outcome so far, in size, which the network's values are shares of.
    return_scale: f32,
    /// They are read from the first position, since a model's file does not have the game.
    symmetries: Option<Vec<Symmetry>>,
    /// The searches of the last `act`.
    results: Vec<SearchResult>,
    /// The random moves that each game has yet to begin with.
    openings: Vec<usize>,
    replay: PositionBuffer,
    random: Random,
    steps: u64,
    /// The updates that are due and have not been made, which is under 1 between steps.
    updates_due: f64,
    averages: Averages,
}

impl AlphaZero {
    /// An untrained agent.
    pub fn new(settings: AlphaZeroHyperparameters, setup: &Setup) -> Result<Self> {
        settings.validate()?;
        let network = settings.approximation(setup, "network", settings.network(setup)?).build()?;
        ensure!(network.memory_size() == 0, "a search values positions out of order, so `layers` cannot be recurrent");
        let frames = Frames::clone(&setup.frames);
        Ok(Self {
            replay: PositionBuffer::new(&frames.input, setup.discrete_actions()?, settings.replay_buffer_size),
            network,
            frames,
            searchers: Vec::new(),
            return_scale: 0.0,
            symmetries: None,
            results: Vec::new(),
            openings: Vec::new(),
            random: setup.random("search"),
            steps: 0,
            updates_due: 0.0,
            averages: Averages::default(),
            setup: setup.clone(),
            settings,
        })
    }

    fn search(&self, simulations: usize) -> Search {
        Search {
            simulations,
            considered_actions: self.settings.considered_actions,
            value_weight: self.settings.value_weight as f32,
            discount_factor: self.settings.discount_factor as f32,
            return_scale: self.return_scale,
        }
    }

    fn search_all(&mut self, states: &States) -> Result<Vec<SearchResult>> {
        let roots = states.iter().map(|state| state.position()).collect::<Result<Vec<_>>>()?;
        let is_on_cpu = self.network.device() == Device::Cpu;
        let shares = roots.chunks(if is_on_cpu { GAMES_IN_A_SHARE } else { roots.len() });
        while self.searchers.len() < shares.len() {
            self.searchers.push((self.frames.clone(), self.network.frozen()?));
        }
        let (search, parameters) = (self.search(self.settings.simulations), self.network.parameters()?);
        let mut found =
            Vec::from_iter(shares.map(|share| (share, Random::new(self.random.next_seed()), Ok(Vec::new()))));
        share_out(self.setup.threads, found.iter_mut().zip(&mut self.searchers), |(share, (frames, network))| {
            let (roots, noise, results) = share;
            *results = network
                .set_parameters(&parameters)
                .and_then(|()| search.run_with((frames, network), roots, Some(noise)));
        });
        let results = found.into_iter().map(|(.., results)| results).collect::<Result<Vec<_>, Error>>()?;
        Ok(results.into_iter().flatten().collect())
    }

    fn update(&mut self) -> Result<()> {
        let symmetries = self.symmetries.as_deref().unwrap_or_default();
        let (states, mut targets) = self.replay.sample(self.settings.minibatch_size, symmetries, &mut self.random);
        if self.return_scale > 0.0 {
            targets.slice_mut(s![.., -1]).mapv_inplace(|value| value / self.return_scale);
        }
        let outputs = self.network.forward(&self.frames.observations(states.iter())?)?;
        let loss = losses::policy_and_value(&outputs, &targets, self.settings.value_coefficient as f32);
        let value_loss = loss.errors.iter().map(|error| error * error).sum::<f32>() / states.len() as f32;
        self.averages.add("train/loss", loss.value);
        self.averages.add("train/value_loss", value_loss);
        self.network.backward(&loss.gradient)?;
        self.network.step()
    }
}

impl Agent for AlphaZero {
    fn act(&mut self, states: &States) -> Result<Actions> {
        let actions = self.setup.discrete_actions()?;
        if self.symmetries.is_none() {
            let position = states[0].position()?;
            let symmetries = position.symmetries();
            symmetries.iter().try_for_each(|symmetry| symmetry.check(&position.state.observation, actions))?;
            self.symmetries = Some(symmetries);
        }
        self.results = self.search_all(states)?;
        self.openings.resize(states.len(), 0);
        let mut chosen = Vec::with_capacity(states.len());
        for (row, (state, opening)) in states.iter().zip(&mut self.openings).enumerate() {
            if state.first {
                self.replay.forget_game(row);
                *opening = self.random.below(self.settings.opening_moves + 1);
            }
            chosen.push(match std::mem::replace(opening, opening.saturating_sub(1)) {
                0 => self.results[row].action.into(),
                _ => state.position()?.random_move(actions, &mut self.random)?.into(),
            });
        }
        Ok(chosen)
    }

    fn observe(&mut self, transitions: &Transitions) -> Result<()> {
        let (discount_factor, lambda) = (self.settings.discount_factor as f32, self.settings.value_lambda as f32);
        for (row, (step, result)) in
            transitions.iter().zip(&self.results).enumerate().filter(|(_, (step, _))| !step.state.idle)
        {
            // The next state may be either player's, and has only that one's rewards, so the move is made again on a clone.
            let (position, action) = (step.state.position()?, step.action.discrete()?);
            let (reward, next) = position.after(action)?;
            self.replay.store(row, &position.state, result, (action, reward));
            if next.is_none() {
                self.return_scale = self.return_scale.max(self.replay.end_game(row, discount_factor, lambda));
            }
        }
        self.steps += self.setup.steps_in(transitions);
        if self.replay.len() > self.settings.replay_start_size {
            self.updates_due +=
                transitions.len() as f64 * self.settings.replay_ratio / self.settings.minibatch_size as f64;
        }
        self.network.set_learning_rate(self.settings.learning_rate_for(self.steps, transitions.len(), &self.setup));
        while self.updates_due >= 1.0 {
            self.updates_due -= 1.0;
            self.update()?;
        }
        Ok(())
    }

    fn actor(&self) -> Result<Actor> {
        let mut actor = Actor::new(&self.network, Decision::Distribution)?.with_value_output();
        actor.search = Some(self.search(self.settings.test_simulations));
        Ok(actor)
    }

    fn updates(&self) -> u64 {
        self.network.updates()
    }

    fn diagnostics(&mut self, scalars: &mut Scalars) -> Result<()> {
        self.averages.report(scalars);
        self.network.report("train/", scalars)
    }

    fn values(&mut self, states: &States) -> Result<Array2<f32>> {
        Ok(self.network.predict(&Observations::of(states)?)?.slice_move(s![.., -1..]) * self.return_scale)
    }
}

impl Checkpoint for AlphaZero {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.note_update_rows(self.settings.minibatch_size);
        archive.child("network", &mut self.network)?;
        archive.learned("return_scale", &[1], std::slice::from_mut(&mut self.return_scale))?;
        archive.child("replay", &mut self.replay)?;
        archive.child("random", &mut self.random)?;
        archive.child("averages", &mut self.averages)?;
        archive.array("updates_due", std::slice::from_mut(&mut self.updates_due))?;
        archive.value("openings", &mut self.openings)?;
        archive.value("steps", &mut self.steps)
    }
}
