//! Every kind of layer, in a policy's file, alone, compiled, in C and in onnxruntime, against the `cpu` back end.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::process::{Command, Stdio};

use approx::assert_relative_eq;
use autodidact_runtime::program::{InputKind, Program};
use ndarray::Array2;
use serde_json::json;

use super::{Buffers, Layers, Standalone};
use crate::approximation::checks::samples::{Sample, sample_networks};
use crate::approximation::{Approximation, Inputs};
use crate::compiler::{Builder, c, operators};
use crate::environments::{Action, Observation, Space};
use crate::onnx::{DataType, Graph};
use crate::random::Random;

/// An exported network, and one episode with what the `cpu` back end makes of it.
struct Case {
    name: &'static str,
    network: Standalone,
    episode: Vec<Observation>,
    outputs: Vec<f32>,
    hidden_state: Vec<f32>,
}

fn cases() -> impl Iterator<Item = Case> {
    sample_networks().unwrap().into_iter().filter(|(_, network)| network.inputs.is_empty()).map(|(name, network)| {
        let mut f = Approximation::builder(network.clone()).build().unwrap();
        let observations = Sample::new(&network, &mut Random::new(3)).unwrap().observations;
        let (start, first) = (Array2::zeros((1, f.memory_size())), vec![false; observations.len()]);
        let outputs = f.predict(Inputs::from(&observations).with_memory(&start, &first)).unwrap();
        let Standalone { layers, parameters, .. } = Standalone::of(None, &f, f.outputs()).unwrap();
        let stored: Layers = toml::Value::try_from(layers).unwrap().try_into().unwrap();
        Case {
            name,
            network: Standalone { parameters, ..Standalone::new(stored, &network.observation_space).unwrap() },
            episode: (0..observations.len()).flat_map(|row| observations.get(row)).collect(),
            outputs: outputs.into_iter().collect(),
            hidden_state: f.memory().into_iter().collect(),
        }
    })
}

impl Case {
    fn assert_gives(&self, outputs: &[f32], hidden_state: &[f32]) {
        println!("{}", self.name);
        assert_relative_eq!(outputs, &self.outputs[..], epsilon = 1e-5, max_relative = 1e-4);
        assert_relative_eq!(hidden_state, &self.hidden_state[..], epsilon = 1e-5, max_relative = 1e-4);
    }
}

#[test]
fn a_standalone_network_gives_what_a_batch_gives_and_allocates_nothing_even_on_a_new_thread() {
    for case in cases() {
        let Case { network, episode, .. } = &case;
        let (mut buffers, mut hidden_state) = (Buffers::default(), vec![0.0; network.hidden_state_size()]);
        // All the fields of a blank image are alike, so it needs the least room of any.
        let blank = Observation::zeros(episode[0].element(), episode[0].shape());
        network.predict(&blank, &mut hidden_state.clone(), &mut buffers);
        let (mut buffers, mut outputs) = (buffers.clone(), Vec::with_capacity(case.outputs.len()));
        let step = |seen| outputs.extend_from_slice(network.predict(seen, &mut hidden_state, &mut buffers));
        let act = || episode.iter().for_each(step);
        let counted = std::thread::scope(|scope| scope.spawn(|| allocation_counter::measure(act)).join().unwrap());
        assert_eq!(counted.count_total, 0, "{} allocates", case.name);
        case.assert_gives(&outputs, &hidden_state);
    }
}

#[test]
fn the_first_releases_layers_are_stored_as_they_were() {
    let (value, advantage) = (json!([{"kind": "dense", "outputs": 1}]), json!([{"kind": "constant", "outputs": 3}]));
    let stored = json!({
        "trunk": [
            {"kind": "convolution", "channels": 4, "kernel": 3, "stride": 2},
            {"kind": "norm"},
            {"kind": "activation", "function": "tanh"},
        ],
        "heads": [[{"kind": "dueling", "value": value, "advantage": advantage}]],
    });
    let layers: Layers = serde_json::from_value(stored.clone()).unwrap();
    let text = layers.network(&Space::bytes(&[1, 5, 5])).to_string();
    assert_eq!(text, "convolution(4, 3, 2), norm, tanh -> dueling([dense(1)], [constant(3, 0)])");
    assert_eq!(serde_json::to_value(layers).unwrap(), stored);
}

