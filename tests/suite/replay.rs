//! The compact replay buffer, against one that keeps every transition whole.

use std::collections::{HashSet, VecDeque};

use autodidact::checkpoint::Snapshot;
use autodidact::environments::{Action, Observation, Space, State, Transition};
use autodidact::memory::ReplayBuffer;
use autodidact::ndarray::{Array2, array};
use autodidact::random::Random;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const DISCOUNT: f32 = 0.5;
/// Every transition has an action of its own, by which a sample is known.
const ACTIONS: usize = 10_000;

/// Plays one parallel environment, with stacks of frames that are each filled with a new byte.
struct Player {
    stack: VecDeque<u8>,
    frame_bytes: usize,
    state: Option<State>,
}

impl Player {
    fn observation(&self) -> Observation {
        let bytes: Vec<Vec<u8>> = self.stack.iter().map(|&byte| vec![byte; self.frame_bytes]).collect();
        Observation::from_bytes(&[self.stack.len(), self.frame_bytes], bytes.concat()).unwrap()
    }

    fn step(&mut self, id: usize, random: &mut Random) -> Transition {
        let state = self.state.take().unwrap_or_else(|| {
            self.stack.make_contiguous().fill(random.below(256) as u8);
            State::first(self.observation())
        });
        self.stack.pop_front();
        self.stack.push_back(random.below(256) as u8);
        let (observation, reward, ending) = (self.observation(), random.below(8) as f32, random.below(16));
        let mut next = match ending {
            0 => State::terminal(observation, reward),
            1 => State::truncated(observation, reward),
            _ => State::running(observation, reward),
        };
        if ending == 2 {
            // A lost life.
            next.mask = 0.0;
        }
        // At 3, a loop of the user's own abandons the episode.
        self.state = (!next.done && ending != 3).then(|| next.clone());
        Transition::new(state, Action::Discrete(id), next)
    }
}

/// The extra column of the transition with this action.
fn extra(id: usize) -> [f32; 2] {
    [id as f32, -0.5 * id as f32]
}

/// Holds sequences against the plain list, and then gives each transition that started one a new priority.
fn check_sequences(buffer: &mut ReplayBuffer, all: &[Transition], n_envs: usize, length: usize, random: &mut Random) {
    let plain = buffer.sample(8, &mut random.clone()).unwrap();
    let sequences = buffer.sample_sequences(8, length, random).unwrap();
    let start = &sequences.start;
    assert_eq!((&start.actions, &start.rewards, &start.weights), (&plain.actions, &plain.rewards, &plain.weights));
    assert!(start.next_states == plain.next_states && sequences.steps.len() == length);
    for (row, &first) in start.actions.iter().enumerate() {
        let later = (first + n_envs..all.len()).step_by(n_envs).take_while(|&id| !all[id].state.first);
        let ids = Vec::from_iter(std::iter::once(first).chain(later).take(length));
        assert_eq!(sequences.lengths[row], ids.len());
        for (time, step) in sequences.steps.iter().enumerate() {
            let id = ids[time.min(ids.len() - 1)];
            let Transition { state, next, .. } = &all[id];
            let (state, expected) = match time < ids.len() {
                true => (state, [next.reward, DISCOUNT * next.mask, start.weights[row]]),
                false => (next, [0.0; 3]),
            };
            assert_eq!(
                (step.actions[row], [step.rewards[row], step.discounts[row], step.weights[row]]),
                (id, expected)
            );
            assert!(step.states.get(row).unwrap() == state.observation, "state {time} from {first}");
            assert!(step.next_states.get(row).unwrap() == next.observation, "next state {time} from {first}");
            assert_eq!(step.column("extra").unwrap().row(row).to_vec(), extra(id));
        }
    }
    buffer.update_priorities(start, &[(); 8].map(|()| random.uniform(1.0, 2.0) as f32));
}

