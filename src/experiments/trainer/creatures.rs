//! Gives each creature a row of the agent's batch for as long as it lives, and joins its states into transitions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::{Action, Actions, Episode, Info, Observation, Space, State, StateList, Transition};
use crate::error::{ensure, ensure_kind, warn};
use crate::host::by_interface;
use crate::policies::{Choice, Frames};
use crate::{Error, Preset, Result};

/// The frames after which a batch that is mostly empty gets a warning.
const FRAMES_BEFORE_WARNING: u64 = 2000;

/// One step of every row.
pub(in crate::experiments) struct Frame {
    pub transitions: Vec<Transition>,
    /// The actions as the agent gives them. There are none if it has chosen them itself.
    pub unscaled: Actions,
    /// The episodes that have ended, each with its last `info`.
    pub finished: Vec<(Episode, Info)>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Creature {
    id: u64,
    /// It is `None` if the trainer has not seen the episode's start.
    episode: Option<Episode>,
}

pub(super) struct Creatures {
    rows: Vec<Option<Creature>>,
    row_of_id: BTreeMap<u64, usize>,
    /// What each row is to act on, or has acted on.
    pub states: Vec<State>,
    /// Each row's last action. There are none while no creature is alive.
    pub choices: Vec<Choice>,
    /// Whether the caller's world may not be the one that the checkpoint saw, which holds until the first frame with a creature.
    is_resumed: bool,
    /// Whether states have action masks, once one has been seen.
    has_masks: Option<bool>,
    vacant: State,
    /// They serve only to check states.
    frames: Frames,
    action_space: Space,
    /// The frames that have had a creature, and the sum of their creatures.
    occupancy: (u64, u64),
    /// For each row, the place of its creature's state in the last frame; and for each of those states that goes on, its row.
    place_of_row: Vec<Option<usize>>,
    acting_rows: Vec<usize>,
}

fn first_state() -> &'static str {
    by_interface("", "a `State::first`", "a `TimeStep` that has no reward")
}

fn final_state() -> &'static str {
    by_interface("", "a `State::terminal` or a `State::truncated`", "a `TimeStep` that is terminated or truncated")
}

impl Creatures {
    pub fn new(preset: &Preset, is_resumed: bool) -> Self {
        let (body, count) = (preset.body.borrow(), preset.n_envs());
        let blank = Observation::zeros(body.frames.input.element(), body.frames.input.shape());
        let vacant = State { idle: true, is_vacant: true, ..State::first(blank) };
        Self {
            rows: vec![None; count],
            row_of_id: BTreeMap::new(),
            states: vec![vacant.clone(); count],
            choices: Vec::new(),
            is_resumed,
            has_masks: (is_resumed && body.frames.masks.some_had_one).then_some(true),
            vacant,
            frames: body.frames.without_history(),
            action_space: body.scale.environment_space.clone(),
            occupancy: (0, 0),
            place_of_row: Vec::new(),
            acting_rows: Vec::new(),
        }
    }

    pub fn are_any_alive(&self) -> bool {
        !self.row_of_id.is_empty()
    }

    /// The row of a creature whose episode this state goes on with. One that has just been born has none.
    fn row_of(&self, id: u64, state: &State) -> Result<Option<usize>> {
        self.frames.check_state(state, &self.action_space)?;
        ensure!(!state.idle, "a creature cannot be idle");
        ensure!(!(state.first && state.done), "{} starts an episode, and cannot also end it", first_state());
        let row = match self.row_of_id.get(&id) {
            Some(&row) if !state.first => Some(row),
            _ if self.is_resumed => None,
            None if state.first => None,
            None => return Err(Error::invalid(format!("it is not alive; a creature is born with {}", first_state()))),
            Some(_) => {
                let remedy = format!("give it {}, a frame before {}", final_state(), first_state());
                return Err(Error::invalid(format!("it is in the middle of an episode; {remedy}")));
            }
        };
        row.map_or(Ok(()), |_| self.frames.check_outcome(state, false)).map(|()| row)
    }

    /// Sets `place_of_row`, and gives the places of the newborn, or refuses the frame.
    fn check(&mut self, given: &[(u64, State)]) -> Result<Vec<usize>> {
        let mut newborn = Vec::new();
        self.place_of_row.clear();
        self.place_of_row.resize(self.rows.len(), None);
        for (place, (id, state)) in given.iter().enumerate() {
            let is_repeated = match self.row_of(*id, state).map_err(|error| error.context(format!("creature {id}")))? {
                Some(row) => self.place_of_row[row].replace(place).is_some(),
                None => {
                    newborn.push(place);
                    false
                }
            };
            ensure!(!is_repeated, "creature {id} is in this frame twice");
        }
        newborn.sort_by_key(|&place| given[place].0);
        for (index, &place) in newborn.iter().enumerate() {
            let id = given[place].0;
            let goes_on = self.row_of_id.get(&id).is_some_and(|&row| self.place_of_row[row].is_some());
            ensure!(
                !goes_on && (index == 0 || given[newborn[index - 1]].0 != id),
                "creature {id} is in this frame twice"
            );
        }
        let mut rows = self.rows.iter().zip(&self.place_of_row).filter(|_| !self.is_resumed);
        if let Some(Creature { id, .. }) = rows.find_map(|(creature, place)| creature.filter(|_| place.is_none())) {
            return Err(Error::invalid(format!(
                "creature {id} is alive, and not in this frame; to end it, give it {}",
                final_state()
            )));
        }
        let (alive, most) = (given.iter().filter(|(_, state)| !state.done).count(), self.rows.len());
        ensure!(
            alive <= most,
            "{alive} creatures are alive, and `n_envs` is {most}; set that to the most that there will be"
        );
        // A mask that is forgotten in one branch of a program would allow every action there.
        let mut masks =
            given.iter().filter(|(_, state)| !state.done).map(|(id, state)| (id, state.legal_actions.is_some()));
        let has_masks = self.has_masks.or(masks.clone().next().map(|(_, has_one)| has_one));
        if let Some((id, has_one)) = masks.find(|&(_, has_one)| Some(has_one) != has_masks) {
            let difference = if has_one {
                "an action mask, and other states had none"
            } else {
                "no action mask, and other states had one"
            };
            return Err(Error::invalid(format!(
                "creature {id} has {difference}; give one always, with every flag true if all is legal"
            )));
        }
        self.has_masks = has_masks;
        newborn.retain(|&place| !given[place].1.done);
        newborn.sort();
        Ok(newborn)
    }

