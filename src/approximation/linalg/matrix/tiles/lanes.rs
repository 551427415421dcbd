//! A vector register of floats, in either width, so that one kernel serves both.

use std::arch::x86_64::*;

/// # Safety
/// Every method needs a CPU with the register's instructions, and is meant to be inlined into a function that is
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
    /// Zero in each lane whose gate is not over zero.
    unsafe fn gated(self, gates: Self) -> Self;
    /// A bit for each lane that is not zero.
    unsafe fn nonzero(self) -> u64;
    /// Transposes four values from each of `COUNT` places that are `step` apart.
    unsafe fn four_rows(at: *const f32, step: isize) -> [Self; 4];
}

/// Transposes each group of four lanes across four registers, which are loaded with `$first` from 0 to 3.
macro_rules! interleave {
    ($low:ident, $high:ident, $shuffle:ident, |$first:ident| $load:expr) => {{
        let [a, b, c, d] = interleave!(|$first| $load, 0 1 2 3);
        let (low, high) = (($low(a, b), $low(c, d)), ($high(a, b), $high(c, d)));
        [
            $shuffle::<0x44>(low.0, low.1),
            $shuffle::<0xee>(low.0, low.1),
            $shuffle::<0x44>(high.0, high.1),
            $shuffle::<0xee>(high.0, high.1),
        ]
    }};
    (|$first:ident| $load:expr, $($value:literal)*) => {
        [$({ let $first: isize = $value; $load }),*]
    };
}

/// Each method's body is a few instructions, under the trait's terms of safety.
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
        fn gated(self, gates: Self) -> Self { _mm256_and_ps(self, _mm256_cmp_ps::<_CMP_GT_OQ>(gates, _mm256_setzero_ps())) }
        fn nonzero(self) -> u64 { _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_NEQ_UQ>(self, _mm256_setzero_ps())) as u64 }
        fn four_rows(at: *const f32, step: isize) -> [Self; 4] {
            interleave!(_mm256_unpacklo_ps, _mm256_unpackhi_ps, _mm256_shuffle_ps, |first| {
                _mm256_loadu2_m128(at.offset((first + 4) * step), at.offset(first * step))
            })
        }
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
        fn gated(self, gates: Self) -> Self {
            _mm512_maskz_mov_ps(_mm512_cmp_ps_mask::<_CMP_GT_OQ>(gates, _mm512_setzero_ps()), self)
        }
        fn nonzero(self) -> u64 { _mm512_cmp_ps_mask::<_CMP_NEQ_UQ>(self, _mm512_setzero_ps()).into() }
        fn four_rows(at: *const f32, step: isize) -> [Self; 4] {
            interleave!(_mm512_unpacklo_ps, _mm512_unpackhi_ps, _mm512_shuffle_ps, |first| {
                let all = _mm512_broadcast_f32x4(_mm_loadu_ps(at.offset(first * step)));
                let all = _mm512_mask_broadcast_f32x4(all, 0x00f0, _mm_loadu_ps(at.offset((first + 4) * step)));
                let all = _mm512_mask_broadcast_f32x4(all, 0x0f00, _mm_loadu_ps(at.offset((first + 8) * step)));
                _mm512_mask_broadcast_f32x4(all, 0xf000, _mm_loadu_ps(at.offset((first + 12) * step)))
            })
        }
    }
}
