use std::collections::VecDeque;

use crate::checkpoint::{Archive, Checkpoint};
use crate::{Error, Result};

const BLOCK_BYTES: usize = 1 << 20;
const FEWEST_BLOCKS: usize = 4;

/// The frames of one parallel environment, numbered in the order of their arrival. They are kept in
/// blocks, so memory is claimed as it is needed and given back as the oldest frames are forgotten.
#[derive(Debug)]
pub(super) struct FrameLog {
    frame_bytes: usize,
    /// A block holds two to the power of this many frames.
    block_shift: u32,
    blocks: VecDeque<Vec<u8>>,
    first_block: u64,
    next_number: u64,
}

impl FrameLog {
    /// The `block_shift` of a log that will keep about `frames`. A block at each end is partly unused, so a short log has small ones.
    pub fn block_shift(frame_bytes: usize, frames: usize) -> u32 {
        (BLOCK_BYTES / frame_bytes).min(frames / FEWEST_BLOCKS).max(1).ilog2()
    }

    pub fn new(frame_bytes: usize, block_shift: u32) -> Self {
        Self { frame_bytes, block_shift, blocks: VecDeque::new(), first_block: 0, next_number: 0 }
    }

    /// Returns the frame's number.
    pub fn push(&mut self, frame: &[u8]) -> u64 {
        let block = ((self.next_number >> self.block_shift) - self.first_block) as usize;
        if block == self.blocks.len() {
            self.blocks.push_back(Vec::with_capacity(self.frame_bytes << self.block_shift));
        }
        self.blocks[block].extend_from_slice(frame);
        self.next_number += 1;
        self.next_number - 1
    }

    /// Fills `stack` with the frames up to `newest`, repeating the oldest if only `earlier` come before it.
    pub fn write_stack(&self, (newest, earlier): (u64, u32), stack: &mut [u8]) {
        for (back, frame) in stack.rchunks_exact_mut(self.frame_bytes).enumerate() {
            frame.copy_from_slice(self.get(newest - u64::from(earlier).min(back as u64)));
        }
    }

    pub fn get(&self, number: u64) -> &[u8] {
        let block = &self.blocks[((number >> self.block_shift) - self.first_block) as usize];
        let index = (number & ((1 << self.block_shift) - 1)) as usize;
        &block[index * self.frame_bytes..][..self.frame_bytes]
    }

    /// Frames before this one will not be asked for again.
    pub fn forget_before(&mut self, number: u64) {
        while self.first_block < number >> self.block_shift {
            self.blocks.pop_front();
            self.first_block += 1;
        }
    }

    pub fn bytes(&self) -> usize {
        self.blocks.iter().map(Vec::len).sum()
    }
}

impl Checkpoint for FrameLog {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.value("first_block", &mut self.first_block)?;
        archive.value("next_number", &mut self.next_number)?;
        let block_frames = 1 << self.block_shift;
        let mut saved = std::mem::take(&mut self.blocks);
        for number in self.first_block..self.next_number.div_ceil(block_frames) {
            let mut block = saved.pop_front().unwrap_or_default();
            let result = archive.vec(&format!("block{number}"), &mut block);
            let (len, frames) = (block.len(), (self.next_number - number * block_frames).min(block_frames));
            self.blocks.push_back(block);
            if result.is_err() || len != frames as usize * self.frame_bytes {
                self.blocks.append(&mut saved);
                return result.and(Err(Error::format(format!("block {number} of the replay has the wrong length"))));
            }
        }
        Ok(())
    }
}
