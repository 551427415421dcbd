//! The candidates of `auto` take turns on one set of environments, so every step of theirs is a step of the run.

use serde::{Deserialize, Serialize};

use super::standings::{LAST_TURNS, Record, Standings};
use super::tally::Tally;
use super::{AutoSettings, Context};
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Actions, EnvironmentFactory, State, States, Transition, Transitions};
use crate::logging::Scalars;
use crate::policies::{ActionScale, Facts, TestAgent};
use crate::presets::{self, Preset, PresetFile, catalog};
use crate::random::derive_seed;
use crate::{Device, Error, ErrorKind, Result};

/// The turns in a budget. Random play has a quarter of one, and the trial of greedy play has half of one.
const TURNS: f64 = 25.0;
/// The last turn is recorded this many turns before the end, since a budget of time does not say which step is the last.
const LAST_MOMENT: f64 = 0.02;
/// With no budget, a turn is this many steps, or a tenth of the run so far if that is more.
const SHORTEST_OPEN_TURN: u64 = 8000;
/// A turn that has had fewer episodes than this goes on, to at most three times its length.
const FEWEST_EPISODES: u64 = 4;
/// What a step is taken to cost beside the environment's time, in seconds, before any candidate has been timed.
const SECONDS_TO_LEARN_A_STEP: f64 = 1e-4;

/// What every candidate is made for.
#[derive(Debug)]
pub(in crate::presets) struct Entry {
    pub environment: EnvironmentFactory,
    pub facts: Facts,
    /// The seed, `n_envs` and the facts, each as `key=value`.
    pub shared: Vec<String>,
    pub seed: u64,
    pub device: Device,
    pub threads: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Phase {
    #[default]
    Random,
    Learning,
    /// The winner's greedy play is being compared with its sampled play in training.
    Greedy,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Candidate {
    /// An agent's name, and then its settings.
    pub text: String,
    /// Its preset's path and all its settings, once it has been made. A resumed run makes it from these.
    made: Option<(String, String)>,
    pub record: Record,
    is_novelty_fading: bool,
}

/// All of a race that a checkpoint holds, but for the candidates' agents.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Course {
    pub phase: Phase,
    pub steps: u64,
    /// The step at which the run is expected to end.
    end: u64,
    /// Whether `end` is only the most that the run may take.
    is_open: bool,
    /// The budget of time, or 0.
    minutes: f64,
    pub random: Tally,
    pub candidates: Vec<Candidate>,
    pub present: usize,
    turn: Tally,
    /// The step and the seconds of training at which the turn began.
    turn_start: (u64, f64),
    seconds: f64,
    /// The return and the length of each parallel environment's episode, unless another candidate began it.
    episodes: Vec<Option<(f64, u64)>>,
    /// Whether the next states are the first of a new player.
    is_handed_over: bool,
    /// The episodes of the winner's greedy play, once that has been tried.
    pub greedy: Option<Tally>,
}

#[derive(derive_more::Debug)]
#[debug("Race {{ steps: {}, .. }}", course.steps)]
pub(crate) struct Race {
    entry: Entry,
    settings: AutoSettings,
    pub(super) course: Course,
    /// The preset of each candidate that has been made. The first always has been.
    pub(super) presets: Vec<Option<Preset>>,
    /// It plays in the phases in which nothing learns.
    tester: Option<TestAgent>,
    /// What the user has yet to be told.
    pub notes: Vec<String>,
}

impl Race {
    pub(in crate::presets) fn new(entry: Entry, settings: AutoSettings, steps: u64) -> Result<Self> {
        let course =
            Course { end: steps, is_open: settings.stops_by_itself, minutes: settings.minutes, ..Course::default() };
        let mut race = Self { entry, settings, course, presets: Vec::new(), tester: None, notes: Vec::new() };
        race.choose_candidates()?;
        Ok(race)
    }

