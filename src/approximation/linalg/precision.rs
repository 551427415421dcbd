use serde::{Deserialize, Serialize};

/// The fewest rows of a batch that is rounded.
const FEWEST_ROWS: usize = 32;

/// The numbers that a network's large matrix products and convolutions multiply. Weights, their gradients, the optimiser's
/// state and the sums within a product have 32 bits either way, so files are the same for both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Precision {
    /// `f32`: 32-bit floats.
    #[default]
    F32,
    /// `bf16`: mixed precision, with factors rounded to bfloat16 in batches of 32 rows or more. It needs CUDA, or a CPU with
    /// AVX-512 BF16. Elsewhere a note on standard error says that 32 bits are used.
    Bf16,
}

impl Precision {
    /// Rounding would cost a thin layer more than it saves. That also spares short observations, and a network's outputs.
    #[cfg_attr(not(any(feature = "torch", target_arch = "x86_64")), allow(dead_code))]
    pub(crate) fn rounds(self, inputs: usize, outputs: usize) -> bool {
        self == Self::Bf16 && inputs >= 32 && outputs >= 16
    }

    /// A small batch gains nothing, and without rounding an agent acts on one observation as its `Policy` does.
    pub(crate) fn for_batch(self, rows: usize) -> Self {
        if rows < FEWEST_ROWS { Self::F32 } else { self }
    }
}
