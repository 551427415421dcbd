//! What each kind of layer computes, how it is written, and what it refuses, on every back end that is built.

use approx::assert_relative_eq;
use autodidact::Device;
use autodidact::approximation::{Approximation, Init, Inputs, Layer, Network};
use autodidact::environments::{Observation, Observations, Space};
use autodidact::ndarray::{Array2, Axis, array, s};
use autodidact::random::Random;

fn layers(texts: &[&str]) -> Vec<Layer> {
    texts.iter().map(|text| text.parse().unwrap()).collect()
}

fn on_each_device(space: &Space, trunk: &[&str]) -> Vec<Approximation> {
    let devices = [Device::Cpu, Device::TorchCpu].into_iter().take(1 + usize::from(cfg!(feature = "torch")));
    let builder = Approximation::builder(Network::new(space, layers(trunk)));
    devices.map(|device| builder.clone().device(device).build().unwrap()).collect()
}

#[track_caller]
fn assert_gives(space: &Space, trunk: &[&str], parameters: &[f32], observation: &Observation, expected: &[f32]) {
    for mut f in on_each_device(space, trunk) {
        f.set_parameters(parameters).unwrap();
        let outputs = f.predict(&Observations::stack([observation]).unwrap()).unwrap();
        assert_relative_eq!(outputs.as_slice().unwrap(), expected, epsilon = 1e-5);
    }
}

#[test]
fn layers_on_images_have_their_worked_values() {
    let space = Space::floats(&[1, 2, 2], -9.0, 9.0);
    let image = Observation::from_floats(&[1, 2, 2], vec![-1.0, -2.0, -3.0, -4.0]).unwrap();
    let after_a_copy = |layer, expected: &[f32]| {
        assert_gives(&space, &["convolution(1, 1, 1)", layer], &[1.0, 0.0], &image, expected);
    };
    after_a_copy("max_pool(2, 2)", &[-1.0]);
    after_a_copy("max_pool(2, 2, padding=1)", &[-1.0, -2.0, -3.0, -4.0]);
    after_a_copy("average_pool(2, 2)", &[-2.5]);
    after_a_copy("average_pool(2, 2, padding=1)", &[-0.25, -0.5, -0.75, -1.0]);
    after_a_copy("residual(max_pool(3, 1, padding=1))", &[-2.0, -3.0, -4.0, -5.0]);
    after_a_copy("concatenate([], relu)", &[-1.0, 0.0, -2.0, 0.0, -3.0, 0.0, -4.0, 0.0]);
    after_a_copy("concatenate(max_pool(2, 1), [])", &[-1.0, -1.0, -2.0, -3.0, -4.0]);
    // The kernel's rows are 1 2 and 3 4, and the bias is 10. Each window holds one corner.
    let padded = ["convolution(1, 2, 2, padding=1)"];
    assert_gives(&space, &padded, &[1.0, 2.0, 3.0, 4.0, 10.0], &image, &[6.0, 4.0, 4.0, 6.0]);
}

#[test]
fn a_relu_within_a_branch_leaves_what_the_other_branches_read() {
    let trunk = ["dense(1)", "concatenate(relu, residual(relu))"];
    assert_gives(&Space::vector(1), &trunk, &[1.0, 0.0], &[-3.0].into(), &[0.0, -3.0]);
}

#[test]
fn an_embedding_has_a_table_for_each_value_or_channel() {
    let tables = [1.0, 2.0, 3.0, 10.0, 20.0, 30.0];
    assert_gives(&Space::vector(2), &["embedding(3, 1)"], &tables, &[0.9999, 7.0].into(), &[2.0, 30.0]);
    assert_gives(&Space::vector(2), &["embedding(3, 1)"], &tables, &[-4.0, 0.0].into(), &[1.0, 10.0]);
    let cells = Observation::from_bytes(&[2, 1, 2], vec![0, 255, 1, 0]).unwrap();
    assert_gives(&Space::bytes(&[2, 1, 2]), &["embedding(3, 1)"], &tables, &cells, &[21.0, 13.0]);
    for mut f in on_each_device(&Space::vector(2), &["embedding(3, 1)", "tanh", "dense(2)"]) {
        let outputs = f.forward(&Observations::from(&array![[1.0, 2.0]])).unwrap();
        assert_eq!(f.input_gradient(&outputs).unwrap(), array![[0.0, 0.0]]);
    }
}

