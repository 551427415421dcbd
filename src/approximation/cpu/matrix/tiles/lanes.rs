//! A vector register of floats, in either width, so that one kernel serves both.

use std::arch::x86_64::*;

/// # Safety
/// Every method needs a processor with the register's instructions, and is meant to be inlined into a function that is
/// compiled for them. A pointer must be valid for the lanes that are read or written.
pub(super) trait Lanes: Copy {
    const COUNT: usize;
    /// The registers that can hold sums, and still leave enough for the operands.
    const SUMS: usize;
    type Mask: Copy;

    /// A mask of the first `count` lanes.
    unsafe fn first(count: usize) -> Self::Mask;
    unsafe fn splat(value: f32) -> Self;
    unsafe fn load(at: *const f32, mask: Option<Self::Mask>) -> Self;
    unsafe fn store(self, at: *mut f32, mask: Option<Self::Mask>);
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn add_product(self, left: Self, right: Self) -> Self;
    /// A NaN stays one.
    unsafe fn at_least(self, floor: Self) -> Self;
}

/// Each method's body is a single instruction, under the trait's terms of safety.
macro_rules! instructions {
    ($(fn $name:ident($($argument:tt)*) $(-> $result:ty)? { $body:expr })*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe, reason = "not every body needs it")]
        unsafe fn $name($($argument)*) $(-> $result)? {
            // SAFETY: the caller keeps to the trait's terms.
            unsafe { $body }
        }
    )*};
}

/// AVX2, with FMA.
impl Lanes for __m256 {
    const COUNT: usize = 8;
    const SUMS: usize = 12;
    type Mask = __m256i;

    instructions! {
        fn first(count: usize) -> __m256i {
            _mm256_cmpgt_epi32(_mm256_set1_epi32(count.min(8) as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
        }
        fn splat(value: f32) -> Self { _mm256_set1_ps(value) }
        fn load(at: *const f32, mask: Option<__m256i>) -> Self {
            if let Some(mask) = mask { _mm256_maskload_ps(at, mask) } else { _mm256_loadu_ps(at) }
        }
        fn store(self, at: *mut f32, mask: Option<__m256i>) {
            if let Some(mask) = mask { _mm256_maskstore_ps(at, mask, self) } else { _mm256_storeu_ps(at, self) }
        }
        fn add(self, other: Self) -> Self { _mm256_add_ps(self, other) }
        fn add_product(self, left: Self, right: Self) -> Self { _mm256_fmadd_ps(left, right, self) }
        fn at_least(self, floor: Self) -> Self { _mm256_max_ps(floor, self) }
    }
}

/// AVX-512.
impl Lanes for __m512 {
    const COUNT: usize = 16;
    const SUMS: usize = 24;
    type Mask = __mmask16;

    instructions! {
        fn first(count: usize) -> __mmask16 { ((1_u32 << count.min(16)) - 1) as u16 }
        fn splat(value: f32) -> Self { _mm512_set1_ps(value) }
        fn load(at: *const f32, mask: Option<__mmask16>) -> Self {
            if let Some(mask) = mask { _mm512_maskz_loadu_ps(mask, at) } else { _mm512_loadu_ps(at) }
        }
        fn store(self, at: *mut f32, mask: Option<__mmask16>) {
            if let Some(mask) = mask { _mm512_mask_storeu_ps(at, mask, self) } else { _mm512_storeu_ps(at, self) }
        }
        fn add(self, other: Self) -> Self { _mm512_add_ps(self, other) }
        fn add_product(self, left: Self, right: Self) -> Self { _mm512_fmadd_ps(left, right, self) }
        fn at_least(self, floor: Self) -> Self { _mm512_max_ps(floor, self) }
    }
}