fn check_samples(
    buffer: &mut ReplayBuffer,
    all: &[Transition],
    n_envs: usize,
    return_steps: usize,
    random: &mut Random,
) -> HashSet<usize> {
    let batch = buffer.sample(16, random).unwrap();
    for (row, &id) in batch.actions.iter().enumerate() {
        assert!(id + buffer.len() >= all.len(), "transition {id} should have been forgotten");
        let (mut reward, mut discount, mut last) = (0.0, 1.0, &all[id]);
        for (offset, transition) in all[id..].iter().step_by(n_envs).take(return_steps).enumerate() {
            if offset > 0 && (transition.state.first || last.next.mask == 0.0) {
                break;
            }
            (reward, discount, last) =
                (reward + discount * transition.next.reward, discount * DISCOUNT * transition.next.mask, transition);
        }
        assert!(batch.states.get(row).unwrap() == all[id].state.observation, "the state of {id}");
        assert!(batch.next_states.get(row).unwrap() == last.next.observation, "the next state of {id}");
        assert_eq!((batch.rewards[row], batch.discounts[row]), (reward, discount));
        assert_eq!(batch.column("extra").unwrap().row(row).to_vec(), extra(id));
    }
    batch.actions.iter().copied().collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn compact_replay_equals_a_naive_buffer(
        capacity in 1_usize..25,
        n_envs in 1_usize..4,
        frame_stack in 1_usize..5,
        return_steps in 1_usize..5,
        length in 1_usize..8,
        prioritized: bool,
        // Frames of the larger size fill a block of storage every four steps.
        frame_bytes in prop_oneof![4 => Just(3_usize), 1 => Just(140_000)],
        seed: u64,
    ) {
        let spaces = (&Space::bytes(&[frame_stack, frame_bytes]), &Space::discrete(ACTIONS));
        let empty = || {
            let mut buffer = ReplayBuffer::new(spaces.0, spaces.1, capacity, frame_stack, DISCOUNT.into()).unwrap().with_return_steps(return_steps);
            buffer.add_column("extra", 2).unwrap();
            buffer.set_importance_exponent(1.0);
            if prioritized { buffer.with_priorities(1.0) } else { buffer }
        };
        let (mut buffer, mut random, mut all) = (empty(), Random::new(seed), Vec::new());
        let mut players: Vec<_> = (0..n_envs).map(|_| Player { stack: vec![0; frame_stack].into(), frame_bytes, state: None }).collect();
        for step in 0..60 {
            for player in &mut players {
                all.push(player.step(all.len(), &mut random));
            }
            buffer.set_column("extra", Array2::from(Vec::from_iter((all.len() - n_envs..all.len()).map(extra)))).unwrap();
            buffer.store(&all[all.len() - n_envs..]).unwrap();
            prop_assert_eq!(buffer.len(), all.len().min(capacity));
            if step == 37 {
                let snapshot = Snapshot::of(&mut buffer).unwrap();
                buffer = empty();
                snapshot.restore(&mut buffer).unwrap();
            }
            check_samples(&mut buffer, &all, n_envs, return_steps, &mut random);
            check_sequences(&mut buffer, &all, n_envs, length, &mut random);
        }
        let seen: HashSet<usize> = (0..30).flat_map(|_| check_samples(&mut buffer, &all, n_envs, return_steps, &mut random)).collect();
        prop_assert_eq!(seen.len(), capacity);
    }
}

/// A buffer of one episode's steps of reward 1, each with its own action, of which the last arrives at `end`.
fn episode(steps: usize, end: fn([f32; 1], f32) -> State, prepare: fn(ReplayBuffer) -> ReplayBuffer) -> ReplayBuffer {
    let mut buffer = prepare(ReplayBuffer::new(&Space::vector(1), &Space::discrete(steps), steps, 1, 0.9).unwrap());
    for step in 0..steps {
        let next = if step + 1 == steps { end([0.0], 1.0) } else { State::running([0.0], 1.0) };
        buffer.store(&[Transition::new(State::running([0.0], 0.0), step.into(), next)]).unwrap();
    }
    buffer
}