    /// Until random play is over, the candidates are a guess that gives the run a model.
    fn choose_candidates(&mut self) -> Result<()> {
        let Entry { environment, facts, .. } = &self.entry;
        // A run that stops by itself seldom comes near its limit.
        let steps = if self.course.is_open { self.course.end / 8 } else { self.course.end };
        let texts = match &self.settings.candidates[..] {
            [] => Context { environment, facts, steps, n_envs: self.settings.n_envs }.candidates(&self.course.random),
            given => given.to_vec(),
        };
        // A candidate that does not fit must be refused now, and not in the middle of the run.
        texts.iter().skip(1).try_for_each(|text| self.build(text).map(drop))?;
        self.presets = texts.iter().map(|_| None).collect();
        self.course.candidates = texts.into_iter().map(|text| Candidate { text, ..Candidate::default() }).collect();
        self.prepare(0)
    }

    fn build(&self, text: &str) -> Result<Preset> {
        let (Entry { environment, shared, device, threads, .. }, mut words) = (&self.entry, text.split_whitespace());
        let build = || {
            let agent = words.next().filter(|agent| !agent.eq_ignore_ascii_case(super::NAME));
            let builder = presets::named(
                agent.ok_or_else(|| Error::invalid("it must begin with a stock agent's name"))?,
                environment,
            )?;
            let builder = builder.device(*device).threads(*threads).steps(self.steps_left().max(1));
            words
                .chain(shared.iter().map(String::as_str))
                .fold(builder, |builder, setting| builder.set(setting))
                .build()
        };
        build().map_err(|error| error.context(format!("the candidate `{text}`")))
    }

    fn steps_left(&self) -> u64 {
        self.course.end.saturating_sub(self.course.steps)
    }

    /// Makes a candidate if it is new, and lets its schedules end with the run, as if it were to play all the rest.
    fn prepare(&mut self, index: usize) -> Result<()> {
        let left = self.steps_left().max(1);
        let preset = match self.presets[index].take() {
            Some(preset) => preset,
            None => self.build(&self.course.candidates[index].text)?,
        };
        let preset = self.presets[index].insert(preset);
        let steps = preset.body.get_mut().steps() + left;
        if steps != preset.schedule_steps() {
            preset.set_budget(steps);
            preset.set_schedule_steps(steps)?;
        }
        self.note_settings(index);
        Ok(())
    }

    fn note_settings(&mut self, index: usize) {
        let made = self.presets[index].as_ref().map(|preset| (preset.description.preset.clone(), preset.config()));
        self.course.candidates[index].made = made;
    }

    /// Makes a candidate anew, untrained, from its stored settings.
    fn remake(&self, (path, config): &(String, String)) -> Result<Preset> {
        let Entry { environment, device, threads, .. } = &self.entry;
        let builder = (catalog::entry(path)?.builder)().stored(&PresetFile::parse(path, config)?);
        builder.env(environment).device(*device).threads(*threads).build()
    }

    pub(super) fn standings(&self) -> Standings<'_> {
        Standings {
            random: &self.course.random,
            records: self.course.candidates.iter().map(|own| &own.record).collect(),
        }
    }

    /// The candidate that stands for the run: the one that is playing, unless that is clearly behind the best.
    pub(super) fn winner(&self) -> usize {
        let (standings, present) = (self.standings(), self.course.present);
        let is_behind = |&leader: &usize| {
            let own = standings.records[present];
            own.failure.is_some() || own.turns.is_empty() || standings.records[leader].level().beats(&own.level())
        };
        standings.leader().filter(is_behind).unwrap_or(present)
    }

    pub fn model(&self) -> &Preset {
        self.preset(self.winner())
    }

    pub(super) fn preset(&self, index: usize) -> &Preset {
        self.presets[index].as_ref().expect("a candidate is made before it plays")
    }

    pub(super) fn updates(&self) -> u64 {
        self.presets.iter().flatten().map(|preset| preset.body.borrow().updates()).sum()
    }

    pub(super) fn diagnostics(&mut self, scalars: &mut Scalars) -> Result<()> {
        scalars.set("auto/candidate", self.course.present as f64);
        self.preset(self.course.present).body.borrow_mut().diagnostics(scalars)
    }

