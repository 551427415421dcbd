//! MPS has one command stream for the whole process, and two threads that use it at once crash it.

use crate::Result;
use crate::approximation::backend::{Backend, Backward, Batch, Buffer, Outputs, Pass};
use crate::approximation::device::runtime::lock_mps;
use crate::approximation::optimizer::OptimizerStep;

/// A back end whose every call waits until no other such back end is at work.
pub(super) struct OneAtATime<B>(Option<B>);

impl<B> OneAtATime<B> {
    pub fn new(backend: B) -> Self {
        Self(Some(backend))
    }

    fn in_turn<T>(&mut self, call: impl FnOnce(&mut B) -> T) -> T {
        let _turn = lock_mps();
        call(self.0.as_mut().expect("it is there until it is dropped"))
    }
}

impl<B: Backend> Backend for OneAtATime<B> {
    fn evaluate(&mut self, pass: Pass, batch: Batch) -> Result<Outputs> {
        self.in_turn(|backend| backend.evaluate(pass, batch))
    }

    fn backward(&mut self, request: Backward) -> Result<Vec<Vec<f32>>> {
        self.in_turn(|backend| backend.backward(request))
    }

    fn jacobian_vector_product(&mut self, direction: &[f32]) -> Result<Vec<f32>> {
        self.in_turn(|backend| backend.jacobian_vector_product(direction))
    }

    fn step(&mut self, step: OptimizerStep) -> Result<Option<f32>> {
        self.in_turn(|backend| backend.step(step))
    }

    fn move_target(&mut self, rate: f32) -> Result<()> {
        self.in_turn(|backend| backend.move_target(rate))
    }

    fn read(&mut self, buffer: Buffer) -> Result<Vec<f32>> {
        self.in_turn(|backend| backend.read(buffer))
    }

    fn write(&mut self, buffer: Buffer, values: &[f32]) -> Result<()> {
        self.in_turn(|backend| backend.write(buffer, values))
    }
}

/// Freeing a tensor uses the device too.
impl<B> Drop for OneAtATime<B> {
    fn drop(&mut self) {
        let _turn = lock_mps();
        self.0 = None;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;
    use crate::approximation::torch::Torch;
    use crate::approximation::{CustomTrunk, Device, Layer, Network};
    use crate::environments::Space;

    #[test]
    fn no_two_threads_are_inside_at_once() {
        static INSIDE: AtomicUsize = AtomicUsize::new(0);
        static MOST: AtomicUsize = AtomicUsize::new(0);
        let trunk = CustomTrunk::new("slow", |_, _| {
            tch::nn::func(|x| {
                MOST.fetch_max(INSIDE.fetch_add(1, SeqCst) + 1, SeqCst);
                std::thread::sleep(std::time::Duration::from_millis(5));
                INSIDE.fetch_sub(1, SeqCst);
                x.shallow_clone()
            })
        });
        let network = Network::new(&Space::vector(1), [Layer::custom(trunk), Layer::dense(1)]);
        let (plan, inputs) = (Arc::new(network.plan().unwrap()), bytemuck::bytes_of(&1.0_f32));
        let work = || {
            let mut backend =
                OneAtATime::new(Torch::new(Arc::clone(&plan), Device::TorchCpu, 1, Default::default()).unwrap());
            (0..5).for_each(|_| {
                _ = backend
                    .evaluate(Pass::Prediction, Batch { rows: 1, observations: inputs, ..Batch::default() })
                    .unwrap()
            });
        };
        std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(work)));
        assert_eq!(MOST.load(SeqCst), 1);
    }
}
