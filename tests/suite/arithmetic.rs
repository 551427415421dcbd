//! Gradients that pass through several networks, and layers that are a user's own arithmetic.

use approx::assert_relative_eq;
use autodidact::agents::{Agent, Algorithm, CommonHyperparameters, DqnHyperparameters, Setup};
use autodidact::approximation::{Approximation, Inputs, Layer, Network, Target};
use autodidact::checkpoint::{Archive, Checkpoint};
use autodidact::environments::probes::{Kind, Probe};
use autodidact::environments::{self, Actions, Observations, Space, States, Transitions};
use autodidact::losses::{Variable, backpropagate};
use autodidact::ndarray::{Array2, array, s};
use autodidact::policies::{Actor, Decision};
use autodidact::presets::{PresetBuilder, classic_control};
use autodidact::random::Random;
use autodidact::{Device, Experiment, Preset, Result};

use crate::exports::Exports;
use crate::support::{model_bytes, quick, silent};

#[path = "../../examples/latent_model.rs"]
#[allow(dead_code)]
mod example;

fn devices() -> impl Iterator<Item = Device> {
    [Device::Cpu, Device::TorchCpu].into_iter().take(1 + usize::from(cfg!(feature = "torch")))
}

fn network(inputs: usize, trunk: &[&str]) -> Network {
    Network::new(&Space::vector(inputs), trunk.iter().map(|text| text.parse().unwrap()))
}

fn normal(shape: (usize, usize), seed: u64) -> Array2<f32> {
    let mut random = Random::new(seed);
    Array2::from_shape_simple_fn(shape, || random.normal())
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f32]) {
    let norm = |values: &mut dyn Iterator<Item = f32>| values.map(|value| value * value).sum::<f32>().sqrt();
    let (error, size) =
        (norm(&mut found.iter().zip(expected).map(|(a, b)| a - b)), norm(&mut expected.iter().copied()));
    assert!(found.len() == expected.len() && size > 0.0 && error < 1e-4 * size, "off by {error} of {size}");
}

#[test]
fn a_network_that_is_applied_twice_has_its_worked_gradient() {
    for device in devices() {
        let linear = || {
            Approximation::builder(network(1, &["dense(1)"])).device(device).target(Target::copy(9)).build().unwrap()
        };
        let (mut f, mut g, x) = (linear(), linear(), Observations::from(&array![[3.0]]));
        f.set_parameters(&[2.0, 1.0]).unwrap();
        g.set_parameters(&[10.0, 0.0]).unwrap();
        // g(f(f(x))) = 10 (w² x + w b + b), whose slopes are 10 (2 w x + b) and 10 (w + 1).
        let loss = backpropagate([&mut f, &mut g], |[f, g]| {
            let once = f.apply(&x);
            g.frozen().apply(f.apply(once)) + f.target().apply(once) - f.target().apply(once.detach())
        });
        assert_relative_eq!(loss.unwrap().value, 150.0, epsilon = 1e-4);
        assert_eq!([f.gradients().unwrap(), g.gradients().unwrap()], [[130.0, 30.0], [0.0, 0.0]]);
    }
}

#[test]
fn steps_that_hand_on_their_hidden_state_have_the_gradient_of_the_whole_sequence() {
    let (steps, first, weights) = (normal((6, 3), 0), [false, false, false, true, false, false], normal((6, 4), 1));
    for trunk in [&["gru(4)"][..], &["lstm(4)"], &["lstm(3)", "tanh", "gru(5)", "dense(4)"]] {
        let gradients = Vec::from_iter(devices().flat_map(|device| [(device, 1), (device, 2), (device, 3)]).map(
            |(device, span)| {
                let mut f = Approximation::builder(network(3, trunk)).device(device).build().unwrap();
                let start = network(3, &[&format!("dense({})", f.memory_size())]);
                let mut start = Approximation::builder(start).device(device).build().unwrap();
                backpropagate([&mut start, &mut f], |[start, f]| {
                    let mut hidden = start.apply(&Observations::from(&normal((2, 3), 2)));
                    let mut total = hidden.lift(0.0);
                    for rows in (0..6).step_by(2 * span).map(|row| row..(row + 2 * span).min(6)) {
                        let [outputs, next] = f
                            .with_memory(hidden, &first[rows.clone()])
                            .apply_recurrent(total.lift(&steps).rows(rows.clone()));
                        (total, hidden) = (total + (outputs * &weights.slice(s![rows, ..]).to_owned()).sum(), next);
                    }
                    total + hidden.square().sum()
                })
                .unwrap();
                [start.gradients().unwrap(), f.gradients().unwrap()]
            },
        ));
        for found in &gradients {
            (0..2).for_each(|network| assert_close(&found[network], &gradients[gradients.len() - 1][network]));
        }
    }
}