    /// Gives the run another last step. A run that has stopped by itself then goes on to that one.
    pub fn set_end(&mut self, end: u64) -> Result<()> {
        super::ensure_enough_steps(end)?;
        (self.course.end, self.course.is_open, self.course.minutes) = (end, false, 0.0);
        if self.course.phase == Phase::Greedy {
            self.hand_over(Phase::Learning, self.course.present);
        }
        self.prepare(self.course.present)
    }

    pub fn finds_its_own_end(&self) -> bool {
        self.settings.stops_by_itself || self.settings.minutes > 0.0
    }

    pub fn end(&self) -> u64 {
        self.course.end
    }

    /// Takes the seconds of training so far, and says whether the run has come to an end of its own.
    pub fn has_ended(&mut self, seconds: f64) -> bool {
        self.course.seconds = seconds;
        if self.course.minutes > 0.0 { seconds >= 60.0 * self.course.minutes } else { self.steps_left() == 0 }
    }

    /// The length of the present turn so far, and what is left of the run, both in turns.
    fn in_turns(&self) -> [f64; 2] {
        let Course { steps, end, turn_start: (first_step, first_second), seconds, .. } = self.course;
        let budget = 60.0 * self.course.minutes;
        if budget > 0.0 {
            return [seconds - first_second, budget - seconds].map(|seconds| seconds * TURNS / budget);
        }
        let turn =
            if self.course.is_open { (first_step / 10).max(SHORTEST_OPEN_TURN) as f64 } else { end as f64 / TURNS };
        let left = self.steps_left() as f64 / turn;
        [(steps - first_step) as f64 / turn, left.min(TURNS)]
    }

    fn make_tester(&self) -> Result<TestAgent> {
        let body = self.preset(self.course.present).body.borrow();
        if self.course.phase == Phase::Random {
            return Ok(TestAgent::new(&body.frames, None, ActionScale::new(&body.scale.environment_space)));
        }
        let mut agent = body.test_agent()?;
        agent.set_sampling(false).map(|()| agent)
    }

    pub(super) fn act(&mut self, states: &States) -> Result<Actions> {
        self.course.episodes.resize(states.len(), None);
        for (episode, _) in self.course.episodes.iter_mut().zip(states).filter(|(_, state)| state.first) {
            *episode = Some((0.0, 0));
        }
        let restarted = std::mem::take(&mut self.course.is_handed_over)
            .then(|| Vec::from_iter(states.iter().map(|state| State { first: true, ..state.clone() })));
        let seen = restarted.as_deref().unwrap_or(states);
        if self.course.phase != Phase::Learning {
            let tester = match self.tester.take() {
                Some(tester) => tester,
                None => self.make_tester()?,
            };
            let tester = self.tester.insert(tester);
            tester.reseed(derive_seed(self.entry.seed, "auto", self.course.steps));
            return tester.act(seen);
        }
        let acted = self.preset(self.course.present).body.borrow_mut().act_on_checked(seen);
        acted.or_else(|error| self.drop_present(error).and_then(|()| self.act(states)))
    }

    pub(super) fn observe(&mut self, transitions: &Transitions) -> Result<()> {
        self.course.steps += Transition::count(transitions);
        let is_learning = self.course.phase == Phase::Learning;
        if transitions.iter().all(|step| step.state.idle) {
            self.course.episodes.fill(None);
            return if is_learning {
                self.preset(self.course.present).body.borrow_mut().abandon_step()
            } else {
                Ok(())
            };
        }
        self.count(transitions);
        let (present, phase) = (self.course.present, self.course.phase);
        let next = if self.is_turn_over() { Some(self.end_turn()?) } else { None };
        if is_learning {
            // The next player takes over these episodes, so for this one they end here, as at a time limit.
            let cut =
                |step: &Transition| Transition { next: State { done: true, ..step.next.clone() }, ..step.clone() };
            let is_last = next.is_some_and(|next| next != (phase, present));
            let last = is_last.then(|| Vec::from_iter(transitions.iter().map(cut)));
            let learned =
                self.preset(present).body.borrow_mut().observe_checked(last.as_deref().unwrap_or(transitions));
            if let Err(error) = learned {
                return self.drop_present(error);
            }
        }
        next.map_or(Ok(()), |(phase, index)| self.begin_turn(phase, index))
    }

