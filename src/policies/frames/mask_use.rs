//! Whether the states that an agent learned from had action masks.

use crate::Result;
use crate::checkpoint::{Archive, Checkpoint};
use crate::environments::State;

/// Both flags are false for an untrained agent, and for a file from before masks were recorded.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct MaskUse {
    pub some_had_one: bool,
    pub some_had_none: bool,
}

impl MaskUse {
    #[inline]
    pub fn note(&mut self, state: &State) {
        self.some_had_one |= state.legal_actions.is_some();
        self.some_had_none |= state.legal_actions.is_none() && !state.idle;
    }
}

impl Checkpoint for MaskUse {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        // A model that was trained without masks omits the array. A checkpoint keeps it, since a mask may still come.
        let is_stored = if archive.is_loading() {
            archive.holds("seen")
        } else {
            self.some_had_one || self.some_had_none && !archive.is_model()
        };
        let mut seen = [self.some_had_one, self.some_had_none].map(u8::from);
        if is_stored {
            archive.learned("seen", &[2], &mut seen)?;
        }
        [self.some_had_one, self.some_had_none] = seen.map(|flag| flag != 0);
        Ok(())
    }
}
