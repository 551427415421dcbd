//! A record of arithmetic, which can be differentiated in either direction and run again on other inputs.

use super::Primitive;
use super::primitive::{Matrix, Shape};
use crate::Result;

/// Its nodes come after their operands.
#[derive(Clone, Debug, Default)]
pub struct Expression {
    pub nodes: Vec<Term>,
}

#[derive(Clone, Debug)]
pub struct Term {
    pub origin: Origin,
    pub matrix: Matrix,
    /// Whether a gradient can pass from it to something that is not a constant.
    pub has_gradient: bool,
}

/// Where a node's values came from. Numbers are those of earlier nodes.
#[derive(Clone, Debug)]
pub enum Origin {
    Constant,
    /// They were computed elsewhere, as a network's outputs are, and their gradient is handed back there.
    External,
    /// A single operand is given twice.
    Primitive(Primitive, [usize; 2]),
    /// Each was copied from its place in another node, which may be in another row.
    Gather(usize, Vec<usize>),
    /// A user's function gave each, with its slope.
    Slopes(usize, Vec<f32>),
}

/// A gradient, or a rate of change, for each node. One that is zero throughout is left empty.
pub struct Derivatives<'e> {
    nodes: &'e [Term],
    values: Vec<Vec<f32>>,
}

impl Derivatives<'_> {
    fn of(&mut self, node: usize) -> &mut [f32] {
        self.values[node].resize(self.nodes[node].matrix.values.len(), 0.0);
        &mut self.values[node]
    }

    pub fn add(&mut self, node: usize, terms: &[f32]) {
        self.of(node).iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
    }
}

impl Expression {
    pub fn push(&mut self, origin: Origin, shape: Shape, values: Vec<f32>) -> usize {
        let has_gradient = match origin {
            Origin::Constant | Origin::Primitive(Primitive::Detach, _) => false,
            Origin::External => true,
            Origin::Primitive(_, operands) => operands.iter().any(|&operand| self.nodes[operand].has_gradient),
            Origin::Gather(source, _) | Origin::Slopes(source, _) => self.nodes[source].has_gradient,
        };
        self.nodes.push(Term { origin, matrix: Matrix { shape, values }, has_gradient });
        self.nodes.len() - 1
    }

    /// Computes the values of a node that is a primitive, from those that its operands have now.
    pub fn evaluate(&mut self, node: usize) -> Result<()> {
        let (earlier, rest) = self.nodes.split_at_mut(node);
        if let Term { origin: Origin::Primitive(primitive, operands), matrix, .. } = &mut rest[0] {
            let operands = operands.map(|operand| &earlier[operand].matrix);
            matrix.shape = primitive.shape(operands.map(|operand| operand.shape))?;
            primitive.evaluate(operands, matrix);
        }
        Ok(())
    }

    /// Takes the gradient of the node `last` back through the others. `external` is given each external node that has a gradient,
    /// latest first, and may add to the gradients of earlier nodes.
    pub fn backward(
        &self,
        last: usize,
        upstream: &[f32],
        mut external: impl FnMut(usize, Vec<f32>, &mut Derivatives) -> Result<()>,
    ) -> Result<()> {
        let mut gradients = self.derivatives();
        gradients.add(last, upstream);
        for (index, node) in self.nodes[..=last].iter().enumerate().rev().filter(|(_, node)| node.has_gradient) {
            let upstream = std::mem::take(&mut gradients.values[index]);
            match &node.origin {
                _ if upstream.is_empty() => {}
                Origin::Constant => {}
                Origin::External => external(index, upstream, &mut gradients)?,
                Origin::Primitive(primitive, operands) => {
                    let matrices = operands.map(|operand| &self.nodes[operand].matrix);
                    for which in self.with_gradients(primitive, *operands) {
                        primitive.backward(which, matrices, &node.matrix, &upstream, gradients.of(operands[which]));
                    }
                }
                Origin::Gather(source, places) => {
                    let sums = gradients.of(*source);
                    places.iter().zip(upstream).for_each(|(&place, gradient)| sums[place] += gradient);
                }
                Origin::Slopes(source, slopes) => {
                    let terms = upstream.iter().zip(slopes).map(|(gradient, slope)| gradient * slope);
                    gradients.of(*source).iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
                }
            }
        }
        Ok(())
    }

    /// Which of a primitive's operands have gradients.
    fn with_gradients(&self, primitive: &Primitive, operands: [usize; 2]) -> impl Iterator<Item = usize> {
        (0..primitive.operand_count()).filter(move |&which| self.nodes[operands[which]].has_gradient)
    }

    fn derivatives(&self) -> Derivatives<'_> {
        Derivatives { nodes: &self.nodes, values: vec![Vec::new(); self.nodes.len()] }
    }
}

/// These are for an expression of primitives and constant rows, whose first node is its input and whose last is its output.
impl Expression {
    pub fn output(&self) -> &Matrix {
        &self.nodes[self.nodes.len() - 1].matrix
    }

    /// Runs it on any number of rows.
    pub fn run(&mut self, rows: &[f32]) -> &[f32] {
        let input = &mut self.nodes[0].matrix;
        input.shape.0 = rows.len() / input.shape.1;
        rows.clone_into(&mut input.values);
        for node in 1..self.nodes.len() {
            self.evaluate(node).expect("shapes that fit two rows fit any number");
        }
        &self.output().values
    }

    /// The gradient of the last run's input. It is empty if it is zero.
    pub fn input_gradient(&self, upstream: &[f32]) -> Vec<f32> {
        let mut found = Vec::new();
        let _ = self.backward(self.nodes.len() - 1, upstream, |_, gradient, _| {
            found = gradient;
            Ok(())
        });
        found
    }

    /// The rate of change of the last run's output, given that of its input.
    pub fn output_rates(&self, input_rates: &[f32]) -> Vec<f32> {
        let mut rates = self.derivatives();
        rates.add(0, input_rates);
        for (index, node) in self.nodes.iter().enumerate().filter(|(_, node)| node.has_gradient) {
            let Origin::Primitive(primitive, operands) = &node.origin else { continue };
            let matrices = operands.map(|operand| &self.nodes[operand].matrix);
            let mut sums = vec![0.0; node.matrix.values.len()];
            for which in self.with_gradients(primitive, *operands) {
                primitive.tangent(which, matrices, &node.matrix, rates.of(operands[which]), &mut sums);
            }
            rates.values[index] = sums;
        }
        rates.of(self.nodes.len() - 1).to_vec()
    }

    /// Makes its output in another back end's terms. `primitive` is also given the columns of the first operand and of the result.
    pub fn translate<T>(
        &self,
        input: T,
        mut constant: impl FnMut(&[f32]) -> Result<T>,
        mut primitive: impl FnMut(&Primitive, [&T; 2], [usize; 2]) -> Result<T>,
    ) -> Result<T> {
        let mut values = vec![input];
        for Term { origin, matrix, .. } in &self.nodes[1..] {
            values.push(match origin {
                Origin::Primitive(step, operands) => {
                    let widths = [self.nodes[operands[0]].matrix.shape.1, matrix.shape.1];
                    primitive(step, operands.map(|operand| &values[operand]), widths)?
                }
                _ => constant(&matrix.values)?,
            });
        }
        Ok(values.swap_remove(self.nodes.len() - 1))
    }
}