#[test]
fn named_inputs_get_their_gradients_with_threads_too() {
    let critic = network(3, &["dense(300)", "tanh"])
        .with_input("goal", 2)
        .with_actions(1)
        .head([Layer::dense(200), Layer::dense(1)]);
    let (states, mut found) = (Observations::from(&normal((100, 3), 0)), Vec::new());
    for (device, threads) in devices().map(|device| (device, 1)).chain([(Device::Cpu, 3)]) {
        let build = |network: &Network| {
            Approximation::builder(network.clone()).device(device).threads(threads).build().unwrap()
        };
        let (mut source, mut critic) = (build(&network(3, &["dense(6)"])), build(&critic));
        let (all, mut outputs) = (source.predict(&states).unwrap(), Array2::zeros((0, 0)));
        backpropagate([&mut source, &mut critic], |[source, critic]| {
            let all = source.apply(&states);
            let values = critic.with("goal", all.columns(3..5)).apply((all.columns(0..3), all.columns(5..6)));
            outputs = values.to_array();
            values.square()
        })
        .unwrap();
        let [features, goals, actions] = [0..3, 3..5, 5..6].map(|columns| all.slice(s![.., columns]).to_owned());
        let plain =
            critic.predict(Inputs::from((&Observations::from(&features), &actions)).with("goal", &goals)).unwrap();
        assert_eq!(outputs, plain);
        // The last six are the biases, one for each column that the critic reads.
        assert!(source.gradients().unwrap()[18..].iter().all(|&slope| slope != 0.0));
        found.push([source.gradients().unwrap(), critic.gradients().unwrap()]);
    }
    found.iter().for_each(|own| (0..2).for_each(|network| assert_close(&own[network], &found[0][network])));
}

#[test]
fn a_wrong_shape_in_a_loss_names_both_shapes_and_changes_no_gradient() {
    let build = |name, network| Approximation::builder(network).name(name).build().unwrap();
    let (mut f, states) = (build("f", network(3, &["dense(4)"])), Observations::from(&normal((5, 3), 0)));
    let mut q = build("q", network(4, &["implicit_quantiles(2, dense(1))"]).with_actions(2).head([Layer::dense(1)]));
    for (case, cause) in [
        "`f` takes observations of f32 (3), and was given 5 of f32 (4)",
        "`q` takes actions of (5, 2) with these observations, and was given (5, 4)",
        "`q` takes actions of (5, 2) with these observations, and was given (4, 2)",
        "`q` takes actions of (5, 2) with these observations, and was given none",
        "`q` takes no action; did you mean `actions`?",
        "`q` gives gradients for actions and for vectors, not for its fractions",
        "a loss cannot combine the shapes (5, 4) and (5, 3)",
        "a loss must be one number or a column, not (5, 4); take its mean",
        "a loss cannot clamp from 1 to -1; the lower bound comes first",
        "`f` has no recurrent layer; use `apply`",
        "the loss does not depend on any of its networks",
    ]
    .into_iter()
    .enumerate()
    {
        let error = backpropagate([&mut f, &mut q], |[f, q]| {
            let (z, a) = (f.apply(&states), f.apply(&states).columns(0..2));
            match case {
                0 => f.apply(z).sum(),
                1 => q.apply((z, z)),
                2 => q.apply((z, a.rows(0..4))),
                3 => q.apply(z),
                4 => q.with("action", a).apply(z),
                5 => q.with("fractions", a.sigmoid()).apply((z, a)),
                6 => (z - z.columns(0..3)).sum(),
                7 => z,
                8 => z.clamp(1.0, -1.0).sum(),
                9 => f.apply_recurrent(&states)[1].sum(),
                _ => q.target().apply((z, a)),
            }
        });
        assert_eq!(error.unwrap_err().to_string(), cause);
        assert!([&f, &q].iter().all(|network| network.gradients().unwrap().iter().all(|&slope| slope == 0.0)));
    }
}

