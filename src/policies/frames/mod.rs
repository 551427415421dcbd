mod mask_use;
mod part;
mod seat;

pub(super) use mask_use::MaskUse;
pub(super) use part::{LUMA, NORMALIZED_LIMIT, PartPreprocessor};
use seat::SeatCode;
pub(crate) use seat::Seats;

use super::Preprocessing;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{ElementType, Observation, Room, Space, State};
use crate::error::{ensure, ensure_within};
use crate::onnx::Tensor;
use crate::{Ranks, Result};

/// Why a state is being processed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Visit {
    /// To act on it in training: it joins its copy's history and the running statistics.
    Training,
    /// To act on it in a test: it joins the history alone.
    Testing,
    /// To look at it as a transition's successor. Nothing changes.
    Peek,
}

/// The observation half of [`Preprocessing`], with a history for each copy of the environment.
#[derive(Clone, Debug)]
pub(crate) struct Frames {
    settings: Preprocessing,
    input: Space,
    output: Space,
    /// One for the whole observation, or one for each part where they are not all vectors of floats.
    stages: Vec<PartPreprocessor>,
    /// For each such part, room for it before and after its stage. Within an observation, floats may not be aligned.
    parts: Vec<[Room; 2]>,
    seat_code: Option<SeatCode>,
    histories: Vec<History>,
    changes_nothing: bool,
    pub masks: MaskUse,
}

#[derive(Clone, Debug)]
struct History {
    /// States seen in this episode. At 0 the rest means nothing.
    visits: u64,
    /// Each stage's last picture, if differences are taken.
    pictures: Vec<Room>,
    /// The last output, if frames are stacked.
    stack: Option<Room>,
}

impl Frames {
    pub fn new(settings: &Preprocessing, input: &Space) -> Result<Self> {
        ensure_within("frame_stack", settings.frame_stack, 1..=256)?;
        ensure_within("resize", settings.resize, 0..=2048)?;
        input.validate_for_observations()?;
        let is_split = input.has_bytes_among_parts() || !input.parts().is_empty() && input.has_images();
        let stages =
            if is_split { stages_of_parts(settings, input)? } else { vec![PartPreprocessor::new(settings, input)?] };
        let stacked = |frame: &Space| {
            let mut shape = frame.shape().to_vec();
            shape[0] *= settings.frame_stack;
            Space::of(frame.element(), &shape)
        };
        let is_plain = input.parts().is_empty() || settings.time_feature && !is_split;
        let coded = if is_plain { stages[0].output.clone() } else { Space::vector(1) };
        let seat_code = settings.observed_seats.map(|seats| SeatCode::new(seats, &coded)).transpose()?;
        let output = if is_plain {
            stacked(&seat_code.map_or(coded.clone(), |code| code.after(&coded)))
        } else {
            let parts = input.parts().iter().enumerate().map(|(index, part)| {
                (part.name().to_owned(), if is_split { stages[index].output.clone() } else { part.space().one_hot() })
            });
            let parts = parts.chain(seat_code.map(SeatCode::part));
            Space::stacked(parts.map(|(name, frame)| (name, stacked(&frame))), settings.frame_stack)
        };
        output.validate_for_observations()?;
        let rooms = stages.iter().filter(|_| is_split).map(|stage| [&stage.input, &stage.output].map(Room::of));
        Ok(Self {
            changes_nothing: settings.frame_stack == 1
                && seat_code.is_none()
                && stages.iter().all(PartPreprocessor::changes_nothing),
            settings: settings.clone(),
            input: input.clone(),
            output,
            parts: rooms.collect(),
            stages,
            seat_code,
            histories: Vec::new(),
            masks: MaskUse::default(),
        })
    }

    /// What the environment gives.
    pub fn input(&self) -> &Space {
        &self.input
    }

    /// What the agent sees.
    pub fn output(&self) -> &Space {
        &self.output
    }

    pub fn settings(&self) -> &Preprocessing {
        &self.settings
    }

    pub(super) fn stages(&self) -> &[PartPreprocessor] {
        &self.stages
    }

    /// Whether each part has a stage of its own.
    pub(super) fn is_split(&self) -> bool {
        !self.parts.is_empty()
    }

    pub fn average_statistics(&mut self, ranks: Ranks) {
        self.stages.iter_mut().flat_map(|stage| &mut stage.moments).for_each(|moments| moments.average(ranks));
    }