    fn count(&mut self, transitions: &Transitions) {
        for (episode, step) in self.course.episodes.iter_mut().zip(transitions).filter(|(_, step)| !step.state.idle) {
            let Some((total_reward, length)) = episode else { continue };
            (*total_reward, *length) = (*total_reward + f64::from(step.next.reward), *length + 1);
            if step.next.done {
                self.course.turn.add(*total_reward, *length);
            }
        }
    }

    /// Whether the winner samples its actions in training, and would be tested without.
    fn has_greedy_trial(&self) -> bool {
        let settings = &self.preset(self.course.present).description.settings;
        let has_choices = self.entry.environment.action_space().flags() > 0 && self.entry.facts.limits.is_empty();
        has_choices && settings.get("test_sampling").and_then(toml::Value::as_bool) == Some(false)
    }

    fn is_turn_over(&self) -> bool {
        let ([played, left], episodes) = (self.in_turns(), self.course.turn.episodes);
        match self.course.phase {
            // The first episodes to end are the short ones, so random play waits for as many as there are parallel environments.
            Phase::Random => played >= 0.25 && episodes >= self.course.episodes.len().max(2) as u64 || played >= 1.25,
            Phase::Learning if left <= 0.5 => {
                self.has_greedy_trial() || left <= LAST_MOMENT && episodes > 0 && played > 0.5
            }
            Phase::Learning => played >= 1.0 && episodes >= FEWEST_EPISODES || played >= 3.0,
            Phase::Greedy => left <= LAST_MOMENT && self.course.greedy.is_none(),
        }
    }

    /// Records the turn, and gives the phase and the candidate of the next.
    fn end_turn(&mut self) -> Result<(Phase, usize)> {
        let ([played, left], present, turn) =
            (self.in_turns(), self.course.present, std::mem::take(&mut self.course.turn));
        self.estimate_end();
        self.course.turn_start = (self.course.steps, self.course.seconds);
        match self.course.phase {
            Phase::Random => {
                self.course.random = turn;
                return self.choose_candidates().map(|()| (Phase::Learning, 0));
            }
            Phase::Greedy => return self.settle_sampling(turn).map(|()| (Phase::Greedy, present)),
            Phase::Learning => {}
        }
        // Where episodes never end, there is nothing to compare candidates by.
        if turn.episodes > 0 && played > 0.5 {
            self.course.candidates[present].record.turns.push(turn);
        }
        if left <= 0.5 {
            return Ok((if self.has_greedy_trial() { Phase::Greedy } else { Phase::Learning }, present));
        }
        self.fade_novelty(present)?;
        if self.course.is_open && self.standings().is_settled(present) {
            // The last turns are then the same share of the run as they are of a budget.
            let end = (self.course.steps as f64 * TURNS / (TURNS - LAST_TURNS)) as u64;
            (self.course.end, self.course.is_open) = (end.min(self.course.end), false);
        }
        Ok((Phase::Learning, self.standings().next(present, left).unwrap_or(present)))
    }

    /// Under a budget of time, the last step follows from the speed of the turn that has just ended.
    fn estimate_end(&mut self) {
        let Course { steps, seconds, turn_start: (first_step, first_second), phase, .. } = self.course;
        if self.course.minutes > 0.0 {
            let learning = if phase == Phase::Random { SECONDS_TO_LEARN_A_STEP } else { 0.0 };
            let each = (seconds - first_second) / (steps - first_step) as f64 + learning;
            let left = ((60.0 * self.course.minutes - seconds) / each).clamp(0.0, super::MOST_TIMED_STEPS as f64);
            self.course.end = steps + left as u64;
        }
    }

    fn begin_turn(&mut self, phase: Phase, index: usize) -> Result<()> {
        if (phase, index) != (self.course.phase, self.course.present) {
            self.hand_over(phase, index);
        }
        if phase == Phase::Learning { self.prepare(index) } else { Ok(()) }
    }