#[test]
fn a_layer_of_arithmetic_has_its_worked_values_and_says_why_it_does_not_fit() {
    let prelu =
        Layer::arithmetic_with([vec![Layer::constant(1, 0.25)]], |x, [slope]| x.relu() + slope * x.min(0.0)).unwrap();
    let softmax = Layer::arithmetic(|x| x.group_softmax(2) * &array![[1.0, 10.0]]).unwrap();
    for layer in [&prelu, &softmax] {
        assert_eq!(layer.to_string().parse::<Layer>().unwrap(), *layer);
    }
    for device in devices() {
        let network = Network::new(&Space::vector(2), [prelu.clone(), softmax.clone()]);
        let mut f = Approximation::builder(network).device(device).build().unwrap();
        let outputs = f.forward(&Observations::from(&array![[-4.0 * 3_f32.ln(), 0.0]])).unwrap();
        assert_relative_eq!(outputs.as_slice().unwrap(), &[0.25, 7.5][..], epsilon = 1e-5);
        f.backward(&array![[1.0, 0.0]]).unwrap();
        assert_relative_eq!(f.gradients().unwrap()[0], -0.75 * 3_f32.ln(), epsilon = 1e-5);
    }

    type Written = for<'t> fn(Variable<'t>) -> Variable<'t>;
    let cases: [(Written, &str); 11] = [
        (
            |x| x * &array![[1.0, 2.0, 3.0]],
            "layer trunk.1, tried on 2 rows: a layer's arithmetic cannot combine the shapes (2, 4) and (1, 3)",
        ),
        (|x| x.group_means(3), "cannot split 4 numbers into groups of 3"),
        (|x| x.columns(2..2), "gives no numbers"),
        (|x| x.lift(1.0), "does not depend on its input"),
        (|x| x.huber(-1.0), "the threshold -1, which must be 0 or more"),
        (|x| x.columns(0..x.shape().1 - 1) * x.exp().to_array()[[0, 0]], "treats each row alone"),
        (|x| x - x.mean(), "treats each row alone"),
        (|x| x.map(|x| (x, 1.0)), "cannot use `shape`, `to_array`, `map`"),
        (|x| x * &vec![1.0, 2.0], "must be a number or one row, not (2, 1)"),
        (|x| x * f32::NAN, "is not a finite number"),
        (|x| (0..100).fold(x, |x, _| x * x), "has over 1000 terms or 24 levels"),
    ];
    for (written, cause) in cases {
        let outputs = Layer::arithmetic(written)
            .and_then(|own| Network::new(&Space::vector(1), [Layer::dense(4), own]).outputs());
        assert!(outputs.as_ref().is_err_and(|error| error.to_string().contains(cause)), "{outputs:?}");
    }
    let error = "arithmetic(mul(x, x2), dense(3), dense(3))".parse::<Layer>().unwrap_err().to_string();
    assert!(error.ends_with("never reads its branch `x1`"), "{error}");
    let error = "arithmetic(mul(x, sofplus(x)))".parse::<Layer>().unwrap_err().to_string();
    assert!(error.ends_with("has no `sofplus`; did you mean `softplus`?"), "{error}");
}

#[test]
fn a_nan_on_either_side_of_min_or_max_is_caught() {
    for device in devices() {
        for formula in ["min(x, ln(x))", "max(x, ln(x))", "min(ln(x), x)", "max(ln(x), x)"] {
            let layers = network(1, &[&format!("arithmetic({formula})"), "dense(1)"]);
            let error = Approximation::builder(layers)
                .device(device)
                .build()
                .unwrap()
                .predict(&Observations::from(&array![[-1.0]]));
            assert_eq!(error.unwrap_err().kind(), autodidact::ErrorKind::NonFinite, "{formula}");
        }
    }
}

#[test]
fn an_actor_refuses_an_encoder_that_does_not_fit_or_whose_head_could_be_meant() {
    let build = |network| Approximation::builder(network).build().unwrap();
    let with_encoder = |encoder| {
        let actor = Actor::new(&build(network(4, &["dense(2)"])), Decision::Values).unwrap();
        actor.with_encoder(&build(encoder)).map(drop).map_err(|error| error.to_string())
    };
    assert_eq!(with_encoder(network(7, &["dense(4)"]).head([Layer::dense(1)])), Ok(()));
    assert!(with_encoder(network(7, &["dense(5)"])).unwrap_err().ends_with("gives 5 features"));
    assert!(
        with_encoder(network(7, &["dense(4)"]).head([Layer::dense(4)])).unwrap_err().contains("either could be meant")
    );
}

/// Acts by a network on vectors as long as its `atoms`, whose second head has no parameters.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct OnVectors(DqnHyperparameters);

struct Untrained(Approximation);

impl Algorithm for OnVectors {
    fn common(&self) -> &CommonHyperparameters {
        &self.0
    }