    /// Sets the mean and the deviation of each value that is normalised.
    #[cfg(all(feature = "cli", unix))]
    pub fn set_statistics(&mut self, mut statistics: impl Iterator<Item = (f64, f64)>) {
        self.stages.iter_mut().flat_map(|stage| &mut stage.moments).for_each(|moments| moments.set(&mut statistics));
    }

    /// The same statistics, with no episode under way.
    pub fn without_history(&self) -> Self {
        Self { histories: Vec::new(), ..self.clone() }
    }

    /// Whether it tells the agent its seat, and has none of its own.
    pub fn needs_seat(&self) -> bool {
        self.settings.observed_seats.is_some_and(|seats| seats.player.is_none())
    }

    /// Takes states that do not say whose they are for this player's.
    pub fn set_seat(&mut self, player: usize) {
        self.settings.observed_seats.iter_mut().for_each(|seats| seats.player = Some(player));
    }

    fn own_seat(&self) -> usize {
        self.settings.observed_seats.and_then(|seats| seats.player).unwrap_or(0)
    }

    /// Adds its own seat to what the stages have made of a graph's inputs.
    pub(super) fn seat_to_onnx<'a>(&self, mut inputs: Vec<Tensor<'a>>) -> Vec<Tensor<'a>> {
        let Some(code) = self.seat_code else { return inputs };
        let frames = self.settings.frame_stack;
        let seat = code.to_onnx(self.own_seat(), frames, &inputs[0]);
        if self.is_split() {
            inputs.push(seat);
            return inputs;
        }
        let each_frame = inputs[0].reshape(&[frames, self.stages[0].output.size()]);
        vec![each_frame.beside(&[seat.reshape(&[frames, code.size()])]).reshape(self.output.shape())]
    }

    /// Refuses a state that it could not process.
    #[inline]
    pub fn check(&self, state: &State) -> Result<()> {
        self.input.check_observation(&state.observation)?;
        self.player_of(state).map(drop)
    }

    #[inline]
    fn player_of(&self, state: &State) -> Result<usize> {
        self.settings.observed_seats.map_or(Ok(0), |seats| seats.player_of(state))
    }

    /// The state as the agent of copy `copy` sees it.
    pub fn process(&mut self, copy: usize, state: &State, visit: Visit) -> Result<State> {
        self.input.check_observation(&state.observation)?;
        let player = self.player_of(state)?;
        if visit == Visit::Training {
            self.masks.note(state);
        }
        if self.changes_nothing {
            return Ok(state.clone());
        }
        self.make_room(copy + 1);
        let mut seen = Observation::zeros(self.output.element(), self.output.shape());
        self.draw((copy, player), state.observation.raw(), state.first, visit, &mut seen);
        if let Some(stack) = self.histories[copy].stack.as_mut().filter(|_| visit != Visit::Peek) {
            // They share their values, so this copies nothing.
            **stack = seen.clone();
        }
        Ok(state.with_observation(seen))
    }

    /// The same for the only copy of a test, with no allocation, from the bytes of an observation that fits.
    pub(super) fn see(&mut self, input: &[u8], first: bool, seen: &mut Room) {
        self.draw((0, self.own_seat()), input, first, Visit::Testing, seen);
        self.histories[0].stack.iter_mut().for_each(|stack| stack.raw_mut().copy_from_slice(seen.raw()));
    }

    fn draw(
        &mut self,
        (copy, player): (usize, usize),
        input: &[u8],
        first: bool,
        visit: Visit,
        seen: &mut Observation,
    ) {
        let (stack, history) = (seen.raw_mut(), &mut self.histories[copy]);
        let (older, frame) = stack.split_at_mut(stack.len() - stack.len() / self.settings.frame_stack);
        let (visits, mut pictures) = (if first { 0 } else { history.visits }, history.pictures.iter_mut());
        let observed = match self.seat_code {
            Some(code) => code.write(player, frame),
            None => &mut *frame,
        };
        if self.parts.is_empty() {
            self.stages[0].see(input, observed, pictures.next(), visits, visit);
        }
        for (index, (stage, [before, after])) in self.stages.iter_mut().zip(&mut self.parts).enumerate() {
            self.input.read_part(index, input, before.raw_mut());
            stage.see(before.raw(), after.raw_mut(), pictures.next(), visits, visit);
            observed[self.output.parts()[index].place()].copy_from_slice(after.raw());
        }
        match &history.stack {
            Some(previous) if visits > 0 => older.copy_from_slice(&previous.raw()[frame.len()..]),
            Some(_) => older.chunks_exact_mut(frame.len()).for_each(|slot| slot.copy_from_slice(frame)),
            None => {}
        }
        if visit != Visit::Peek {
            history.visits = visits + 1;
        }
    }

    pub(super) fn make_room(&mut self, copies: usize) {
        while self.histories.len() < copies {
            let pictures =
                self.stages.iter().filter(|stage| stage.takes_differences).map(|stage| Room::of(&stage.picture));
            let stack = (self.settings.frame_stack > 1).then(|| Room::of(&self.output));
            self.histories.push(History { visits: 0, pictures: pictures.collect(), stack });
        }
    }
}

