//! A growable buffer that starts on a cache line. A wide register's load or store takes twice as long across two.

use std::ops::{Deref, DerefMut};

const LINE: usize = 64;
const SLACK: usize = LINE / size_of::<f32>() - 1;

/// A buffer of floats, which allocates only when it grows past its largest size so far.
#[derive(Debug, Default)]
pub struct Floats {
    storage: Vec<f32>,
    start: usize,
    len: usize,
}

impl Floats {
    pub const fn new() -> Self {
        Self { storage: Vec::new(), start: 0, len: 0 }
    }

    /// A buffer of zeros, whose memory costs nothing until it is written.
    pub fn zeros(len: usize) -> Self {
        let mut storage = vec![0.0; len + SLACK];
        ask_for_huge_pages(&mut storage);
        Self { start: storage.as_ptr().addr().wrapping_neg() % LINE / size_of::<f32>(), storage, len }
    }

    /// The buffer at this length. It keeps the values that it had, and the others may be anything.
    #[inline]
    pub fn sized(&mut self, len: usize) -> &mut [f32] {
        if self.start + len > self.storage.len() {
            self.grow(len);
        }
        self.len = len;
        self
    }

    #[cold]
    fn grow(&mut self, len: usize) {
        let mut larger = Self::zeros(len.max(self.storage.len() / 4 * 5));
        larger[..self.len].copy_from_slice(self);
        *self = larger;
    }

    pub fn zeroed(&mut self, len: usize) -> &mut [f32] {
        self.sized(len).fill(0.0);
        self
    }

    pub fn copied(&mut self, values: &[f32]) -> &mut [f32] {
        self.sized(values.len()).copy_from_slice(values);
        self
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }

    pub fn extend_from_slice(&mut self, values: &[f32]) {
        let end = self.len;
        self.sized(end + values.len())[end..].copy_from_slice(values);
    }
}

/// A pass over large weights otherwise spends much of its time in looking up pages. Only the huge pages that lie wholly within
/// the buffer are asked for, so it takes no more memory.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn ask_for_huge_pages(values: &mut [f32]) {
    const PAGE: usize = 2 << 20;
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(values);
    let skipped = bytes.len().min(bytes.as_ptr().addr().wrapping_neg() % PAGE);
    let (pages, _) = bytes[skipped..].as_chunks_mut::<PAGE>();
    if !pages.is_empty() {
        // SAFETY: the range is this buffer's own, and the advice changes none of its values.
        unsafe {
            rustix::mm::madvise(pages.as_mut_ptr().cast(), size_of_val(pages), rustix::mm::Advice::LinuxHugepage)
        }
        .ok();
    }
}

#[cfg(not(target_os = "linux"))]
fn ask_for_huge_pages(_: &mut [f32]) {}

impl Clone for Floats {
    fn clone(&self) -> Self {
        let mut copy = Self::new();
        copy.copied(self);
        copy
    }
}

impl Deref for Floats {
    type Target = [f32];

    #[inline]
    fn deref(&self) -> &[f32] {
        &self.storage[self.start..][..self.len]
    }
}

impl DerefMut for Floats {
    #[inline]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.storage[self.start..][..self.len]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_its_values_and_its_alignment_as_it_grows() {
        let mut buffer = Floats::new();
        for value in 0..1000 {
            buffer.extend_from_slice(&[value as f32]);
            assert_eq!((buffer.as_ptr().addr() % LINE, buffer.clone().as_ptr().addr() % LINE), (0, 0));
        }
        assert_eq!(buffer[..], Vec::from_iter((0..1000).map(|value| value as f32)));
    }
}
