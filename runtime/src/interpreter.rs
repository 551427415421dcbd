//! Runs a sound program's instructions, and allocates nothing.

use crate::program::{Fault, Function, Instruction, MOST_OPERANDS, Operation, Program, View, WIDEST_PRODUCT};

/// Values are mapped this many at a time, so that the choice of a function lies outside a loop of vector instructions.
const CHUNK: usize = 64;

/// The offset of each operand at one point of an instruction's loops, and last that of its output.
type Offsets = [usize; MOST_OPERANDS + 1];

struct Machine<'a> {
    instruction: &'a Instruction,
    constants: &'a [f32],
    memory: &'a mut [f32],
}

pub fn run(program: &Program, memory: &mut [f32]) -> Result<(), Fault> {
    let constants = &program.constants;
    program.instructions.iter().try_for_each(|instruction| Machine { instruction, constants, memory }.run())
}

impl Instruction {
    /// One number of each view, in the order of [`Offsets`].
    fn of_views(&self, number: impl Fn(&View) -> usize) -> Offsets {
        std::array::from_fn(|index| number(self.operands.get(index).unwrap_or(&self.output)))
    }

    /// Visits each point of the loops of these `sizes`, the first of which is loop number `first`.
    fn for_each(
        &self,
        first: usize,
        sizes: &[usize],
        mut offsets: Offsets,
        visit: &mut impl FnMut(Offsets) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let [size, rest @ ..] = sizes else { return visit(offsets) };
        let strides = self.of_views(|view| view.strides[first]);
        for _ in 0..*size {
            if rest.is_empty() {
                visit(offsets)?
            } else {
                self.for_each(first + 1, rest, offsets, visit)?
            }
            offsets = std::array::from_fn(|index| offsets[index].wrapping_add(strides[index]));
        }
        Ok(())
    }
}

