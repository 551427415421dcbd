//! The two kinds of instruction that multiply a packed strip of rows by one of columns.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;
use std::sync::LazyLock;

use super::packing::{SQUARE, STRIP};

#[derive(Default)]
#[repr(align(64))]
pub struct Sums(pub [[f32; STRIP]; STRIP]);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    /// AVX-512's dot products.
    Vectors,
    /// Intel's AMX. On those CPUs the dot products are no faster than 32-bit floats.
    Matrices,
}

/// A unit that this thread has set up.
pub struct Running(Unit);

impl Unit {
    /// The unit of a CPU that has AVX-512 BF16.
    pub fn fastest() -> Self {
        static HAS_AMX: LazyLock<bool> = LazyLock::new(|| {
            const BF16_AND_TILES: u32 = 1 << 22 | 1 << 24;
            __cpuid_count(7, 0).edx & BF16_AND_TILES == BF16_AND_TILES && may_use_amx()
        });
        if *HAS_AMX { Self::Matrices } else { Self::Vectors }
    }

    /// # Safety
    /// The CPU must have the unit, and the thread no other that is running.
    pub unsafe fn start(self) -> Running {
        if self == Self::Matrices {
            // The first palette, and eight registers of 16 rows of 64 bytes.
            let mut layout = [0_u8; 64];
            layout[0] = 1;
            for register in 0..8 {
                (layout[16 + 2 * register], layout[48 + register]) = (64, 16);
            }
            // SAFETY: the layout is valid.
            unsafe { asm!("ldtilecfg [{}]", in(reg) layout.as_ptr(), options(nostack, readonly, preserves_flags)) };
        }
        Running(self)
    }
}

/// Linux saves AMX's registers only for a process that has asked it to.
fn may_use_amx() -> bool {
    #[cfg(target_os = "linux")]
    {
        let (request_permission, tile_data): (libc::c_long, libc::c_long) = (0x1023, 18);
        // SAFETY: this call touches no memory of ours.
        unsafe { libc::syscall(libc::SYS_arch_prctl, request_permission, tile_data) == 0 }
    }
    #[cfg(not(target_os = "linux"))]
    false
}

impl Running {
    #[target_feature(enable = "avx512bf16")]
    pub fn sum(&self, rows: &[f32], columns: &[f32], sums: &mut Sums) {
        assert!(rows.len() == columns.len() && !rows.is_empty() && rows.len().is_multiple_of(2 * SQUARE));
        if self.0 == Unit::Vectors {
            return in_vectors(rows, columns, sums);
        }
        // SAFETY: the unit is set up, both strips have so many pairs of squares, and the four results fill the sums.
        unsafe {
            asm!(
                "tilezero tmm0", "tilezero tmm1", "tilezero tmm2", "tilezero tmm3",
                "2:",
                "tileloadd tmm4, [{rows} + {line}]",
                "tileloaddt1 tmm6, [{columns} + {line}]",
                "tdpbf16ps tmm0, tmm4, tmm6",
                "tileloaddt1 tmm7, [{columns} + {line} + 1024]",
                "tdpbf16ps tmm1, tmm4, tmm7",
                "tileloadd tmm5, [{rows} + {line} + 1024]",
                "tdpbf16ps tmm2, tmm5, tmm6",
                "tdpbf16ps tmm3, tmm5, tmm7",
                "add {rows}, 2048", "add {columns}, 2048", "dec {steps}", "jnz 2b",
                "tilestored [{sums} + 2 * {line}], tmm0",
                "tilestored [{sums} + 2 * {line} + 64], tmm1",
                "tilestored [{sums} + 2 * {line} + 2048], tmm2",
                "tilestored [{sums} + 2 * {line} + 2112], tmm3",
                rows = inout(reg) rows.as_ptr() => _,
                columns = inout(reg) columns.as_ptr() => _,
                steps = inout(reg) rows.len() / (2 * SQUARE) => _,
                line = in(reg) 64_usize,
                sums = in(reg) sums.0.as_mut_ptr(),
                out("tmm0") _, out("tmm1") _, out("tmm2") _, out("tmm3") _,
                out("tmm4") _, out("tmm5") _, out("tmm6") _, out("tmm7") _,
                options(nostack),
            );
        }
    }
}

impl Drop for Running {
    /// Registers that are in use would be saved at every switch of threads.
    fn drop(&mut self) {
        if self.0 == Unit::Matrices {
            // SAFETY: the CPU has the unit.
            unsafe { asm!("tilerelease", options(nostack, nomem, preserves_flags)) };
        }
    }
}

#[target_feature(enable = "avx512bf16")]
fn in_vectors(rows: &[f32], columns: &[f32], sums: &mut Sums) {
    const BAND: usize = 8;
    let (rows, columns) = (rows.as_chunks::<{ 2 * SQUARE }>().0, columns.as_chunks::<{ 2 * SQUARE }>().0);
    for (band, sums) in sums.0.as_chunks_mut::<BAND>().0.iter_mut().enumerate() {
        let mut totals = [[_mm512_setzero_ps(); 2]; BAND];
        for (rows, columns) in rows.iter().zip(columns) {
            for pair in 0..16 {
                for (row, totals) in totals.iter_mut().enumerate() {
                    for (half, total) in totals.iter_mut().enumerate() {
                        let factor = _mm512_set1_ps(rows[(band * BAND + row) * 16 + pair]);
                        // SAFETY: a square has 16 registers' worth, and any bits are a valid register.
                        let [left, right] = unsafe {
                            let terms = _mm512_loadu_ps(columns.as_ptr().add(half * SQUARE + pair * 16));
                            transmute::<[__m512; 2], [__m512bh; 2]>([factor, terms])
                        };
                        *total = _mm512_dpbf16_ps(*total, left, right);
                    }
                }
            }
        }
        // SAFETY: two registers are a row of floats.
        *sums = unsafe { transmute::<[[__m512; 2]; BAND], [[f32; STRIP]; BAND]>(totals) };
    }
}
