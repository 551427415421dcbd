//! The back end that compiles a graph's ONNX form, and adds what ONNX leaves to its caller: the frame stack, the hidden state and the checks.

use std::collections::HashMap;
use std::path::Path;

use autodidact_runtime::program::{Fault, Function, InputKind, Operation, Program};

use super::Policy;
use super::onnx::{HIDDEN_STATE, MASK, Results, add_steps};
use crate::checkpoint::write_atomically;
use crate::compiler::{Array, Builder, c, operators};
use crate::error::ensure;
use crate::onnx::{self, Tensor};
use crate::run_files::check_overwrite;
use crate::{Error, Result};

impl Policy {
    /// Writes the policy as C99, and beside it a header whose name ends in `.h`. Their public names begin with the file's, so
    /// `policy.c` has `policy_act`. The code keeps its own frame stack and hidden state, allocates nothing and needs only `math.h`.
    ///
    /// Its inputs are those of [`save_onnx`](Self::save_onnx) for one frame, as bytes or as floats. Discrete observations must
    /// therefore lie within ±16,777,216. A `.c` or `.h` file that is not an export is never replaced.
    pub fn save_c(&self, path: impl AsRef<Path>) -> Result<()> {
        let (path, header) = (path.as_ref(), path.as_ref().with_extension("h"));
        ensure!(
            path != header,
            "{} is the name of the header; give that of the source, which ends in .c",
            path.display()
        );
        for file in [path, &header] {
            check_overwrite(file, None)?;
            let is_ours = std::fs::read(file)
                .ok()
                .is_none_or(|text| text.is_empty() || text.starts_with(c::FIRST_LINE.trim_end().as_bytes()));
            ensure!(is_ours, "{} is not an exported policy, and would be lost; choose another name", file.display());
        }
        let (program, name) = (self.compile()?, path.file_stem().unwrap_or_default().to_string_lossy());
        let description = format!("A policy for {}, with {}.", self.environment_name(), self.describe_values());
        let printer = c::Printer::new(&program, &name);
        write_atomically(path, printer.source(&description).as_bytes())?;
        write_atomically(&header, printer.header(&description).as_bytes())
    }

    /// Writes the policy for the crate `autodidact-runtime`, which can do nothing but act, and so builds in seconds.
    pub fn save_compiled(&self, path: impl AsRef<Path>) -> Result<()> {
        check_overwrite(path.as_ref(), None)?;
        write_atomically(path.as_ref(), &self.compile()?.to_bytes().map_err(Error::invalid)?)
    }

    fn compile(&self) -> Result<Program> {
        let (graph, model, mut builder) = (&*self.graph, onnx::Graph::default(), Builder::default());
        let (space, frames) = (self.action_space(), graph.frames.settings.frame_stack);
        let Results { outputs, next_hidden_state, mask, actions } = add_steps(&model, graph, space.flags() > 0)?;
        // Each update copies an array to the state. They come last, so that a refused input changes nothing.
        let (has_started, mut updates, mut arrays) = (builder.state(&[1]), Vec::new(), HashMap::new());
        updates.push((builder.number(1.0), has_started.clone()));
        for port in &model.contents().inputs {
            let size = port.sizes().iter().product();
            let array = match port.name.as_str() {
                HIDDEN_STATE => builder.state(&[size]),
                MASK => builder.input(MASK, InputKind::Mask { is_needed: self.needs_mask() }, size),
                name if port.has_bytes() => builder.input(name, InputKind::Bytes, size / frames),
                name => {
                    let frame = builder.input(name, InputKind::Floats, size / frames);
                    builder.require_finite(&frame, Fault::NotFinite);
                    frame
                }
            };
            let array = match array.size() < size {
                true => stack(&mut builder, array, frames, &has_started, &mut updates),
                false => array,
            };
            arrays.insert(port.name.clone(), builder.reshape(&array, &port.sizes()));
        }
        operators::compile(&model, &mut builder, &mut arrays)?;
        let array = |tensor: Tensor| &arrays[&tensor.name];
        for options in space.flag_ranges() {
            let Some(mask) = mask.clone().map(array) else { break };
            let has_legal = builder.reduce(Operation::Reduce(Function::Max), &mask.slice(1, options), 1);
            builder.require(&has_legal, Fault::NoLegalAction);
        }
        builder.require_finite(array(outputs), Fault::Overflow);
        updates.extend(next_hidden_state.map(|next| (array(next).clone(), arrays[HIDDEN_STATE].clone())));
        let (conversion, mut axes) = (graph.conversions.actions.as_ref(), actions.axes.map(array).cloned());
        if let Some((values, own)) = axes.as_ref().zip(conversion.filter(|own| own.is_rounded.contains(&true))) {
            let flags = builder.constant(&[space.axes()], own.is_rounded.iter().map(|&flag| flag.into()).collect());
            let rounded = builder.map(Function::Round, &[values]);
            axes = Some(builder.map(Function::Select, &[&flags, &rounded, values]));
        }
        updates.iter().for_each(|(from, to)| builder.copy(from, to));
        let starts = conversion.map_or_else(|| vec![0; space.choice_sizes().count()], |own| own.starts.clone());
        builder.finish(actions.choices.map(|choices| (array(choices), &starts[..])), axes.as_ref())
    }
}

/// The episode's last so many frames, oldest first. Its first frame stands in for those before it.
fn stack(
    builder: &mut Builder,
    frame: Array,
    frames: usize,
    has_started: &Array,
    updates: &mut Vec<(Array, Array)>,
) -> Array {
    let kept = builder.state(&[frames - 1, frame.size()]);
    let older = builder.map(Function::Select, &[has_started, &kept, &frame]);
    let stack = builder.concatenate(0, &[older, frame]);
    updates.push((stack.slice(0, 1..frames), kept));
    stack
}
