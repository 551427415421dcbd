mod checks;
mod deployed;
mod mask_use;
mod pipeline;
mod seat;
mod standardizer;

pub(super) use mask_use::MaskUse;
pub(super) use pipeline::{FrameOperation, LUMA, Pipeline};
use seat::SeatCode;
pub(crate) use seat::Seats;
pub(crate) use standardizer::Standardizer;

use super::Preprocessing;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{ElementType, Observation, ObservationBuffer, SEAT_PART, Space, State};
use crate::error::{ensure, ensure_within};
use crate::{Ranks, Result};

/// Why a state is being processed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Visit {
    /// To act on it in training: it joins its environment's history and the running statistics.
    Training,
    /// To act on it in a test: it joins the history alone.
    Testing,
    /// To look at it as a transition's successor. Nothing changes.
    Peek,
}

/// The observation half of [`Preprocessing`], with a history for each parallel environment.
#[derive(Clone, Debug)]
pub(crate) struct Frames {
    pub settings: Preprocessing,
    /// What the environment gives.
    pub input: Space,
    /// The same, as a dictionary.
    pub(super) parts: Space,
    /// What is left of it without its privileged parts, if it has any.
    deployed: Option<Space>,
    /// What the agent sees.
    pub output: Space,
    /// One pipeline for the whole observation, or one for each part if some part is an image, has bytes, is a set or is privileged.
    pub(super) pipelines: Vec<Pipeline>,
    /// Each such part's input and output. They are copied out because floats beside bytes may not be aligned.
    part_buffers: Vec<[ObservationBuffer; 2]>,
    seat_code: Option<SeatCode>,
    pub standardizer: Option<Standardizer>,
    histories: Vec<History>,
    /// Whether nothing is done before standardising.
    pub(super) only_copies: bool,
    /// Whether it makes images, and makes them alike on every kind of visit, so that a peek's result can serve the next visit.
    reuses_peeks: bool,
    pub masks: MaskUse,
}

#[derive(Clone, Debug)]
struct History {
    /// The states seen in this episode. While it is 0 the other fields are stale.
    visits: u64,
    /// Each pipeline's last frame, if differences are taken.
    previous_frames: Vec<ObservationBuffer>,
    /// The last stack, before it is standardised, if frames are stacked.
    stack: Option<ObservationBuffer>,
    /// The last peek, unless the episode has moved on since.
    peek: Option<Peek>,
}

impl History {
    fn count_visit(&mut self, is_first: bool) {
        self.visits = if is_first { 1 } else { self.visits + 1 };
    }
}

/// A transition's next state is usually the state of the next action. The two can then share one processed observation.
#[derive(Clone, Debug)]
struct Peek {
    /// The player, and whether the state was an episode's first.
    context: (usize, bool),
    input: Observation,
    output: Observation,
}

impl Frames {
    pub fn new(settings: &Preprocessing, input: &Space) -> Result<Self> {
        ensure_within("frame_stack", settings.frame_stack, 1..=256)?;
        ensure_within("resize", settings.resize, 0..=2048)?;
        input.validate_for_observations()?;
        let (parts, facts) = (input.as_dictionary(), &settings.facts);
        let has_facts = input.has_sets() || !facts.padded_sets.is_empty() || !facts.privileged.is_empty();
        let is_split = has_facts || input.has_bytes_among_parts() || !input.parts().is_empty() && input.has_images();
        let pipelines =
            if is_split { pipelines_of_parts(settings, &parts)? } else { vec![Pipeline::new(settings, input)?] };
        let stacked = |frame: &Space| frame.of_frames(settings.frame_stack);
        let is_plain = !is_split && (input.parts().is_empty() || settings.time_feature);
        let coded = if is_plain { pipelines[0].output.clone() } else { Space::vector(1) };
        let seat_code = settings.observed_seats.map(|seats| SeatCode::new(seats, &coded)).transpose()?;
        let output = if is_plain {
            stacked(&seat_code.map_or(coded.clone(), |code| code.after(&coded)))
        } else {
            let parts = parts.parts().iter().enumerate().map(|(index, part)| {
                let frame = if is_split { pipelines[index].output.clone() } else { part.space().one_hot() };
                (part.name(), frame)
            });
            let parts = parts.chain(seat_code.map(|code| (SEAT_PART, Space::vector(code.digits))));
            Space::stacked(parts.map(|(name, frame)| (name.to_owned(), stacked(&frame))), settings.frame_stack)
        };
        output.validate_for_observations()?;
        let buffers = pipelines
            .iter()
            .filter(|_| is_split)
            .map(|pipeline| [&pipeline.input, &pipeline.output].map(ObservationBuffer::of));
        let only_copies = pipelines.iter().all(|pipeline| matches!(pipeline.operations[..], [FrameOperation::Copy]));
        let mut operations = pipelines.iter().flat_map(|pipeline| &pipeline.operations);
        let learns = operations.any(|step| matches!(step, FrameOperation::Difference | FrameOperation::Normalize(_)));
        Ok(Self {
            reuses_peeks: input.has_images() && !learns,
            // An observation that is one set keeps its bytes, but becomes a dictionary, whose shape is flat.
            only_copies: only_copies
                && settings.frame_stack == 1
                && seat_code.is_none()
                && output.shape() == input.shape(),
            standardizer: Standardizer::new(&pipelines, &output, settings.frame_stack)
                .filter(|_| settings.standardizes()),
            settings: settings.clone(),
            input: input.clone(),
            deployed: deployed::space(&parts, facts),
            parts,
            output,
            part_buffers: buffers.collect(),
            pipelines,
            seat_code,
            histories: Vec::new(),
            masks: MaskUse::default(),
        })
    }