impl Machine<'_> {
    fn values(&self, operand: usize) -> &[f32] {
        if self.instruction.operands[operand].is_constant { self.constants } else { self.memory }
    }

    fn run(&mut self) -> Result<(), Fault> {
        let instruction @ Instruction { operation, outer, .. } = self.instruction;
        let start = instruction.of_views(|view| view.offset);
        match *operation {
            Operation::Map(function) => {
                instruction.for_each(0, &outer[..outer.len() - 1], start, &mut |at| self.map_row(function, at))
            }
            // With a width that is known here, the sums stay in registers.
            Operation::Product { width: WIDEST_PRODUCT } => {
                instruction.for_each(0, outer, start, &mut |at| self.multiply(WIDEST_PRODUCT, at))
            }
            Operation::Product { width: 32 } => instruction.for_each(0, outer, start, &mut |at| self.multiply(32, at)),
            Operation::Product { width } => instruction.for_each(0, outer, start, &mut |at| self.multiply(width, at)),
            Operation::Reduce(function) => instruction.for_each(0, outer, start, &mut |at| {
                let mut total = if function == Function::Add { 0.0 } else { self.values(0)[at[0]] };
                self.for_each_inner(at, |value| match function {
                    Function::Add => total += value,
                    _ => apply(function, [&[total], &[value], &[0.0]], std::slice::from_mut(&mut total)),
                })?;
                self.write(at, total)
            }),
            Operation::ArgMax => instruction.for_each(0, outer, start, &mut |at| {
                let (mut index, mut best) = (0, (0, f32::NEG_INFINITY));
                self.for_each_inner(at, |value| {
                    best = if value > best.1 { (index, value) } else { best };
                    index += 1;
                })?;
                self.write(at, best.0 as f32)
            }),
            Operation::Gather { count, step } => instruction.for_each(0, outer, start, &mut |at| {
                let index = self.values(1)[at[1]];
                match index as usize {
                    whole if whole < count && whole as f32 == index => {
                        self.write(at, self.values(0)[at[0] + whole * step])
                    }
                    _ => Err(Fault::OutsideSpace),
                }
            }),
            Operation::Require(fault) => instruction
                .for_each(0, outer, start, &mut |at| if self.values(0)[at[0]] == 0.0 { Err(fault) } else { Ok(()) }),
        }
    }

    fn write(&mut self, at: Offsets, value: f32) -> Result<(), Fault> {
        self.memory[at[MOST_OPERANDS]] = value;
        Ok(())
    }

    fn for_each_inner(&self, at: Offsets, mut visit: impl FnMut(f32)) -> Result<(), Fault> {
        let Instruction { outer, inner, .. } = self.instruction;
        self.instruction.for_each(outer.len(), inner, at, &mut |at| {
            visit(self.values(0)[at[0]]);
            Ok(())
        })
    }

    fn map_row(&mut self, function: Function, at: Offsets) -> Result<(), Fault> {
        let Instruction { outer, operands, .. } = self.instruction;
        let (size, strides) = (outer[outer.len() - 1], self.instruction.of_views(|view| view.strides[outer.len() - 1]));
        let (mut chunks, mut results) = ([[0.0; CHUNK]; MOST_OPERANDS], [0.0; CHUNK]);
        for first in (0..size).step_by(CHUNK) {
            let count = CHUNK.min(size - first);
            for (operand, chunk) in chunks.iter_mut().enumerate().take(operands.len()) {
                let values = &self.values(operand)[at[operand] + first * strides[operand]..];
                match strides[operand] {
                    0 => chunk.fill(values[0]),
                    1 => chunk[..count].copy_from_slice(&values[..count]),
                    stride => chunk.iter_mut().zip(values.iter().step_by(stride)).for_each(|(to, &from)| *to = from),
                }
            }
            apply(function, chunks.each_ref().map(|chunk| &chunk[..count]), &mut results[..count]);
            let outputs = &mut self.memory[at[MOST_OPERANDS] + first * strides[MOST_OPERANDS]..];
            match strides[MOST_OPERANDS] {
                1 => outputs[..count].copy_from_slice(&results[..count]),
                stride => (0..count).for_each(|index| outputs[index * stride] = results[index]),
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn multiply(&mut self, width: usize, at: Offsets) -> Result<(), Fault> {
        let Instruction { outer, inner, operands, .. } = self.instruction;
        let (mut sums, values, weights) = ([0.0; WIDEST_PRODUCT], self.values(0), self.values(1));
        let (last, [value_step, weight_step]) =
            (inner.len() - 1, [0, 1].map(|at| operands[at].strides[outer.len() + inner.len() - 1]));
        // A closure would not be compiled for each width, so the points of the other inner loops are counted off here.
        for mut point in 0..inner[..last].iter().product::<usize>() {
            let mut first = [at[0], at[1]];
            for (index, size) in inner[..last].iter().enumerate().rev() {
                (0..2).for_each(|operand| {
                    first[operand] += point % size * operands[operand].strides[outer.len() + index]
                });
                point /= size;
            }
            for index in 0..inner[last] {
                let (value, row) =
                    (values[first[0] + index * value_step], &weights[first[1] + index * weight_step..][..width]);
                sums[..width].iter_mut().zip(row).for_each(|(sum, weight)| *sum += value * weight);
            }
        }
        // A large bias would round away each product, were it added first.
        sums[..width].iter_mut().zip(&self.values(2)[at[2]..][..width]).for_each(|(sum, bias)| *sum += bias);
        self.memory[at[MOST_OPERANDS]..][..width].copy_from_slice(&sums[..width]);
        Ok(())
    }
}

fn apply(function: Function, [xs, ys, zs]: [&[f32]; MOST_OPERANDS], results: &mut [f32]) {
    macro_rules! loops {
        (|$x:ident, $y:ident, $z:ident| $($name:ident => $value:expr,)*) => {
            #[allow(unused_variables)]
            match function {$(
                Function::$name => for (((result, &$x), &$y), &$z) in results.iter_mut().zip(xs).zip(ys).zip(zs) {
                    *result = $value;
                },
            )*}
        };
    }
    loops! { |x, y, z|
        Copy => x,
        Abs => x.abs(),
        Sqrt => x.sqrt(),
        Exp => x.exp(),
        Expm1 => x.exp_m1(),
        Log => x.ln(),
        Log1p => x.ln_1p(),
        Sin => x.sin(),
        Cos => x.cos(),
        Erf => libm::erff(x),
        Floor => x.floor(),
        Round => x.round_ties_even(),
        Tanh => tanh(x),
        Add => x + y,
        Sub => x - y,
        Mul => x * y,
        Div => x / y,
        Pow => x.powf(y),
        Min => if y < x { y } else { x },
        Max => if x < y { y } else { x },
        Less => f32::from(x < y),
        Equal => f32::from(x == y),
        Select => if x != 0.0 { y } else { z },
    }
}

/// Lambert's continued fraction gives tanh(x / 4) as p / q, and tanh 2y = 2pq / (p² + q²). It has no branch and no call.
#[inline(always)]
fn tanh(x: f32) -> f32 {
    let (y, square) = (x / 4.0, x * x / 16.0);
    let p = y * (1.0 + square * (17_325.0 / 135_135.0 + square * (378.0 / 135_135.0 + square * (1.0 / 135_135.0))));
    let q = 1.0 + square * (62_370.0 / 135_135.0 + square * (3150.0 / 135_135.0 + square * (28.0 / 135_135.0)));
    let (p, q) = (2.0 * p * q, p * p + q * q);
    2.0 * p * q / (p * p + q * q)
}

#[cfg(test)]
mod tests {
    #[test]
    fn tanh_is_within_a_few_units_of_rounding() {
        for x in (-9000..=9000).map(|thousandths| thousandths as f32 / 1000.0) {
            assert!((f64::from(super::tanh(x)) - f64::from(x).tanh()).abs() < 4e-7, "at {x}");
        }
    }
}
