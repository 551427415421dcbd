//! A policy as a list of loops over floats. `autodidact` compiles one, and prints it as C or saves it for this crate.
//!
//! Files store these types by position, so a new variant goes last, and no field may change.

use serde::{Deserialize, Serialize};

/// The most outputs of one [`Operation::Product`], which then fit in a CPU's registers.
pub const WIDEST_PRODUCT: usize = 64;
/// The most operands of an instruction.
pub const MOST_OPERANDS: usize = 3;
/// The most loops of an instruction.
pub const MOST_LOOPS: usize = 8;
/// The most floats of memory, which take 4 GiB.
pub const MOST_MEMORY: usize = 1 << 30;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    pub inputs: Vec<Input>,
    pub constants: Vec<f32>,
    /// The floats of memory. The first `state_size` last from one step to the next, and are zeros at an episode's start.
    pub memory_size: usize,
    pub state_size: usize,
    pub instructions: Vec<Instruction>,
    /// The place in memory of each discrete choice, with the number that its options are counted from.
    pub choices: Vec<(usize, i64)>,
    /// The place in memory of each continuous value.
    pub axes: Vec<usize>,
}

/// Values that the caller gives, and that are copied to memory as floats.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Input {
    pub name: String,
    pub kind: InputKind,
    pub size: usize,
    pub offset: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum InputKind {
    Floats,
    Bytes,
    /// An action mask. Where it is not needed and not given, every flag is set.
    Mask {
        is_needed: bool,
    },
}

/// Nested loops. The operation gives an output at each point of the `outer` ones, and reduces the `inner` ones.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Instruction {
    pub operation: Operation,
    pub outer: Vec<usize>,
    pub inner: Vec<usize>,
    pub output: View,
    pub operands: Vec<View>,
}

/// Where the values of each point of an instruction's loops lie. It has a stride for each outer loop, and then for each inner one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct View {
    pub is_constant: bool,
    pub offset: usize,
    pub strides: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    Map(Function),
    /// Folds its operand by this function of two values.
    Reduce(Function),
    /// The index of the first highest value in the one inner loop.
    ArgMax,
    /// Takes values, constant weights and constant biases. The last two and the output are runs of `width` floats.
    Product {
        width: usize,
    },
    /// Takes a table and an index, which must be a whole number below `count`, and moves so many `step`s along the table.
    Gather {
        count: usize,
        step: usize,
    },
    /// Stops the program if its operand is 0. It has no output.
    Require(Fault),
}

/// A function of up to three values. A truth is 1 or 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Function {
    Copy,
    Abs,
    Sqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sin,
    Cos,
    Erf,
    Floor,
    /// A half goes to the even number.
    Round,
    /// It holds from −9 to 9, beyond which tanh is ±1 in 32 bits.
    Tanh,
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    /// A NaN in the first operand is let through, as it is by `Max`.
    Min,
    Max,
    Less,
    Equal,
    /// The second operand where the first is true, and otherwise the third.
    Select,
}

/// Why a policy has not acted. Its episode is then as it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Fault {
    #[error("a value of the observation is NaN or infinite")]
    NotFinite,
    #[error("a discrete value of the observation is not one of its space's")]
    OutsideSpace,
    #[error("no action is legal")]
    NoLegalAction,
    #[error("the observation is so large that the network overflows")]
    Overflow,
}

impl Function {
    pub fn operands(self) -> usize {
        use Function::*;
        match self {
            Select => 3,
            Add | Sub | Mul | Div | Pow | Min | Max | Less | Equal => 2,
            Copy | Abs | Sqrt | Exp | Expm1 | Log | Log1p | Sin | Cos | Erf | Floor | Round | Tanh => 1,
        }
    }
}

impl Program {
    /// Whether every read and write of the program lies within its memory or its constants.
    pub fn is_sound(&self) -> bool {
        let fits = |input: &Input| input.offset.saturating_add(input.size) <= self.memory_size;
        let mut outputs = self.choices.iter().map(|(place, _)| place).chain(&self.axes);
        (self.state_size..=MOST_MEMORY).contains(&self.memory_size)
            && self.inputs.iter().all(fits)
            && outputs.all(|&place| place < self.memory_size)
            && self.instructions.iter().all(|instruction| self.can_run(instruction))
    }

    fn can_run(&self, Instruction { operation, outer, inner, output, operands }: &Instruction) -> bool {
        let holds = |view: &View, run: usize| {
            let reach = |(size, stride): (&usize, &usize)| size.saturating_sub(1).saturating_mul(*stride);
            let last = outer.iter().chain(inner).zip(&view.strides).map(reach).fold(view.offset, usize::saturating_add);
            let room = if view.is_constant { self.constants.len() } else { self.memory_size };
            view.strides.len() == outer.len() + inner.len() && last.saturating_add(run) <= room
        };
        // The length of the run at each point of the output, and of each operand.
        let (width, runs) = match *operation {
            Operation::Map(function) => (1, vec![1; function.operands()]),
            Operation::Reduce(_) | Operation::ArgMax | Operation::Require(_) => (1, vec![1]),
            Operation::Product { width } => (width, vec![1, width, width]),
            Operation::Gather { count, step } => {
                (1, vec![count.saturating_sub(1).saturating_mul(step).saturating_add(1), 1])
            }
        };
        let reduces = matches!(operation, Operation::Reduce(_) | Operation::ArgMax | Operation::Product { .. });
        !outer.is_empty()
            && inner.is_empty() != reduces
            && outer.len() + inner.len() <= MOST_LOOPS
            && outer.iter().chain(inner).all(|size| (1..=MOST_MEMORY).contains(size))
            && width <= WIDEST_PRODUCT
            && !output.is_constant
            && holds(output, width)
            && operands.len() == runs.len()
            && operands.iter().zip(runs).all(|(operand, run)| holds(operand, run))
    }
}