    /// Takes a frame's states, and gives the step that has led to them if any creature had acted. A frame that is refused changes nothing.
    pub fn advance(&mut self, given: &[(u64, State)]) -> Result<Option<Frame>> {
        if given.is_empty() && self.is_resumed {
            // A game may run some frames before its world is loaded.
            return Ok(None);
        }
        let newborn = self.check(given)?;
        let (choices, mut finished) = (std::mem::take(&mut self.choices), Vec::new());
        let (mut transitions, mut unscaled) = (Vec::with_capacity(choices.len()), Vec::new());
        for (row, choice) in choices.into_iter().enumerate() {
            unscaled.extend(choice.unscaled);
            let next = self.place_of_row[row].map(|place| &given[place].1);
            let step = self.finish_step(row, choice.action, next, &mut finished);
            transitions.push(Transition { behavior_log_probability: choice.log_probability, ..step });
        }
        let mut row = 0;
        for place in newborn {
            row += self.rows[row..].iter().take_while(|creature| creature.is_some()).count();
            let (id, state) = &given[place];
            self.rows[row] = Some(Creature { id: *id, episode: state.first.then(Episode::default) });
            (self.states[row], self.place_of_row[row]) = (State { first: true, ..state.clone() }, Some(place));
            self.row_of_id.insert(*id, row);
        }
        self.acting_rows.clear();
        self.acting_rows.extend((0..self.rows.len()).filter(|&row| self.rows[row].is_some()));
        self.acting_rows.sort_by_key(|&row| self.place_of_row[row]);
        self.is_resumed = false;
        self.warn_if_mostly_vacant();
        Ok((!transitions.is_empty()).then_some(Frame { transitions, unscaled, finished }))
    }

    /// Moves a row on to its `next` state, and frees it if there is none or that is final.
    fn finish_step(
        &mut self,
        row: usize,
        action: Action,
        next: Option<&State>,
        finished: &mut Vec<(Episode, Info)>,
    ) -> Transition {
        let upcoming = next.filter(|next| !next.done);
        let state = std::mem::replace(&mut self.states[row], upcoming.unwrap_or(&self.vacant).clone());
        if let Some((Creature { episode: Some(episode), .. }, next)) = self.rows[row].as_mut().zip(next) {
            (episode.total_reward, episode.length) =
                (episode.total_reward + f64::from(next.reward), episode.length + 1);
            if next.done {
                finished.push((*episode, next.info.clone()));
            }
        }
        if let Some(Creature { id, .. }) = self.rows[row].take_if(|_| upcoming.is_none()) {
            self.row_of_id.remove(&id);
        }
        match next {
            Some(next) => Transition::new(state, action, next.clone()),
            None => Transition::idle(State { is_vacant: true, ..state }, action),
        }
    }

    fn warn_if_mostly_vacant(&mut self) {
        if !self.are_any_alive() {
            return;
        }
        self.occupancy = (self.occupancy.0 + 1, self.occupancy.1 + self.row_of_id.len() as u64);
        let (mean, most) = (self.occupancy.1 as f64 / self.occupancy.0 as f64, self.rows.len());
        if self.occupancy.0 == FRAMES_BEFORE_WARNING && mean < most as f64 / 4.0 {
            warn(format!(
                "{mean:.1} creatures are alive on average, and `n_envs` is {most}. Empty rows take time and room in the agent's \
                 batches, so lower that if there will be no more"
            ));
        }
    }

    /// The action of each creature that is alive, in the order of the last frame.
    pub fn actions(&self) -> Vec<(u64, Action)> {
        self.acting_rows
            .iter()
            .filter_map(|&row| Some((self.rows[row]?.id, self.choices[row].action.clone())))
            .collect()
    }
}

impl Checkpoint for Creatures {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.value("rows", &mut self.rows)?;
        archive.value("choices", &mut self.choices)?;
        archive.child("states", &mut StateList(self.states.iter_mut().collect()))?;
        self.row_of_id = self.rows.iter().enumerate().filter_map(|(row, own)| Some((own.as_ref()?.id, row))).collect();
        let (count, choices) = (self.states.len(), self.choices.len());
        let is_whole = self.rows.len() == count && choices == if self.are_any_alive() { count } else { 0 };
        ensure_kind!(Format, is_whole, "its creatures do not fit `n_envs`");
        self.states.iter_mut().zip(&self.rows).for_each(|(state, creature)| state.is_vacant = creature.is_none());
        Ok(())
    }
}