    fn agent(self, _: &Setup) -> Result<Box<dyn Agent>> {
        let heads = network(self.0.atoms, &[]).head([Layer::dense(2)]).head([Layer::tanh()]).head([Layer::dense(1)]);
        Ok(Box::new(Untrained(Approximation::builder(heads).build()?)))
    }
}

impl Agent for Untrained {
    fn act(&mut self, states: &States) -> Result<Actions> {
        Ok(vec![0.into(); states.len()])
    }

    fn observe(&mut self, _: &Transitions) -> Result<()> {
        Ok(())
    }

    fn actor(&self) -> Result<Actor> {
        Actor::new(&self.0, Decision::Values)
    }

    fn updates(&self) -> u64 {
        0
    }
}

impl Checkpoint for Untrained {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.child("critic", &mut self.0)
    }
}

#[test]
fn only_a_network_that_takes_the_observations_is_exported() {
    let builder =
        classic_control::dqn().with_algorithm("own", OnVectors).env(&environments::named("CartPole-v1").unwrap());
    let policy = |inputs| builder.clone().set(inputs).build().unwrap().policy();
    assert!(policy("atoms=4").is_ok());
    let error = policy("atoms=16").unwrap_err().to_string();
    assert!(error.contains("takes f32 (16), and the observations are f32 (4)"), "{error}");
}

#[test]
#[ignore = "another test runs it"]
fn learns_wrongly() {
    let build = |name| Approximation::builder(network(1, &["dense(1)"])).name(name).build().unwrap();
    let (mut networks, x) = (["right", "unreached", "unstepped"].map(build), Observations::from(&array![[1.0]]));
    for _ in 0..1500 {
        backpropagate(networks.each_mut(), |[a, b, c]| a.apply(&x) + b.target().apply(&x) + c.apply(&x)).unwrap();
        networks[..2].iter_mut().try_for_each(Approximation::step).unwrap();
    }
}

#[cfg(all(unix, feature = "cli"))]
#[test]
fn a_step_with_no_gradient_and_gradients_with_no_step_get_one_warning_each() {
    let [program, arguments @ ..] = crate::support::own_program("arithmetic::learns_wrongly");
    let said = String::from_utf8(std::process::Command::new(program).args(arguments).output().unwrap().stderr).unwrap();
    let starts = [
        "warning: `unreached` takes a `step` with no gradient",
        "warning: `unstepped` has had 1000 gradients and no `step`",
    ];
    assert!(
        said.lines().count() == 2 && said.lines().zip(starts).all(|(line, start)| line.starts_with(start)),
        "{said}"
    );
}

/// Trains through a break, and holds the result against an unbroken run, its model's file and its exports.
fn assert_resumes_and_exports<H: Clone>(builder: PresetBuilder<H>) -> Preset {
    let (cartpole, mut exports) = (environments::named("CartPole-v1").unwrap(), Exports::default());
    let train = |folder: &std::path::Path, stop_at: u64| {
        let preset = quick(builder.clone()).steps(600).env(&cartpole).build().unwrap();
        let mut experiment =
            Experiment::builder(preset, &cartpole).run_dir(folder).checkpoint_every(100).quiet().build().unwrap();
        let crash = |progress: &autodidact::experiments::Progress| match progress.steps {
            steps if steps == stop_at => std::panic::resume_unwind(Box::new(())),
            _ => std::ops::ControlFlow::Continue(()),
        };
        experiment.train_with(autodidact::experiments::Budget::Steps(600), crash).unwrap();
        experiment.into_preset()
    };
    let (whole, broken) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| train(broken.path(), 350))).is_err());
    let mut preset = train(broken.path(), 0);
    assert!(preset.agent_mut().updates() > 0 && model_bytes(&preset) == model_bytes(&train(whole.path(), 0)));
    exports.add("own", &preset, &cartpole);
    exports.assert_all_agree();
    preset
}

#[test]
fn an_activation_of_a_users_own_learns_resumes_and_exports() {
    let mish = Layer::arithmetic(|x| x * x.softplus().tanh()).unwrap();
    let builder = classic_control::dqn()
        .set("hidden_layers=[]")
        .hyperparameters(move |h| h.layers = vec![Layer::dense(16), mish.clone()]);
    let probe = Probe::discrete(Kind::RewardByBoth);
    let mut experiment = silent(builder.clone().set("reward_scale=1").steps(6000), &probe.environment().unwrap());
    experiment.train(6000).unwrap();
    let mut preset = experiment.into_preset();
    for case in probe.cases(0.995) {
        let best =
            preset.agent_mut().values(std::slice::from_ref(&case.state)).unwrap().fold(f32::MIN, |a, &b| a.max(b));
        assert!((best - case.value).abs() < 0.05, "{best} is not {}", case.value);
    }

    // The model's file has the formula, so a program without the closure opens it.
    let (preset, folder) = (assert_resumes_and_exports(builder), tempfile::tempdir().unwrap());
    preset.save(folder.path().join("model")).unwrap();
    assert!(model_bytes(&Preset::load(folder.path().join("model")).unwrap()) == model_bytes(&preset));
}

