//! The one arithmetic on matrices, with its derivatives. Losses, layers of a user's own and an actor's rule are all made of it.

mod expression;
pub mod formula;
mod function;
mod loss;
mod primitive;
mod tape;
mod variable;

pub use self::expression::{Expression, Origin};
pub use self::function::{Activation, Function, exp_of_negative, sigmoid, tanh};
pub use self::loss::MeanLoss;
pub use self::primitive::{Operator, Primitive, Reduction, Selection};
pub use self::tape::{Tape, Variable};
pub use self::variable::Operand;
