//! What each fused loss saves: the time of a small network's update with that loss on the tape, as a ratio to the fused one.
//!
//!     cargo bench --bench tape

use std::time::Instant;

use autodidact::Result;
use autodidact::approximation::{Approximation, Layer, Network};
use autodidact::environments::{Observations, Space, State, Transition};
use autodidact::losses::{self, Experience, Variable};
use autodidact::ndarray::Array2;
use autodidact::policies::Distribution;
use autodidact::random::Random;

const ROWS: usize = 64;
const CHOICES: usize = 4;
/// The atoms, or the quantiles, of each action.
const ATOMS: usize = 32;
const ROUNDS: usize = 9;
const UPDATES: usize = 1000;

fn compare(
    name: &str,
    outputs: usize,
    fused: impl Fn(&Array2<f32>) -> Result<Array2<f32>>,
    written: impl for<'t> Fn(Variable<'t>) -> Variable<'t>,
) -> Result<()> {
    let layers = [Layer::dense(64), Layer::relu(), Layer::dense(64), Layer::relu(), Layer::dense(outputs)];
    let mut network = Approximation::builder(Network::new(&Space::vector(8), layers)).learning_rate(0.0).build()?;
    let states = Observations::from(&normal((ROWS, 8)));
    let taped = |outputs: &Array2<f32>| Ok(losses::differentiate(outputs, &written)?.gradient);
    let sample = network.predict(&states)?;
    assert!(
        (fused(&sample)? - taped(&sample)?).iter().all(|error| error.abs() < 1e-5),
        "the two forms of {name} differ"
    );

    let mut seconds = |gradient: &dyn Fn(&Array2<f32>) -> Result<Array2<f32>>| -> Result<f64> {
        let start = Instant::now();
        for _ in 0..UPDATES {
            let outputs = network.forward(&states)?;
            network.backward(&gradient(&outputs)?)?;
            network.step()?;
        }
        Ok(start.elapsed().as_secs_f64())
    };
    let mut ratios = (0..ROUNDS).map(|_| Ok(seconds(&taped)? / seconds(&fused)?)).collect::<Result<Vec<_>>>()?;
    ratios.sort_by(f64::total_cmp);
    println!("| `{name}` | {:.2} ({:.2} to {:.2}) |", ratios[ROUNDS / 2], ratios[0], ratios[ROUNDS - 1]);
    Ok(())
}

fn normal(shape: (usize, usize)) -> Array2<f32> {
    let mut random = Random::new(shape.1 as u64);
    Array2::from_shape_simple_fn(shape, || random.normal())
}

fn main() -> Result<()> {
    let (actions, ones) = (Vec::from_iter((0..ROWS).map(|row| row % CHOICES)), vec![1.0; ROWS]);
    let [targets, old] = [0, 1].map(|column| normal((ROWS, 2)).column(column).to_vec());
    let (samples, beliefs) = (normal((ROWS, ATOMS)), Array2::from_elem((ROWS, ATOMS), 1.0 / ATOMS as f32));
    let fractions = Array2::from_shape_fn((ROWS, ATOMS), |(_, place)| (place as f32 + 0.5) / ATOMS as f32);
    let state = State::first([0.0]);
    let steps =
        Vec::from_iter(actions.iter().map(|&action| Transition::new(state.clone(), action.into(), state.clone())));
    let steps = Vec::from_iter(&steps);
    let (policy, experience) = (Distribution::Categorical(CHOICES), Experience::new(&steps, &targets));

    fn entropy(logits: Variable) -> Variable {
        let logarithms = logits.log_softmax();
        -(logarithms * logarithms.exp()).row_sums()
    }
    fn pinball<'t>(z: Variable<'t>, samples: &Array2<f32>, fractions: &Array2<f32>) -> Variable<'t> {
        let errors = z.lift(samples).tile(ATOMS) - z.repeat(ATOMS);
        ((z.lift(fractions).repeat(ATOMS) - errors.is_negative()).abs() * errors.huber(1.0)).row_means()
    }

    println!("| Loss | An update's time on the tape, to fused (range) |\n|---|---|");
    let fused = |q: &Array2<f32>| Ok(losses::q_learning(q, &actions, &targets, &ones, 1.0)?.gradient);
    compare("q_learning", CHOICES, fused, |q| (q.pick(&actions) - &targets).huber(1.0) * &ones)?;
    let fused = |v: &Array2<f32>| Ok(losses::regression(v, &targets, 0.5)?.gradient);
    compare("regression", 2, fused, |v| (v - &targets).square().row_sums() * 0.5)?;
    let fused = |v: &Array2<f32>| Ok(losses::clipped_regression(v, &targets, &old, 0.2, 0.5)?.gradient);
    compare("clipped_regression", 1, fused, |v| {
        (v - &targets).square().max(((v - &old).clamp(-0.2, 0.2) + &old - &targets).square()) * 0.5
    })?;
    let fused = |z: &Array2<f32>| Ok(losses::categorical_q_learning(z, &actions, &beliefs, &ones)?.gradient);
    compare("categorical_q_learning", CHOICES * ATOMS, fused, |z| {
        -(z.pick_groups(&actions, ATOMS).log_softmax() * &beliefs).row_sums() * &ones
    })?;
    let fused =
        |z: &Array2<f32>| Ok(losses::quantile_q_learning(z, &fractions, &actions, &samples, &ones, 1.0)?.gradient);
    compare("quantile_q_learning", CHOICES * ATOMS, fused, |z| {
        pinball(z.pick_groups(&actions, ATOMS), &samples, &fractions) * ATOMS as f32 * &ones
    })?;
    let fused = |z: &Array2<f32>| Ok(losses::quantile_regression(z, ATOMS, &samples)?.gradient);
    compare("quantile_regression", ATOMS, fused, |z| pinball(z, &samples, &fractions))?;
    let fused = |logits: &Array2<f32>| Ok(losses::policy_gradient(&policy, logits, experience, 0.01)?.gradient);
    compare("policy_gradient", CHOICES, fused, |logits| {
        -logits.log_softmax().pick(&actions) * &targets - 0.01 * entropy(logits)
    })?;
    let fused =
        |logits: &Array2<f32>| Ok(losses::clipped_surrogate(&policy, logits, experience, &old, 0.2, 0.01)?.gradient);
    compare("clipped_surrogate", CHOICES, fused, |logits| {
        let ratio = (logits.log_softmax().pick(&actions) - &old).exp();
        -(ratio * &targets).min(ratio.clamp(0.8, 1.2) * &targets) - 0.01 * entropy(logits)
    })
}