#[test]
fn the_latent_model_learns_resumes_and_exports() {
    let builder = classic_control::dqn().set("minibatch_size=32").with_algorithm("latent_q", example::Settings);
    let mut experiment = silent(builder.clone().steps(15_000), &environments::named("CartPole-v1").unwrap());
    experiment.train(15_000).unwrap();
    // Random play scores about 22.
    let score = experiment.test(20).unwrap().mean();
    assert!(score > 100.0, "{score}");
    assert_resumes_and_exports(builder);
}

/// The reference is the same loss written straight in libtorch, with none of our layers or derivatives.
#[cfg(feature = "torch")]
#[test]
fn the_latent_models_gradients_match_libtorchs() {
    use autodidact::environments::VectorEnvironment;
    use autodidact::tch::{Kind, Tensor};

    let (cartpole, mut random) = (environments::named("CartPole-v1").unwrap(), Random::new(0));
    let (observations, actions) = (cartpole.observation_space(), cartpole.action_space());
    let mut replay = autodidact::memory::ReplayBuffer::new(observations, actions, 1000, 1, 0.9).unwrap();
    let mut environment = VectorEnvironment::new(&cartpole, 1, 0).unwrap();
    for _ in 0..300 {
        environment.step(vec![actions.sample(&mut random)]).unwrap();
        replay.store(environment.transitions()).unwrap();
    }
    let sequences = replay.sample_sequences(32, example::HORIZON, &mut random).unwrap();
    assert!(sequences.lengths.iter().any(|&length| length < example::HORIZON));

    for device in devices() {
        let mut networks = example::networks(observations, 2)
            .map(|(name, network)| Approximation::builder(network).name(name).device(device).build().unwrap());
        let found = example::backpropagate(&mut networks, &sequences).unwrap();

        let flat = networks
            .each_ref()
            .map(|network| Tensor::from_slice(&network.parameters().unwrap()).set_requires_grad(true));
        let apply = |index: usize, input: &Tensor| {
            let arrays = networks[index]
                .parameter_ranges()
                .map(|(_, range)| flat[index].narrow(0, range.start as i64, range.len() as i64));
            let [w1, b1, gain, bias, w2, b2] = <[Tensor; 6]>::try_from(Vec::from_iter(arrays)).unwrap();
            let hidden =
                (input.matmul(&w1.view([-1, 64])) + b1).layer_norm([64], Some(gain), Some(bias), 1e-5, false).relu();
            hidden.matmul(&w2.view([64, -1])) + b2
        };
        let encode =
            |states: &Observations| apply(0, &Tensor::from_slice(states.as_floats().unwrap()).view([32, 4])).tanh();
        let (mut latent, mut total) = (encode(&sequences.start.states), Tensor::from(0.0_f32));
        for step in &sequences.steps {
            let [rewards, discounts, weights] =
                [&step.rewards, &step.discounts, &step.weights].map(|column| Tensor::from_slice(column));
            let taken = Tensor::from_slice(&Vec::from_iter(step.actions.iter().map(|&action| action as i64)))
                .one_hot(2)
                .to_kind(Kind::Float);
            let next = encode(&step.next_states).detach();
            let target = rewards + discounts * apply(2, &next).max_dim(1, false).0.detach();
            let value_error = (apply(2, &latent) * &taken).sum_dim_intlist(1, false, Kind::Float) - target;
            latent = apply(1, &Tensor::cat(&[&latent, &taken], 1)).tanh();
            total += ((value_error.square() + (&latent - next).square().mean_dim(1, false, Kind::Float)) * weights)
                .mean(Kind::Float)
                / 5.0;
        }
        assert_relative_eq!(found.value, total.double_value(&[]) as f32, max_relative = 1e-5);
        for (network, expected) in networks.iter().zip(Tensor::run_backward(&[total], &flat, false, false)) {
            assert_close(&network.gradients().unwrap(), &Vec::<f32>::try_from(expected).unwrap());
        }
    }
}
