//! ALE, one frame at a time, through `shim.cpp`.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::NonNull;

use super::id::squeezed;
use crate::environments::Image;
use crate::{Error, Result};

/// Each ROM's file name without `.bin`, and its bytes.
static ROMS: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/roms.rs"));

const ALL_ACTIONS: usize = 18;
const RUN: usize = 32;

unsafe extern "C" {
    fn autodidact_ale_error() -> *const c_char;
    fn autodidact_ale_load(rom_path: *const c_char) -> *mut c_void;
    fn autodidact_ale_free(emulator: *mut c_void);
    fn autodidact_ale_reset(emulator: *mut c_void) -> bool;
    fn autodidact_ale_act(emulator: *mut c_void, action: i32, reward: &mut i32) -> bool;
    fn autodidact_ale_game_over(emulator: *const c_void) -> bool;
    fn autodidact_ale_lives(emulator: *const c_void) -> i32;
    fn autodidact_ale_minimal_actions(emulator: *const c_void, actions: &mut [i32; ALL_ACTIONS]) -> usize;
    fn autodidact_ale_screen(emulator: *const c_void, height: &mut usize, width: &mut usize) -> *const u8;
    fn autodidact_ale_palette(emulator: *const c_void, grey: &mut [u8; 256], rgb: &mut [[u8; 3]; 256]);
}

/// One of ALE's 18 actions. ALE ends the process on any other number, so none can be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Control(i32);

impl Control {
    pub const NOOP: Self = Self(0);
    pub const FIRE: Self = Self(1);

    pub fn all() -> Vec<Self> {
        (0..ALL_ACTIONS as i32).map(Self).collect()
    }
}

#[derive(Debug)]
pub(super) struct Emulator {
    /// Valid from `load` until `drop`, and used by this value alone.
    handle: NonNull<c_void>,
    grey: [u8; 256],
    rgb: [[u8; 3]; 256],
    /// The colour codes and grey levels of the last screen. Little of a screen changes, so little is looked up again.
    known_runs: Vec<([u8; RUN], [u8; RUN])>,
}

// SAFETY: an ALE instance shares no mutable state with others, and is tied to no thread.
unsafe impl Send for Emulator {}

impl Emulator {
    pub fn load(game: &str) -> Result<Self> {
        let rom = ROMS.iter().find(|(file, _)| squeezed(file) == squeezed(game));
        let (file, bytes) = rom.ok_or_else(|| Error::environment(format!("ALE has no ROM for {game}")))?;
        Self::load_rom(file, bytes)
    }

    fn load_rom(file: &str, bytes: &[u8]) -> Result<Self> {
        // ALE reads ROMs only from files.
        let folder =
            tempfile::tempdir().map_err(|cause| Error::io("make a folder in", &std::env::temp_dir(), cause))?;
        let path = folder.path().join(format!("{file}.bin"));
        std::fs::write(&path, bytes).map_err(|cause| Error::io("write", &path, cause))?;
        let path = CString::new(path.as_os_str().as_encoded_bytes()).map_err(Error::environment)?;
        // SAFETY: `path` is a C string that outlives the call.
        let handle = NonNull::new(unsafe { autodidact_ale_load(path.as_ptr()) }).ok_or_else(last_error)?;
        let mut emulator = Self { handle, grey: [0; 256], rgb: [[0; 3]; 256], known_runs: Vec::new() };
        // SAFETY: the handle is valid, and the tables have the sizes that the shim declares.
        unsafe { autodidact_ale_palette(handle.as_ptr(), &mut emulator.grey, &mut emulator.rgb) };
        Ok(emulator)
    }

    /// Starts a game, from the same machine state whatever was played before.
    pub fn reset(&mut self) -> Result<()> {
        // SAFETY: the handle is valid.
        if unsafe { autodidact_ale_reset(self.handle.as_ptr()) } { Ok(()) } else { Err(last_error()) }
    }

    /// Runs one frame, and returns its reward.
    pub fn act(&mut self, control: Control) -> Result<f32> {
        let mut reward = 0;
        // SAFETY: the handle is valid, and a `Control` is one of ALE's actions.
        let succeeded = unsafe { autodidact_ale_act(self.handle.as_ptr(), control.0, &mut reward) };
        if succeeded { Ok(reward as f32) } else { Err(last_error()) }
    }

    pub fn game_over(&self) -> bool {
        // SAFETY: the handle is valid.
        unsafe { autodidact_ale_game_over(self.handle.as_ptr()) }
    }

    pub fn lives(&self) -> i32 {
        // SAFETY: the handle is valid.
        unsafe { autodidact_ale_lives(self.handle.as_ptr()) }
    }

    /// The actions that matter in this game.
    pub fn minimal_actions(&self) -> Vec<Control> {
        let mut actions = [0; ALL_ACTIONS];
        // SAFETY: the handle is valid, and the shim writes at most `ALL_ACTIONS` entries.
        let count = unsafe { autodidact_ale_minimal_actions(self.handle.as_ptr(), &mut actions) };
        actions[..count].iter().copied().map(Control).collect()
    }

    /// The screen's colour codes, and its (height, width).
    pub fn screen(&self) -> (&[u8], (usize, usize)) {
        let (mut height, mut width) = (0, 0);
        // SAFETY: the screen has `height * width` bytes, and changes only in calls that take `&mut self`.
        let codes = unsafe {
            let pixels = autodidact_ale_screen(self.handle.as_ptr(), &mut height, &mut width);
            std::slice::from_raw_parts(pixels, height * width)
        };
        (codes, (height, width))
    }

    /// Raises each pixel of `brightest` to the screen's grey level there.
    pub fn brighten(&mut self, brightest: &mut [u8]) {
        let mut known = std::mem::take(&mut self.known_runs);
        // ALE's screens are 160 wide, so no pixel is left over.
        let (runs, _) = self.screen().0.as_chunks::<RUN>();
        known.resize(runs.len(), ([0; RUN], [self.grey[0]; RUN]));
        let (pixel_runs, _) = brightest.as_chunks_mut::<RUN>();
        for ((pixels, codes), (known_codes, levels)) in pixel_runs.iter_mut().zip(runs).zip(&mut known) {
            if codes != known_codes {
                (*known_codes, *levels) = (*codes, codes.map(|code| self.grey[usize::from(code)]));
            }
            *pixels = std::array::from_fn(|index| pixels[index].max(levels[index]));
        }
        self.known_runs = known;
    }

    pub fn render(&self) -> Result<Image> {
        let (codes, (height, width)) = self.screen();
        Image::new(width, height, codes.iter().flat_map(|&code| self.rgb[usize::from(code)]).collect())
    }
}

impl Drop for Emulator {
    fn drop(&mut self) {
        // SAFETY: the handle is valid, and is not used again.
        unsafe { autodidact_ale_free(self.handle.as_ptr()) }
    }
}

fn last_error() -> Error {
    // SAFETY: the shim returns this thread's own C string, which lives until its next failure.
    let message = unsafe { CStr::from_ptr(autodidact_ale_error()) };
    Error::environment(format!("ALE failed: {}", message.to_string_lossy()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_or_unsupported_rom_is_an_error_and_not_an_exit() {
        assert_eq!(Emulator::load("Doom").unwrap_err().to_string(), "ALE has no ROM for Doom");
        for bytes in [&[][..], &[7; 4096]] {
            let error = Emulator::load_rom("breakout", bytes).unwrap_err();
            assert_eq!(error.to_string(), "ALE failed: ALE does not support this ROM");
        }
    }
}