    /// Whether each part has a pipeline of its own.
    pub(super) fn is_split(&self) -> bool {
        !self.part_buffers.is_empty()
    }

    pub fn average_statistics(&mut self, ranks: Ranks) {
        self.pipelines.iter_mut().filter_map(Pipeline::normalizer).for_each(|normalizer| normalizer.average(ranks));
        self.standardizer.iter_mut().for_each(|standardizer| standardizer.average(ranks));
    }

    /// Sets the mean and the deviation of each value that is normalised.
    #[cfg(feature = "cli")]
    pub fn set_statistics(&mut self, mut statistics: impl Iterator<Item = (f64, f64)>) {
        self.pipelines.iter_mut().filter_map(Pipeline::normalizer).for_each(|own| own.set(&mut statistics));
    }

    /// A copy with the statistics and no episode under way.
    pub fn without_history(&self) -> Self {
        Self { histories: Vec::new(), ..self.clone() }
    }

    /// Goes on with the episodes of an earlier copy.
    pub(super) fn take_histories(&mut self, earlier: &mut Self) {
        self.histories = std::mem::take(&mut earlier.histories);
    }

    /// Sets the player that a state belongs to when it does not say.
    pub fn set_seat(&mut self, player: usize) {
        self.settings.observed_seats.iter_mut().for_each(|seats| seats.player = Some(player));
    }

    fn own_seat(&self) -> usize {
        self.settings.observed_seats.and_then(|seats| seats.player).unwrap_or(0)
    }

    /// The values that end each frame to say whose it is, if players share the agent.
    pub(super) fn seat_values(&self) -> Option<Vec<f32>> {
        self.seat_code.map(|code| code.values(self.own_seat()).collect())
    }

    /// The state's action mask without the absent members of sets, if the action picks from any.
    #[inline]
    fn picks_mask(&self, state: &State) -> Result<Option<Vec<bool>>> {
        let facts = &self.settings.facts;
        if facts.picks.is_empty() || state.idle {
            return Ok(None);
        }
        let mut legal = state.legal_actions.clone().unwrap_or_default();
        legal.resize(facts.choice_sizes.iter().sum(), true);
        facts.mask_absent(&self.parts, state.observation.raw(), &mut legal, state.done).map(|()| Some(legal))
    }

    #[inline]
    fn player_of(&self, state: &State) -> Result<usize> {
        self.settings.observed_seats.map_or(Ok(0), |seats| seats.player_of(state))
    }

    /// The state of one parallel environment as the agent sees it.
    pub fn process(&mut self, environment: usize, state: &State, visit: Visit) -> Result<State> {
        let mut seen = self.process_raw(environment, state, visit)?;
        self.standardize(&mut seen.observation);
        Ok(seen)
    }

    /// All of [`process`](Self::process) but [`standardize`](Self::standardize), which gives the state as replay keeps it.
    pub fn process_raw(&mut self, environment: usize, state: &State, visit: Visit) -> Result<State> {
        if self.is_deployed((&state.observation).into()) {
            return self.process_raw(environment, &state.with_observation(self.completed(&state.observation)), visit);
        }
        self.input.check_observation(&state.observation)?;
        let (player, legal) = (self.player_of(state)?, self.picks_mask(state)?);
        let mut raw = match self.only_copies {
            true => state.clone(),
            false => state.with_observation(self.stack(environment, player, state, visit)),
        };
        if legal.is_some() {
            raw.legal_actions = legal;
        }
        if visit == Visit::Training {
            self.masks.note(state);
            self.standardizer.iter_mut().for_each(|standardizer| standardizer.update(raw.observation.raw()));
        }
        Ok(raw)
    }