    fn hand_over(&mut self, phase: Phase, index: usize) {
        let course = &mut self.course;
        (course.phase, course.present, course.is_handed_over, course.greedy) = (phase, index, true, None);
        (course.turn, course.turn_start, self.tester) = (Tally::default(), (course.steps, course.seconds), None);
        course.episodes.fill(None);
        if phase == Phase::Learning {
            let Candidate { text, record, .. } = &course.candidates[index];
            let verb = if record.turns.is_empty() { "tries" } else { "goes on with" };
            self.notes.push(format!("at step {}, auto {verb} `{text}`", course.steps));
        }
    }

    /// A candidate whose numbers are no longer finite is dropped. Any other error ends the run, and so does that of the last candidate.
    fn drop_present(&mut self, error: Error) -> Result<()> {
        if error.kind() != ErrorKind::NonFinite {
            return Err(error);
        }
        let present = self.course.present;
        self.course.candidates[present].record.failure = Some(error.to_string());
        let next = self
            .standings()
            .next(present, self.in_turns()[1])
            .ok_or_else(|| error.clone().context("every candidate has diverged"))?;
        self.notes.push(format!("auto drops `{}`: {error}", self.course.candidates[present].text));
        (self.presets[present], self.course.candidates[present].made) = (None, None);
        self.hand_over(Phase::Learning, next);
        self.prepare(next)
    }

    /// Once a candidate's bonus has led it to the best return, the bonus only distracts it.
    fn fade_novelty(&mut self, index: usize) -> Result<()> {
        let (standings, turn) = (self.standings(), (self.steps_left() as f64 / self.in_turns()[1]) as u64);
        let leads = standings.leader() == Some(index) && standings.beats_random(index);
        let (candidate, Some(preset)) = (&mut self.course.candidates[index], &mut self.presets[index]) else {
            return Ok(());
        };
        let weight = preset.description.settings.get("novelty").and_then(toml::Value::as_float).unwrap_or(0.0);
        if leads && weight > 0.0 && !std::mem::replace(&mut candidate.is_novelty_fading, true) {
            let now = preset.body.get_mut().steps();
            let points = [(0, 1.0), (1, 0.25), (3, 0.06), (8, 0.0)]
                .map(|(turns, share)| format!("{}: {}", now + turns * turn.max(1), share * weight));
            preset.set_novelty(format!("piecewise({})", points.join(", ")).parse()?)?;
            self.note_settings(index);
        }
        Ok(())
    }

    /// The winner is tested by sampling if its greedy play was clearly worse than its last turn of training.
    fn settle_sampling(&mut self, greedy: Tally) -> Result<()> {
        let present = self.course.present;
        self.course.greedy = Some(greedy);
        if self.course.candidates[present].record.level().beats(&greedy) {
            let Some(preset) = &mut self.presets[present] else { return Ok(()) };
            preset.set_test_sampling()?;
            self.note_settings(present);
        }
        Ok(())
    }
}

impl Checkpoint for Race {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        if archive.is_model() {
            return archive.child("winner", &mut *self.model().body.borrow_mut());
        }
        archive.value("course", &mut self.course)?;
        if archive.is_loading() {
            self.presets.clear();
            let remake = |candidate: &Candidate| candidate.made.as_ref().map(|made| self.remake(made)).transpose();
            self.presets = self.course.candidates.iter().map(remake).collect::<Result<_>>()?;
        }
        for (index, preset) in self.presets.iter_mut().enumerate() {
            preset
                .iter_mut()
                .try_for_each(|preset| archive.child(format!("candidate{index}"), preset.body.get_mut()))?;
        }
        if archive.is_loading() || self.tester.is_none() {
            self.tester = (self.course.phase != Phase::Learning).then(|| self.make_tester()).transpose()?;
        }
        let greedy = self.tester.as_mut().filter(|_| self.course.phase == Phase::Greedy);
        greedy.map_or(Ok(()), |tester| archive.within("greedy", |archive| tester.checkpoint_episodes(archive)))
    }
}