#[test]
fn an_n_step_sample_carries_its_own_discount() {
    for (steps, end, expected) in [
        (4, State::running as fn([f32; 1], f32) -> State, [2.71, 0.729]),
        (2, State::truncated, [1.9, 0.81]),
        (2, State::terminal, [1.9, 0.0]),
    ] {
        let batch = episode(steps, end, |buffer| buffer.with_return_steps(3)).sample(100, &mut Random::new(0)).unwrap();
        let row = batch.actions.iter().position(|&action| action == 0).unwrap();
        approx::assert_relative_eq!(&[batch.rewards[row], batch.discounts[row]][..], &expected[..], epsilon = 1e-6);
    }
}

#[test]
fn priorities_set_frequencies_and_weights() {
    let (mut buffer, mut random) = (episode(3, State::running, |buffer| buffer.with_priorities(1.0)), Random::new(0));
    let all = buffer.sample(3, &mut random).unwrap();
    buffer.update_priorities(&all, &[1.0, 2.0, 5.0]);
    buffer.set_importance_exponent(1.0);
    let batch = buffer.sample(8, &mut random).unwrap();
    assert_eq!(batch.actions, [0, 1, 1, 2, 2, 2, 2, 2]);
    assert_eq!(batch.weights, [1.0, 0.5, 0.5, 0.2, 0.2, 0.2, 0.2, 0.2]);

    let batch = episode(4096, State::running, |buffer| buffer.with_priorities(1.0)).sample(4096, &mut random).unwrap();
    assert!(batch.actions.iter().copied().eq(0..4096));
}

#[test]
fn each_frame_is_stored_once_and_old_ones_are_freed() {
    let spaces = (&Space::bytes(&[4, 7056]), &Space::discrete(ACTIONS));
    let mut buffer = ReplayBuffer::new(spaces.0, spaces.1, 2000, 4, 0.99).unwrap();
    let (mut player, mut random) =
        (Player { stack: vec![0; 4].into(), frame_bytes: 7056, state: None }, Random::new(0));
    (0..8000).for_each(|id| buffer.store(&[player.step(id, &mut random)]).unwrap());
    // Three steps in sixteen end an episode here, and each episode has one frame more than it has steps.
    let frames_per_step = buffer.bytes() as f64 / 7056.0 / 2000.0;
    assert!((1.15..1.3).contains(&frames_per_step), "{frames_per_step}");
}

#[test]
fn a_batch_has_the_masks_of_both_its_states() {
    let mut buffer = ReplayBuffer::new(&Space::vector(1), &Space::discrete(3), 4, 1, 0.9).unwrap().with_return_steps(2);
    let flags = |step: usize| [0, 1, 2].map(|action| step == 0 || action != step % 3);
    let state = |step: usize| match step {
        0 => State::first([0.0]),
        _ => State::running([step as f32], 0.0).with_legal_actions(flags(step)),
    };
    for step in 0..7 {
        buffer.store(&[Transition::new(state(step), ((step + 1) % 3).into(), state(step + 1))]).unwrap();
        let batch = buffer.sample(20, &mut Random::new(0)).unwrap();
        for row in 0..20 {
            let [from, to] =
                [&batch.states, &batch.next_states].map(|all| flags(all.as_floats().unwrap()[row] as usize));
            assert_eq!((batch.legal_actions(row), batch.next_legal_actions(row)), (Some(&from[..]), Some(&to[..])));
        }
    }
}

