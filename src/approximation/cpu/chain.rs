//! Kernels one after another, with the buffers between them. Every buffer is a row-major matrix.

use super::kernels;
use super::pool::Pool;
use super::vector::copied;
use crate::approximation::plan::Operation;

/// What kernels read besides their input.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub parameters: &'a [f32],
    pub noise: &'a [f32],
    pub pool: &'a Pool,
    /// For each gather of the image stage, the input rows that make up its output rows.
    pub sources: &'a [Vec<u32>],
}

impl<'a> Context<'a> {
    pub fn new(parameters: &'a [f32], noise: &'a [f32], pool: &'a Pool) -> Self {
        Self { parameters, noise, pool, sources: &[] }
    }
}

/// What a kernel read and wrote in the forward pass.
#[derive(Clone, Copy)]
pub(super) struct Seen<'a> {
    pub input: &'a [f32],
    pub output: &'a [f32],
}

/// Where a backward pass puts its results. It skips the work for either that is missing.
pub(super) struct Wanted<'a> {
    /// Added to.
    pub parameters: Option<&'a mut [f32]>,
    /// Replaced.
    pub input: Option<&'a mut Vec<f32>>,
}

/// The rates of change that a forward derivative starts from.
#[derive(Clone, Copy)]
pub(super) struct Motion<'a> {
    pub parameters: &'a [f32],
    pub input: &'a [f32],
}

pub(super) trait Kernel: Send {
    fn forward(&mut self, context: Context, input: &[f32], output: &mut Vec<f32>);

    /// `upstream` is the gradient with respect to the output.
    fn backward(&mut self, context: Context, seen: Seen, upstream: &[f32], wanted: Wanted);

    /// The rate of change of the output.
    fn tangent(&mut self, context: Context, seen: Seen, motion: Motion, result: &mut Vec<f32>);

    fn has_parameters(&self) -> bool;

    /// Whether the output depends on the input's values.
    fn reads_input(&self) -> bool {
        true
    }
}

pub(super) struct Chain {
    links: Vec<Link>,
    /// Gradients take turns in these, so that they stay in cache.
    gradients: [Vec<f32>; 2],
}

struct Link {
    kernel: Box<dyn Kernel>,
    output: Vec<f32>,
}

impl Chain {
    pub fn new(operations: &[Operation]) -> Self {
        let links = kernels::for_operations(operations).into_iter().map(|kernel| Link { kernel, output: Vec::new() });
        Self { links: links.collect(), gradients: Default::default() }
    }

    pub fn has_parameters(&self) -> bool {
        self.links.iter().any(|link| link.kernel.has_parameters())
    }

    pub fn reads_input(&self) -> bool {
        self.links.iter().all(|link| link.kernel.reads_input())
    }

    pub fn forward<'a>(&'a mut self, context: Context, input: &'a [f32]) -> &'a [f32] {
        self.links.iter_mut().fold(input, |input, link| {
            link.kernel.forward(context, input, &mut link.output);
            &link.output
        })
    }

    /// The result of the last `forward`, which was given `input`.
    pub fn output<'a>(&'a self, input: &'a [f32]) -> &'a [f32] {
        self.links.last().map_or(input, |link| &link.output)
    }

    pub fn backward(&mut self, context: Context, input: &[f32], upstream: &[f32], mut wanted: Wanted) {
        let count = self.links.len();
        if let (0, Some(downstream)) = (count, &mut wanted.input) {
            copied(downstream, upstream);
        }
        let first_learner = self.links.iter().position(|link| link.kernel.has_parameters()).unwrap_or(count);
        let first = if wanted.input.is_some() { 0 } else { first_learner };
        for index in (first..count).rev() {
            let (earlier, rest) = self.links.split_at_mut(index);
            let Link { kernel, output } = &mut rest[0];
            let seen = Seen { input: earlier.last().map_or(input, |link| &link.output), output };
            let [incoming, outgoing] = &mut self.gradients;
            let downstream = if index > first { Some(outgoing) } else { wanted.input.take() };
            let upstream = if index + 1 == count { upstream } else { incoming };
            kernel.backward(
                context,
                seen,
                upstream,
                Wanted { parameters: wanted.parameters.as_deref_mut(), input: downstream },
            );
            self.gradients.swap(0, 1);
        }
    }

    pub fn tangent(&mut self, context: Context, input: &[f32], motion: Motion) -> Vec<f32> {
        let (mut rate, mut next_rate) = (motion.input.to_vec(), Vec::new());
        let mut input = input;
        for Link { kernel, output } in &mut self.links {
            kernel.tangent(context, Seen { input, output }, Motion { input: &rate, ..motion }, &mut next_rate);
            std::mem::swap(&mut rate, &mut next_rate);
            input = output;
        }
        rate
    }
}