    fn stack(&mut self, environment: usize, player: usize, state: &State, visit: Visit) -> Observation {
        self.reserve_histories(environment + 1);
        let (context, input) = ((player, state.first), &state.observation);
        let output = match self.histories[environment].peek.take() {
            Some(peek) if peek.context == context && peek.input.raw() == input.raw() => peek.output,
            _ => {
                let mut output = Observation::zeros(self.output.element(), self.output.shape());
                self.write(environment, player, input.raw(), state.first, visit, output.raw_mut());
                output
            }
        };
        // Clones of an observation share their values, so these copy nothing.
        let history = &mut self.histories[environment];
        if visit != Visit::Peek {
            history.count_visit(state.first);
            history.stack.iter_mut().for_each(|stack| **stack = output.clone());
        } else if self.reuses_peeks {
            history.peek = Some(Peek { context, input: input.clone(), output: output.clone() });
        }
        output
    }

    #[inline]
    pub fn standardize(&self, observation: &mut Observation) {
        self.standardizer.iter().for_each(|standardizer| standardizer.apply(observation.raw_mut()));
    }

    /// Processes the bytes of a checked observation for a `Policy`'s one episode. It allocates nothing.
    pub(super) fn process_into(&mut self, input: &[u8], first: bool, output: &mut ObservationBuffer) {
        self.write(0, self.own_seat(), input, first, Visit::Testing, output.raw_mut());
        self.histories[0].count_visit(first);
        if let Some(stack) = &mut self.histories[0].stack {
            stack.raw_mut().copy_from_slice(output.raw());
        }
        self.standardize(output);
    }

    fn write(&mut self, index: usize, player: usize, input: &[u8], first: bool, visit: Visit, stack: &mut [u8]) {
        let history = &mut self.histories[index];
        let (older, frame) = stack.split_at_mut(stack.len() - stack.len() / self.settings.frame_stack);
        let (visits, mut previous_frames) =
            (if first { 0 } else { history.visits }, history.previous_frames.iter_mut());
        let observed = match self.seat_code {
            Some(code) => code.write(player, frame),
            None => &mut *frame,
        };
        if self.part_buffers.is_empty() {
            self.pipelines[0].run(input, observed, previous_frames.next(), visits, visit);
        }
        for (index, (pipeline, [before, after])) in self.pipelines.iter_mut().zip(&mut self.part_buffers).enumerate() {
            self.parts.read_part(index, input, before.raw_mut());
            pipeline.run(before.raw(), after.raw_mut(), previous_frames.next(), visits, visit);
            observed[self.output.parts()[index].place()].copy_from_slice(after.raw());
        }
        match &history.stack {
            Some(previous) if visits > 0 => older.copy_from_slice(&previous.raw()[frame.len()..]),
            Some(_) => older.chunks_exact_mut(frame.len()).for_each(|slot| slot.copy_from_slice(frame)),
            None => {}
        }
    }

    pub(super) fn reserve_histories(&mut self, environments: usize) {
        while self.histories.len() < environments {
            let differenced = self.pipelines.iter().filter(|_| self.settings.frame_difference);
            let previous_frames = differenced.map(|pipeline| ObservationBuffer::of(&pipeline.resized)).collect();
            let stack = (self.settings.frame_stack > 1).then(|| ObservationBuffer::of(&self.output));
            self.histories.push(History { visits: 0, previous_frames, stack, peek: None });
        }
    }
}

/// Only images are greyed and resized, only floats are normalised, and the first vector gets the time feature.
fn pipelines_of_parts(settings: &Preprocessing, input: &Space) -> Result<Vec<Pipeline>> {
    let spaces = Vec::from_iter(input.parts().iter().map(|part| part.space().one_hot()));
    let (facts, name) = (&settings.facts, |index: usize| input.parts()[index].name());
    let is_set = |index: usize| spaces[index].has_sets() || facts.padded_size(name(index)).is_some();
    let is_vector = |space: &Space| space.element() == ElementType::F32 && space.shape().len() == 1;
    let timed_part = (0..spaces.len())
        .find(|&index| is_vector(&spaces[index]) && !is_set(index) && !facts.is_privileged(name(index)));
    let lacks_vector = settings.time_feature && timed_part.is_none();
    ensure!(!lacks_vector, "`time_feature` needs a part that is a vector of floats, and {input} has none");
    let pipeline = |(index, space): (usize, &Space)| {
        if is_set(index) {
            return Pipeline::of_set(settings, space, facts.padded_size(name(index)));
        }
        let mut own = settings.clone();
        (own.grey, own.resize) = if space.is_image() { (own.grey, own.resize) } else { (false, 0) };
        own.normalize_observations &= space.element() == ElementType::F32 && (own.unit_free || !space.is_image());
        own.time_feature &= timed_part == Some(index);
        Pipeline::new(&own, space)
    };
    spaces.iter().enumerate().map(pipeline).collect()
}