#[test]
fn a_sequence_gives_what_its_steps_give_when_the_hidden_state_is_carried() {
    let mut random = Random::new(0);
    let (steps, first) =
        (Array2::from_shape_simple_fn((8, 3), || random.normal()), [0, 1, 0, 0, 1, 0, 0, 0].map(|flag| flag == 1));
    let start = Array2::from_shape_simple_fn((2, 13), || random.normal());
    for mut f in on_each_device(&Space::vector(3), &["lstm(4)", "dense(6)", "gru(5)"]) {
        assert_eq!(f.memory_size(), 13);
        let whole = f.predict(Inputs::from(&Observations::from(&steps)).with_memory(&start, &first)).unwrap();
        let (end, mut memory) = (f.memory(), start.clone());
        for (step, rows) in steps.axis_chunks_iter(Axis(0), 2).enumerate() {
            let (rows, first) = (Observations::from(&rows.to_owned()), &first[2 * step..][..2]);
            let outputs = f.predict(Inputs::from(&rows).with_memory(&memory, first)).unwrap();
            assert!((outputs - whole.slice(s![2 * step..2 * step + 2, ..])).iter().all(|error| error.abs() < 1e-6));
            memory = f.memory();
        }
        assert_relative_eq!(memory.as_slice().unwrap(), end.as_slice().unwrap(), epsilon = 1e-6);
        let from_zeros = f.predict(&Observations::from(&steps)).unwrap();
        let is_alike = |row: usize| (&from_zeros.row(row) - &whole.row(row)).iter().all(|error| error.abs() < 1e-6);
        assert_eq!(std::array::from_fn(is_alike), first);

        let mut error = |start: Array2<f32>, first: &[bool]| {
            f.predict(Inputs::from(&Observations::from(&steps)).with_memory(&start, first)).unwrap_err().to_string()
        };
        assert_eq!(
            error(Array2::zeros((2, 4)), &first),
            "`network` takes hidden_state of (2, 13) with these observations, and was given (2, 4)"
        );
        assert!(error(Array2::zeros((3, 13)), &first).ends_with("8 observations, 3 sequences and 8 flags"));
        assert!(error(Array2::zeros((0, 13)), &first).ends_with("8 observations, 0 sequences and 8 flags"));
        assert!(error(start.clone(), &[]).ends_with("8 observations, 2 sequences and 0 flags"));
    }
}

#[cfg(feature = "torch")]
#[test]
fn the_lstm_and_the_gru_are_libtorchs_own() {
    use autodidact::tch::{Kind, Tensor};

    let mut random = Random::new(0);
    let steps = Array2::from_shape_simple_fn((6 * 2, 3), || random.normal());
    let flat = |tensor: &Tensor| Vec::<f32>::try_from(tensor.detach().flatten(0, -1)).unwrap();
    for (layer, gates) in [("lstm(4)", 16), ("gru(4)", 12)] {
        let mut f = on_each_device(&Space::vector(3), &[layer]).remove(0);
        let start = Array2::zeros((2, f.memory_size()));
        let outputs = f.forward(Inputs::from(&Observations::from(&steps)).with_memory(&start, &[false; 12])).unwrap();
        f.backward(&outputs).unwrap();

        let parameters = Tensor::from_slice(&f.parameters().unwrap()).set_requires_grad(true);
        let arrays = parameters.split_with_sizes([3 * gates, gates, 4 * gates, gates], 0);
        let matrix = |index: usize| arrays[index].view([-1, gates]).tr().contiguous();
        let weights = [matrix(0), matrix(2), arrays[1].shallow_clone(), arrays[3].shallow_clone()];
        let inputs = Tensor::from_slice(steps.as_slice().unwrap()).view([6, 2, 3]);
        let zeros = Tensor::zeros([1, 2, 4], (Kind::Float, inputs.device()));
        let (theirs, state) = if gates == 16 {
            let (theirs, h, c) = inputs.lstm(&[&zeros, &zeros], &weights.each_ref(), true, 1, 0.0, true, false, false);
            (theirs, Tensor::cat(&[h, c], 2))
        } else {
            inputs.gru(&zeros, &weights, true, 1, 0.0, true, false, false)
        };
        (theirs.square().sum(Kind::Float) / 2.0).backward();
        assert_relative_eq!(outputs.as_slice().unwrap(), &flat(&theirs)[..], epsilon = 1e-5);
        assert_relative_eq!(f.memory().as_slice().unwrap(), &flat(&state)[..], epsilon = 1e-5);
        assert_relative_eq!(&f.gradients().unwrap()[..], &flat(&parameters.grad())[..], epsilon = 1e-5);
    }
}