/// Runs each file on its episode, step by step, in a batch of two like rows.
const RUN_ONNX: &str = "
import json, sys
import numpy as np, onnx, onnxruntime
results = []
for path, steps in json.load(sys.stdin):
    onnx.checker.check_model(path, full_check=True)
    session, outputs, state = onnxruntime.InferenceSession(path), [], []
    ports = session.get_inputs()
    if ports[-1].name == 'hidden_state':
        state = [np.zeros((2, ports[-1].shape[1]), np.float32)]
    for parts in steps:
        given = [np.float32([part, part]).reshape(2, *port.shape[1:]) for part, port in zip(parts, ports)]
        output, *state = session.run(None, {port.name: values for port, values in zip(ports, given + state)})
        outputs += output[1].tolist()
    results.append([outputs, state[0][1].tolist() if state else []])
print(json.dumps(results))
";

/// What a Python script prints for this input. It is `None`, after saying that the test is skipped, unless Python has onnxruntime.
fn run_python<T: serde::de::DeserializeOwned>(arguments: &[&str], input: &[serde_json::Value]) -> Option<T> {
    let python = || Command::new(crate::environments::python());
    if !python().args(["-c", "import onnx, onnxruntime"]).output().is_ok_and(|output| output.status.success()) {
        assert!(std::env::var_os("CI").is_none(), "CI lacks onnxruntime");
        crate::error::say(format!("SKIPPED {}: it needs Python with onnxruntime", std::thread::current().name()?));
        return None;
    }
    let mut child = python().args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(&serde_json::to_vec(input).unwrap()).unwrap();
    Some(serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap())
}

/// A program whose axes are a network's outputs, and then its hidden state. It takes each part by its index.
fn compile(network: &Standalone, parts: &[Observation]) -> Program {
    let (graph, mut builder, mut arrays, size) =
        (Graph::default(), Builder::default(), HashMap::new(), network.hidden_state_size());
    let port = |(index, part): (usize, &Observation)| graph.input(&index.to_string(), DataType::Float32, part.shape());
    let (ports, state) = (Vec::from_iter(parts.iter().enumerate().map(port)), builder.state(&[1, size]));
    for port in &graph.contents().inputs {
        let input = builder.input(&port.name, InputKind::Floats, port.sizes().iter().product());
        arrays.insert(port.name.clone(), builder.reshape(&input, &port.sizes()));
    }
    arrays.insert("state".to_owned(), state.clone());
    let (outputs, next) =
        network.to_onnx(&ports, (size > 0).then(|| graph.input("state", DataType::Float32, &[size]))).unwrap();
    let both = outputs.beside(next.as_slice());
    operators::compile(&graph, &mut builder, &mut arrays).unwrap();
    next.inspect(|next| builder.copy(&arrays[&next.name], &state));
    builder.finish(None, Some(&arrays[&both.name])).unwrap()
}