/// The name under which a file keeps something of one pipeline's.
fn of_pipeline(name: &str, index: usize) -> String {
    if index == 0 { name.to_owned() } else { format!("{name}{index}") }
}

impl Checkpoint for Frames {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        if let Some(footprint) = archive.footprint() {
            let has_history = self.settings.frame_stack > 1 || self.settings.frame_difference;
            footprint.episode += if has_history { self.output.bytes_each() as u64 } else { 0 };
        }
        let mut visits: Vec<u64> = self.histories.iter().map(|history| history.visits).collect();
        archive.vec("visits", &mut visits)?;
        self.histories.truncate(visits.len());
        self.reserve_histories(visits.len());
        for (environment, (history, visits)) in self.histories.iter_mut().zip(visits).enumerate() {
            (history.visits, history.peek) = (visits, None);
            for (index, frame) in history.previous_frames.iter_mut().enumerate() {
                archive.array(&format!("{environment}.{}", of_pipeline("picture", index)), frame.raw_mut())?;
            }
            if let Some(stack) = &mut history.stack {
                archive.array(&format!("{environment}.stack"), stack.raw_mut())?;
            }
        }
        archive.child("masks", &mut self.masks)?;
        for (index, pipeline) in self.pipelines.iter_mut().enumerate() {
            if let Some(normalizer) = pipeline.normalizer() {
                archive.child(of_pipeline("moments", index), normalizer)?;
            }
        }
        self.standardizer.checkpoint(archive)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frames(input: &Space, edit: impl FnOnce(&mut Preprocessing)) -> Frames {
        let mut settings = Preprocessing::default();
        edit(&mut settings);
        Frames::new(&settings, input).unwrap()
    }

    /// What the agent sees of episodes of single values.
    fn seen(frames: &mut Frames, episodes: &[&[f32]]) -> Vec<Vec<f32>> {
        let state = |(step, &value)| if step == 0 { State::first([value]) } else { State::running([value], 0.0) };
        let states = episodes.iter().flat_map(|values| values.iter().enumerate().map(state));
        let see = |state: State| {
            let peeked = frames.process(0, &state, Visit::Peek).unwrap();
            assert_eq!(peeked, frames.process(0, &state, Visit::Testing).unwrap());
            peeked.observation.to_vec()
        };
        states.map(see).collect()
    }

    #[test]
    fn no_stack_spans_two_episodes() {
        let mut stacking = frames(&Space::vector(1), |settings| settings.frame_stack = 3);
        let expected = [[1.0, 1.0, 1.0], [1.0, 1.0, 2.0], [1.0, 2.0, 3.0], [7.0, 7.0, 7.0], [7.0, 7.0, 8.0]];
        assert_eq!(seen(&mut stacking, &[&[1.0, 2.0, 3.0], &[7.0, 8.0]]), expected);
    }

    #[test]
    fn differences_and_time_start_again_with_each_episode() {
        let mut both =
            frames(&Space::vector(1), |settings| (settings.frame_difference, settings.time_feature) = (true, true));
        let expected = [[0.0, 0.0], [3.0, 0.001], [-2.0, 0.002], [0.0, 0.0]];
        assert_eq!(seen(&mut both, &[&[1.0, 4.0, 2.0], &[9.0]]), expected);
    }

    #[test]
    fn an_rgb_image_is_greyed_and_resized() {
        let mut shrinking = frames(&Space::bytes(&[3, 2, 2]), |settings| (settings.grey, settings.resize) = (true, 1));
        let red_green_blue_white = vec![255, 0, 0, 255, 0, 255, 0, 255, 0, 0, 255, 255];
        let image = Observation::from_bytes(&[3, 2, 2], red_green_blue_white).unwrap();
        let state = shrinking.process(0, &State::first(image), Visit::Testing).unwrap();
        assert_eq!(state.observation, Observation::from_bytes(&[1, 1, 1], vec![128]).unwrap());
        let first = &shrinking.pipelines[0].operations[0];
        let FrameOperation::Grey(grey) = first else { panic!("it is not greyed first") };
        assert_eq!(grey.raw(), [76, 150, 29, 255]);
    }

