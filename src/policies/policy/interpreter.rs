//! The back end that runs a graph on one observation at a time, from its preprocessing to its action operations.

use super::graph::Graph;
use crate::Result;
use crate::approximation::Buffers;
use crate::environments::{Action, ObservationBuffer, ObservationView};
use crate::error::ensure_kind;
use crate::policies::decision::blank_action;
use crate::policies::{Frames, action_operation};

/// One episode's state, and buffers that have their full size from the start, so that running allocates nothing.
#[derive(Clone)]
pub(super) struct Interpreter {
    pub frames: Frames,
    pub starts_episode: bool,
    pub hidden_state: Vec<f32>,
    /// It replaces `hidden_state` only once a step has succeeded.
    next_hidden_state: Vec<f32>,
    /// An observation that came without its privileged parts, with zeros for those.
    completed: ObservationBuffer,
    /// The action mask without the absent members of sets. It is empty unless the action picks one.
    legal: Vec<bool>,
    preprocessed: ObservationBuffer,
    pub network: Buffers,
    /// The last action, as an `Environment` takes it.
    pub action: Action,
}

impl Interpreter {
    pub fn new(graph: &Graph) -> Self {
        let hidden_state = vec![0.0; graph.network.hidden_state_size()];
        let mut new = Self {
            frames: graph.frames.clone(),
            starts_episode: true,
            next_hidden_state: hidden_state.clone(),
            hidden_state,
            completed: ObservationBuffer::of(&graph.frames.input),
            legal: vec![true; graph.frames.settings.facts.choice_sizes.iter().sum()],
            preprocessed: ObservationBuffer::of(&graph.frames.output),
            network: Buffers::default(),
            action: blank_action(&graph.task.action_space),
        };
        new.frames.reserve_histories(1);
        graph.network.predict(&new.preprocessed, &mut new.next_hidden_state, &mut new.network);
        new
    }

    /// Sets `action` for an observation as an `Environment` gives it. With `first`, an episode starts there.
    pub fn run(&mut self, graph: &Graph, input: ObservationView, legal: Option<&[bool]>, first: bool) -> Result<()> {
        let (mut input, mut legal) = (input, legal);
        if graph.frames.is_deployed(input) {
            graph.frames.write_completed(input.raw(), self.completed.raw_mut());
            input = (&*self.completed).into();
        }
        input.check(&self.frames.input)?;
        if let Some(legal) = legal {
            graph.task.action_space.check_flags(legal)?;
            graph.task.action_space.check_some_legal(legal)?;
        }
        if !self.legal.is_empty() {
            self.legal.iter_mut().enumerate().for_each(|(flag, own)| *own = legal.is_none_or(|given| given[flag]));
            graph.frames.settings.facts.mask_absent(&graph.frames.parts, input.raw(), &mut self.legal, false)?;
            legal = Some(&self.legal);
        }
        let first = std::mem::take(&mut self.starts_episode) || first;
        self.frames.process_into(input.raw(), first, &mut self.preprocessed);
        if first {
            self.hidden_state.fill(0.0);
        }
        self.next_hidden_state.copy_from_slice(&self.hidden_state);
        let outputs = graph.network.predict(&self.preprocessed, &mut self.next_hidden_state, &mut self.network);
        let is_finite = outputs.iter().all(|output| output.is_finite());
        ensure_kind!(NonFinite, is_finite, "the observation is so large that the network overflows");
        std::mem::swap(&mut self.hidden_state, &mut self.next_hidden_state);
        action_operation::run(&graph.action_operations, outputs, legal, &mut self.action);
        Ok(())
    }
}