#[test]
fn a_compiled_network_and_its_c_give_what_a_batch_gives() {
    let (folder, cases, mut jobs) = (tempfile::tempdir().unwrap(), Vec::from_iter(cases()), Vec::new());
    let check = |case: &Case, rows: Vec<Vec<f32>>| {
        let split = case.network.outputs();
        case.assert_gives(
            &Vec::from_iter(rows.iter().flat_map(|row| row[..split].to_vec())),
            &rows[rows.len() - 1][split..],
        );
    };
    for (index, case) in cases.iter().enumerate() {
        let space = &case.network.plan.observation_space;
        let split = |seen: &Observation| match space.parts().len() {
            0 => vec![seen.clone()],
            count => Vec::from_iter((0..count).map(|index| space.part_at(index, seen))),
        };
        let program = compile(&case.network, &split(&case.episode[0]));
        let named = |seen| {
            BTreeMap::from_iter(
                (0..).map(|index: usize| index.to_string()).zip(split(seen).iter().map(Observation::to_vec)),
            )
        };
        let steps = Vec::from_iter(case.episode.iter().map(named));
        let mut policy = autodidact_runtime::Policy::from_bytes(&program.to_bytes().unwrap()).unwrap();
        let act = |step: &BTreeMap<String, Vec<f32>>| {
            let parts = Vec::from_iter(step.iter().map(|(name, values)| (name.as_str(), values.into())));
            policy.act_on_parts(&parts, None).unwrap().axes().to_vec()
        };
        check(case, steps.iter().map(act).collect());
        let (source, printer) = (folder.path().join(format!("{index}/policy.c")), c::Printer::new(&program, "policy"));
        std::fs::create_dir(folder.path().join(index.to_string())).unwrap();
        std::fs::write(&source, printer.source(""))
            .and_then(|()| std::fs::write(source.with_extension("h"), printer.header("")))
            .unwrap();
        jobs.push(json!([source, [steps]]));
    }
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/python/c_policy.py");
    let Some(results) = run_python::<Vec<Vec<Action>>>(&[script], &jobs) else { return };
    assert_eq!(results.len(), cases.len());
    cases
        .iter()
        .zip(results)
        .for_each(|(case, actions)| check(case, actions.iter().map(|own| own.axes().to_vec()).collect()));
}

#[test]
fn onnxruntime_gives_what_a_batch_gives() {
    let (folder, cases) = (tempfile::tempdir().unwrap(), Vec::from_iter(cases()));
    // A dictionary of floats can be given whole, as well as part by part.
    let has_parts = |case: &Case| !case.network.plan.observation_space.parts().is_empty();
    let can_be_whole = |case: &&Case| has_parts(case) && !case.network.plan.observation_space.has_bytes_among_parts();
    let whole = cases.iter().filter(can_be_whole).map(|case| (case, false));
    let cases = Vec::from_iter(cases.iter().map(|case| (case, has_parts(case))).chain(whole));
    let jobs = cases.iter().map(|&(Case { name, network, episode, .. }, is_split)| {
        let (graph, size, path) =
            (Graph::default(), network.hidden_state_size(), folder.path().join(format!("{name} {is_split}")));
        let space = &network.plan.observation_space;
        let split = |seen| Vec::from_iter((0..space.parts().len()).map(|index| space.part_at(index, seen)));
        let steps = Vec::from_iter(episode.iter().map(|seen| if is_split { split(seen) } else { vec![seen.clone()] }));
        let port = |(index, part): (usize, &Observation)| {
            graph.input(&format!("part{index}"), DataType::Float32, part.shape())
        };
        let parts = Vec::from_iter(steps[0].iter().enumerate().map(port));
        let (outputs, next) = network
            .to_onnx(&parts, (size > 0).then(|| graph.input("hidden_state", DataType::Float32, &[size])))
            .unwrap();
        outputs.output("outputs", DataType::Float32, &[network.outputs()]);
        next.inspect(|next| next.output("next_hidden_state", DataType::Float32, &[size]));
        std::fs::write(&path, graph.finish(name).unwrap()).unwrap();
        json!([path, Vec::from_iter(steps.iter().map(|parts| Vec::from_iter(parts.iter().map(Observation::to_vec))))])
    });
    let Some(results) = run_python::<Vec<[Vec<f32>; 2]>>(&["-c", RUN_ONNX], &Vec::from_iter(jobs)) else { return };
    assert_eq!(results.len(), cases.len());
    for ((case, _), [outputs, hidden_state]) in cases.iter().zip(results) {
        case.assert_gives(&outputs, &hidden_state);
    }
}