    #[test]
    fn a_peek_at_an_image_serves_the_next_visit_only_if_that_is_to_the_same_state() {
        let mut stacking = frames(&Space::bytes(&[1, 1, 1]), |settings| settings.frame_stack = 2);
        let mut see = |level: u8, first, visit| {
            let state = State { first, ..State::first(Observation::from_bytes(&[1, 1, 1], vec![level]).unwrap()) };
            stacking.process(0, &state, visit).unwrap().observation
        };
        see(1, true, Visit::Training);
        let [peeked, visited] = [Visit::Peek, Visit::Training].map(|visit| see(2, false, visit));
        assert_eq!((visited.raw(), visited.raw().as_ptr()), (&[1, 2][..], peeked.raw().as_ptr()));
        assert_eq!(see(2, false, Visit::Training).raw(), [2, 2]);
        see(3, false, Visit::Peek);
        assert_eq!(see(4, false, Visit::Training).raw(), [2, 4]);
        see(5, false, Visit::Peek);
        assert_eq!(see(5, true, Visit::Training).raw(), [5, 5]);
    }

    #[test]
    fn values_far_from_zero_come_to_a_variance_of_one() {
        for unit_free in [false, true] {
            let edit = |settings: &mut Preprocessing| {
                (settings.normalize_observations, settings.unit_free) = (true, unit_free)
            };
            let mut normalizing = frames(&Space::vector(1), edit);
            for value in [1e6, 1e6 + 2.0].repeat(5000) {
                normalizing.process(0, &State::first([value]), Visit::Training).unwrap();
            }
            let seen = seen(&mut normalizing, &[&[1e6, 1e6 + 2.0]]).concat();
            approx::assert_relative_eq!(&seen[..], &[-1.0, 1.0][..], epsilon = 1e-4);
        }
    }

    #[test]
    fn an_image_is_scaled_by_its_bounds_and_shrunk_but_never_enlarged() {
        let edit = |settings: &mut Preprocessing| (settings.scale_images, settings.max_image_size) = (true, 2);
        let mut pixels = frames(&Space::floats(&[1, 2, 4], -100.0, 100.0), edit);
        let image =
            Observation::from_floats(&[1, 2, 4], vec![100.0, 100.0, -100.0, 0.0, 100.0, 100.0, 0.0, -100.0]).unwrap();
        let seen = pixels.process(0, &State::first(image), Visit::Testing).unwrap().observation;
        assert_eq!(seen, Observation::from_floats(&[1, 1, 2], vec![1.0, 0.25]).unwrap());
        assert_eq!(frames(&Space::bytes(&[3, 1, 2]), edit).output.shape(), [3, 1, 2]);
    }

    #[test]
    fn each_part_has_its_own_preprocessing_and_its_own_stack() {
        let space = Space::dictionary([("image", Space::bytes(&[1, 1, 3])), ("speed", Space::vector(1))]);
        let mut both =
            frames(&space, |settings| (settings.resize, settings.time_feature, settings.frame_stack) = (1, true, 2));
        let observation = |level, speed| {
            let image = Observation::from_bytes(&[1, 1, 3], vec![level, 0, 0]).unwrap();
            space.observation([("image", image), ("speed", [speed].into())]).unwrap()
        };
        both.process(0, &State::first(observation(30, 1.0)), Visit::Testing).unwrap();
        let seen = both.process(0, &State::running(observation(60, 2.0), 0.0), Visit::Testing).unwrap().observation;
        let part = |name| both.output.observation_part(&seen, name).unwrap();
        assert_eq!(part("image"), Observation::from_bytes(&[2, 1, 1], vec![10, 20]).unwrap());
        assert_eq!(part("speed"), [1.0, 0.0, 2.0, 0.001].into());
    }

    #[test]
    fn only_training_moves_the_statistics() {
        let mut normalizing = frames(&Space::vector(1), |settings| settings.normalize_observations = true);
        for value in [998.0, 1002.0].repeat(5000) {
            normalizing.process(0, &State::first([value]), Visit::Training).unwrap();
        }
        let seen = seen(&mut normalizing, &[&[1004.0, 0.0, 1004.0]]).concat();
        assert!((seen[0] - 2.0).abs() < 0.01 && seen[1] == -10.0 && seen[2] == seen[0], "{seen:?}");
    }
}