/// Images get what is for images, vectors of floats are normalised, and the first of those tells the time.
fn stages_of_parts(settings: &Preprocessing, input: &Space) -> Result<Vec<PartPreprocessor>> {
    let spaces = Vec::from_iter(input.parts().iter().map(|part| part.space().one_hot()));
    let is_vector = |space: &Space| space.element() == ElementType::F32 && space.shape().len() == 1;
    let clock = spaces.iter().position(is_vector);
    ensure!(
        clock.is_some() || !settings.time_feature,
        "`time_feature` needs a part that is a vector of floats, and {input} has none"
    );
    let stage = |(index, space): (usize, &Space)| {
        let mut own = settings.clone();
        (own.grey, own.resize) = if space.is_image() { (own.grey, own.resize) } else { (false, 0) };
        own.normalize_observations &= space.element() == ElementType::F32 && !space.is_image();
        own.time_feature &= clock == Some(index);
        PartPreprocessor::new(&own, space)
    };
    spaces.iter().enumerate().map(stage).collect()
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
        self.make_room(visits.len());
        let of_stage = |name: &str, index: usize| if index == 0 { name.to_owned() } else { format!("{name}{index}") };
        for (copy, (history, visits)) in self.histories.iter_mut().zip(visits).enumerate() {
            history.visits = visits;
            let pictures =
                history.pictures.iter_mut().enumerate().map(|(index, picture)| (of_stage("picture", index), picture));
            for (name, room) in pictures.chain(history.stack.as_mut().map(|stack| ("stack".to_owned(), stack))) {
                archive.array(&format!("{copy}.{name}"), room.raw_mut())?;
            }
        }
        archive.child("masks", &mut self.masks)?;
        let mut stages = self.stages.iter_mut().enumerate();
        stages.try_for_each(|(index, stage)| archive.child(of_stage("moments", index), &mut stage.moments))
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

    /// What a copy sees of episodes of single values.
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
        assert_eq!(shrinking.stages[0].grey.as_ref().unwrap().raw(), [76, 150, 29, 255]);
    }

    #[test]
    fn values_far_from_zero_come_to_a_variance_of_one() {
        let mut normalizing = frames(&Space::vector(1), |settings| settings.normalize_observations = true);
        for value in [1e6, 1e6 + 2.0].repeat(50) {
            normalizing.process(0, &State::first([value]), Visit::Training).unwrap();
        }
        approx::assert_relative_eq!(normalizing.stages[0].moments.as_ref().unwrap().deviation(0), 1.0, epsilon = 1e-5);
        approx::assert_relative_eq!(
            &seen(&mut normalizing, &[&[1e6, 1e6 + 2.0]]).concat()[..],
            &[-1.0, 1.0][..],
            epsilon = 1e-4
        );
    }

    #[test]
    fn an_image_is_scaled_by_its_bounds_and_shrunk_but_never_enlarged() {
        let edit = |settings: &mut Preprocessing| (settings.scale_images, settings.max_image_size) = (true, 2);
        let mut pixels = frames(&Space::floats(&[1, 2, 4], -100.0, 100.0), edit);
        let image =
            Observation::from_floats(&[1, 2, 4], vec![100.0, 100.0, -100.0, 0.0, 100.0, 100.0, 0.0, -100.0]).unwrap();
        let seen = pixels.process(0, &State::first(image), Visit::Testing).unwrap().observation;
        assert_eq!(seen, Observation::from_floats(&[1, 1, 2], vec![1.0, 0.25]).unwrap());
        assert_eq!(frames(&Space::bytes(&[3, 1, 2]), edit).output().shape(), [3, 1, 2]);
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
        let part = |name| both.output().observation_part(&seen, name).unwrap();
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