#[test]
fn every_layer_is_written_as_it_is_read() {
    let (dense, relu) = (Layer::dense, Layer::relu);
    for (text, layer) in [
        (
            "dense(2, init=orthogonal(0.01), biases=[1, -0.5])",
            dense(2).init(Init::Orthogonal(0.01)).biases([1.0, -0.5]),
        ),
        ("noisy(3, 0.5, init=zero)", Layer::noisy(3, 0.5).init(Init::Zero)),
        ("convolution(16, 3, 1, padding=1)", Layer::convolution(16, 3, 1).padding(1)),
        ("max_pool(3, 2)", Layer::max_pool(3, 2)),
        ("average_pool(3, 2, padding=1)", Layer::average_pool(3, 2).padding(1)),
        ("embedding(11, 8)", Layer::embedding(11, 8)),
        (
            "residual(norm, lstm(4), gru(4), tanh)",
            Layer::residual([Layer::norm(), Layer::lstm(4), Layer::gru(4), Layer::tanh()]),
        ),
        ("concatenate([], [dense(1), relu])", Layer::concatenate([vec![], vec![dense(1), relu()]])),
        ("dueling([constant(1, -2)], [dense(3)])", Layer::dueling([Layer::constant(1, -2.0)], [dense(3)])),
        (r#"parts(arm.Grip=[], "a \"b\""=[relu])"#, Layer::parts([("arm.Grip", vec![]), ("a \"b\"", vec![relu()])])),
    ] {
        assert_eq!((text.parse::<Layer>().unwrap(), layer.to_string().as_str()), (layer.clone(), text));
        assert_eq!(serde_json::to_value(&layer).unwrap(), text);
        assert_eq!(toml::Value::from(text).try_into::<Layer>().unwrap(), layer);
    }
    for (typed, clean) in [
        (" ReLU( ) \r\n", "relu"),
        ("Convolution (Stride = 2, 8, kernel=3, 1,)", "convolution(8, 3, 2, padding=1)"),
        ("residual([relu,\n\tdense(4)])", "residual(relu, dense(4))"),
        ("parts('my goal' = dense(4))", "parts(\"my goal\"=[dense(4)])"),
    ] {
        assert_eq!(typed.parse::<Layer>().unwrap().to_string(), clean);
    }
}

#[test]
fn faulty_text_is_refused_with_its_cause() {
    let deep = "residual(".repeat(100_000);
    for (text, cause) in [
        ("", "expected a name, a number or `[` at the end"),
        ("dnese(4)", "the layer `dnese(4)`: unknown layer `dnese`; did you mean `dense`?"),
        ("dense", "`dense` lacks its `outputs`"),
        ("dense(-4)", "`outputs` of `dense`: `-4` is not a whole number"),
        ("dense(4", "expected `,` or `)` at the end"),
        ("dense(4), relu", "expected the end of the layer before `, relu`"),
        ("dense(4, padding=1)", "`dense` has no place for `padding=1`; it takes outputs, init, biases"),
        ("dense(4, init=xavier)", "`xavier` is not `uniform`, `zero` or `orthogonal(gain)`"),
        ("relu(1)", "`relu` has no place for `1`"),
        ("constant(1, nan)", "`nan` is not a finite number"),
        ("[relu]", "`[relu]` is a list, where one layer is needed"),
        ("parts(dense(4))", "as in `parts(goal=[dense(64), relu])`"),
        ("custom(mine)", "give it to the preset with `.trunk(role, trunk)`"),
        (&deep, "…`: layers lie more than 16 deep within others, which is the limit"),
    ] {
        let error = text.parse::<Layer>().unwrap_err().to_string();
        assert!(error.ends_with(cause) && error.len() < 250, "{error}");
    }
}

#[test]
fn layers_that_do_not_fit_are_refused_with_their_cause() {
    let (huge, deep) = (usize::MAX, format!("{}dense(5){}", "concatenate(".repeat(17), ")".repeat(17)));
    for (trunk, cause) in [
        (&["dense(4)", "max_pool(2, 2)"][..], "layer trunk.1 is given a vector of 4"),
        (&["convolution(4, 9, 1, padding=1)"], "kernel 9 and stride 1 does not fit an image of 5×6"),
        (&["convolution(4, 2, 1, padding=2)"], "it must be less than its kernel"),
        (&["max_pool(3, 1, padding=2)"], "it can be half its kernel at most"),
        (&[&format!("max_pool({huge}, 1, padding={huge})")], "is wider than an image of 5×6"),
        (&["average_pool(2, 0)"], "does not fit"),
        (&["residual(convolution(2, 3, 1))"], "takes an image of (2, 5, 6), and its layers give an image of (2, 3, 4)"),
        (&["dense(4)", "residual(dense(5))"], "end them with `dense(4)`"),
        (&["concatenate"], "has no branch"),
        (&["relu", "embedding(4, 4)"], "comes first"),
        (&["embedding(0, 4)"], "`the size of a layer` is 0"),
        (&[&format!("lstm({huge})")], "it must be from 1 to 1048576"),
        (&["parts(image=[dense(4)])"], "needs a dictionary observation, not u8 (2, 5, 6)"),
        (&[&deep], "more than 16 deep"),
    ] {
        let error = Network::new(&Space::bytes(&[2, 5, 6]), layers(trunk)).outputs().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_default_init_reaches_nested_layers_that_name_none() {
    let block = layers(&["residual(dense(4), dense(4, init=zero), concatenate(gru(4)))"]).remove(0);
    let block = block.default_init(Init::Orthogonal(2.0));
    let text = "residual(dense(4, init=orthogonal(2)), dense(4, init=zero), concatenate([gru(4, init=orthogonal(1))]))";
    assert_eq!(block.to_string(), text);
    let critic = Network::new(&Space::vector(4), [block]).with_actions(1).head([Layer::dense(1)]);
    assert_eq!(
        Approximation::builder(critic).build().unwrap().describe(),
        "residual(dense(4), dense(4), concatenate([gru(4)])) + actions -> dense(1) (166 parameters)"
    );
}

#[test]
fn each_part_goes_to_its_own_encoder_in_the_order_named() {
    let parts = [("view", Space::bytes(&[1, 1, 3])), ("goal", Space::vector(2)), ("unused", Space::discrete(2))];
    let (space, view) = (Space::dictionary(parts), Observation::from_bytes(&[1, 1, 3], vec![0, 51, 255]).unwrap());
    let seen =
        space.observation([("view", view), ("goal", [4.0, -5.0].into()), ("unused", Observation::one_hot(0, 2))]);
    let trunk = ["parts(goal=relu, view=convolution(1, 1, 1))"];
    assert_gives(&space, &trunk, &[10.0, 1.0], &seen.unwrap(), &[4.0, 0.0, 1.0, 3.0, 11.0]);
    for (trunk, cause) in [
        ("dense(4)", "start the layers with `parts(view=[..], goal=[..], unused=[..])`"),
        ("parts(gaol=dense(4))", "the observation has no part `gaol`; did you mean `goal`?"),
        ("parts(goal=max_pool(2, 2))", "the part `goal`: pooling needs images"),
        ("parts(goal=parts(goal=dense(4)))", "comes first in the trunk"),
    ] {
        let error = Network::new(&space, layers(&[trunk])).outputs().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn batch_norm_standardises_by_the_batch_in_learning_and_by_its_running_statistics_in_acting() {
    let batch = Observations::from(&array![[9.0], [11.0]]);
    let [mut plain, mut renormalised] = [Layer::batch_norm(), Layer::batch_renorm(0)].map(|layer| {
        Approximation::builder(Network::new(&Space::vector(1), [layer])).weight_decay(1.0).build().unwrap()
    });
    let assert_near = |found: Array2<f32>, expected: [f32; 2]| {
        assert!(found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 0.01), "{found}");
    };
    assert_near(plain.forward(&batch).unwrap(), [-1.0, 1.0]);
    // The running mean is now 0.1, and the correction of a mean stops at five deviations.
    assert_near(plain.predict(&batch).unwrap(), [8.9, 10.9]);
    assert_near(renormalised.forward(&batch).unwrap(), [4.0, 6.0]);
    plain.step().unwrap();
    assert_eq!(plain.parameters().unwrap(), [0.999, 0.0, 0.099999994, 1.0, 1.0]);
}

#[test]
fn two_chosen_settings_of_which_one_would_be_ignored_are_refused_by_name() {
    let catch = autodidact::environments::named("Catch").unwrap();
    let build = |settings: &[&str]| {
        let builder = autodidact::presets::atari::a2c().env(&catch).set("resize=18").set("hidden_layers=[4]");
        settings.iter().fold(builder, |builder, setting| builder.set(setting)).build()
    };
    let (layers, convolutions) = ("layers=[\"convolution(2, 6, 6)\"]", "convolutions=[[3, 6, 6]]");
    for (settings, cause) in [
        ([layers, convolutions], "`layers` takes the place of `convolutions`"),
        ([convolutions, layers], "`layers` takes the place of `convolutions`"),
        ([convolutions, "fit_convolutions=true"], "`convolutions` takes the place of `fit_convolutions`"),
    ] {
        let error = build(&settings).unwrap_err().to_string();
        assert!(error.starts_with(cause), "{error}");
    }
    // The preset's own convolutions give way, and a stored run's settings open whatever they hold.
    let stored = build(&[layers]).unwrap().config().replace("[[32, 8, 4]", "[[31, 8, 4]");
    let file = autodidact::presets::PresetFile::parse("config.toml", &stored).unwrap();
    assert!(stored.contains("[[31,") && autodidact::presets::atari::a2c().env(&catch).file(&file).build().is_ok());
}