#[test]
fn a_sequence_has_its_masks_and_continuous_actions_and_stops_before_an_idle_step() {
    let state = |step: usize| State::running([step as f32], 0.0).with_legal_actions([step == 0, step != 0]);
    let mut masked = ReplayBuffer::new(&Space::vector(1), &Space::discrete(2), 9, 1, 0.9).unwrap();
    let mut steps = [0, 1, 2].map(|step| Transition::new(state(step), step.min(1).into(), state(step + 1)));
    steps[2].state.idle = true;
    steps.chunks(1).for_each(|step| masked.store(step).unwrap());
    let sequences = masked.sample_sequences(20, 3, &mut Random::new(0)).unwrap();
    let row = sequences.start.actions.iter().position(|&action| action == 0).unwrap();
    let legal = Vec::from_iter(sequences.steps.iter().map(|step| step.legal_actions(row).unwrap()));
    assert_eq!((sequences.lengths[row], legal), (2, vec![&[true, false][..], &[false, true], &[true, true]]));

    let mut pushed = ReplayBuffer::new(&Space::vector(1), &Space::bounded([-1.0], [1.0]), 9, 1, 0.9).unwrap();
    for push in [0.25, 0.5] {
        let still = State::running([0.0], 0.0);
        pushed.store(&[Transition::new(still.clone(), [push].into(), still)]).unwrap();
    }
    let sequences = pushed.sample_sequences(20, 3, &mut Random::new(0)).unwrap();
    let row = sequences.lengths.iter().position(|&length| length == 2).unwrap();
    assert!(sequences.steps.iter().map(|step| step.continuous_actions[[row, 0]]).eq([0.25, 0.5, 0.5]));
}

#[test]
fn a_column_takes_only_its_own_bytes_and_is_zero_where_it_was_not_given() {
    let (mut plain, mut random) = (episode(3, State::running, |buffer| buffer), Random::new(0));
    let mut buffer = episode(3, State::running, |buffer| buffer);
    buffer.add_column("hidden_state", 2).unwrap();
    assert_eq!((plain.bytes(), buffer.bytes()), (4 * 4 + 3 * 24, plain.bytes() + 3 * 2 * 4));
    let step = |action: usize| [Transition::new(State::running([0.0], 0.0), action.into(), State::running([0.0], 0.0))];
    buffer.set_column("hidden_state", array![[1.0, 2.0]]).unwrap();
    buffer.store(&step(0)).and_then(|()| buffer.store(&step(1))).unwrap();
    let batch = buffer.sample(20, &mut random).unwrap();
    for (&action, values) in batch.actions.iter().zip(batch.column("hidden_state").unwrap().outer_iter()) {
        assert_eq!(values.to_vec(), if action == 0 { [1.0, 2.0] } else { [0.0, 0.0] });
    }
    // This checkpoint is from before the column was added.
    Snapshot::of(&mut plain).unwrap().restore(&mut buffer).unwrap();
    assert_eq!(buffer.sample(20, &mut random).unwrap().column("hidden_state").unwrap(), Array2::<f32>::zeros((20, 2)));
}

#[test]
fn a_wrong_column_or_sequence_is_refused_by_name_and_stores_nothing() {
    let (mut buffer, mut random) = (episode(3, State::running, |buffer| buffer), Random::new(0));
    buffer.add_column("policy", 2).unwrap();
    let (step, bytes) = (Transition::new(State::first([0.0]), 0.into(), State::running([0.0], 0.0)), buffer.bytes());
    let goals = autodidact::environments::named("BitFlipping").unwrap();
    let mut relabelling = autodidact::presets::classic_control::dqn().env(&goals).build().unwrap();
    for (result, expected) in [
        (buffer.add_column("policy", 1), "there is already a column `policy`"),
        (buffer.add_column("none", 0), "is 0; it must be from 1"),
        (buffer.set_column("polcy", array![[0.0]]), "did you mean `policy`?"),
        (buffer.set_column("policy", array![[0.0]]), "is 2 wide, and was given the shape (1, 1)"),
        (buffer.set_column("policy", Array2::zeros((3, 2))).and_then(|()| buffer.store(&[step])), "3 rows for 1"),
        (buffer.sample(1, &mut random).unwrap().column("value").map(drop), "no column `value`; choose from policy"),
        (buffer.sample_sequences(4, 0, &mut random).map(drop), "the length of a sequence"),
        (buffer.sample_sequences(0, 4, &mut random).map(drop), "`minibatch_size` is 0"),
        (relabelling.agent_mut().replay().unwrap().sample_sequences(4, 2, &mut random).map(drop), "hindsight_goals=0"),
    ] {
        let error = result.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    assert_eq!(buffer.bytes(), bytes);
}
