use ndarray::Array2;

use super::Policy;
use crate::environments::{Action, State};
use crate::error::{ensure, ensure_kind};
use crate::policies::{Search, Visit, ensure_simulations};
use crate::{Error, Result};

impl Policy {
    /// The move that a policy of `alphazero` finds with so many simulations, each of which costs about one [`act`](Self::act). More
    /// play better, which gives a game its levels of difficulty. With 0, any policy plays as [`act_on`](Self::act_on) does.
    ///
    /// The state must [have its game](State::with_game). Unlike acting, a search allocates.
    ///
    /// ```
    /// use autodidact::{environments, presets};
    ///
    /// let factory = environments::named("ConnectFour")?;
    /// let mut policy = presets::alphazero().env(&factory).build()?.policy()?;
    /// let mut game = factory.make_game()?;
    /// let (player, state) = game.reset(0)?.states.remove(0);
    /// let action = policy.search(&state, 100)?;
    /// assert_eq!(game.step(&[(player, action)])?.states[0].0, 1 - player);
    /// # Ok::<(), autodidact::Error>(())
    /// ```
    pub fn search(&mut self, state: &State, simulations: usize) -> Result<Action> {
        if simulations == 0 {
            return self.act_on(state).cloned();
        }
        ensure_simulations("simulations", simulations, 0)?;
        let (network, interpreter) = (&self.graph.network, &mut self.interpreter);
        let none = || Error::invalid("only a policy of `alphazero` can search, and this is another agent's");
        let search = Search { simulations, ..network.search.ok_or_else(none)? };
        ensure!(!state.done, "the game is over");
        let evaluate = |leaves: &[&State]| {
            let seen = interpreter.frames.process(0, leaves[0], Visit::Peek)?;
            let outputs = network.predict(&seen.observation, &mut [], &mut interpreter.network);
            ensure_kind!(
                NonFinite,
                outputs.iter().all(|output| output.is_finite()),
                "a position gives a number that is not finite"
            );
            Array2::from_shape_vec((1, outputs.len()), outputs.to_vec()).map_err(Error::invalid)
        };
        Ok(search.run(&[state.position()?], None, evaluate)?[0].action.into())
    }
}
