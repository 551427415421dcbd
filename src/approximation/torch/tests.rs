use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::Torch;
use crate::approximation::backend::{Backend, Pass, PassInput};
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
        let mut backend = Torch::new(Arc::clone(&plan), Device::TorchCpu, 1, Default::default()).unwrap();
        backend.is_exclusive = true;
        let batch = PassInput { rows: 1, observations: inputs, ..PassInput::default() };
        (0..5).for_each(|_| _ = backend.evaluate(Pass::Prediction, batch, true).unwrap());
    };
    std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(work)));
    assert_eq!(MOST.load(SeqCst), 1);
}
