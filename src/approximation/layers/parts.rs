use super::concatenate;
use super::prelude::*;
use crate::environments::SEAT_PART;

impl Layer {
    /// As a network's first layer: an encoder for each of these parts of a dictionary observation. Their outputs are
    /// flattened and set side by side, in this order. A part that is not named is not read.
    pub fn parts<S: Into<String>, L: IntoIterator<Item = Layer>>(encoders: impl IntoIterator<Item = (S, L)>) -> Self {
        let encoder = |(part, layers): (S, L)| Encoder { part: part.into(), layers: kinds(layers) };
        Self(Kind::Parts(Parts { encoders: encoders.into_iter().map(encoder).collect() }))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parts {
    encoders: Vec<Encoder>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Encoder {
    part: String,
    layers: Vec<Kind>,
}

impl Blueprint for Parts {
    fn build(&self, graph: &mut Graph, name: &str, input: Flow) -> Result<Flow> {
        let (space, names) = (graph.input, Vec::from_iter(graph.input.parts().iter().map(|part| part.name())));
        ensure!(input == Flow::Observation { part: None }, "layer {name} is `parts`, which comes first in the trunk");
        ensure!(!names.is_empty(), "`parts` needs a dictionary observation, not {space}; list its layers directly");
        ensure!(!self.encoders.is_empty(), "`parts` names no part; the observation has {}", names.join(", "));
        let mut ends = Vec::new();
        for (number, Encoder { part, layers }) in self.encoders.iter().enumerate() {
            let unknown = || Error::unknown(format!("the observation has no part `{part}`"), part, &names);
            let input =
                Flow::Observation { part: Some(names.iter().position(|known| known == part).ok_or_else(unknown)?) };
            let end = graph.sequence(&format!("{name}.part{number}"), layers, input);
            ends.push(end.map_err(|error| error.context(format!("the part `{part}`")))?);
        }
        // Preprocessing adds this part, so no user names it.
        if let Some(seat) = names.iter().position(|&known| known == SEAT_PART) {
            ends.push(Flow::Observation { part: Some(seat) });
        }
        concatenate::vectors(graph, &ends)
    }

    fn read(call: &mut Call) -> Result<Self> {
        let encoders = Vec::from_iter(call.named()?.into_iter().map(|(part, layers)| Encoder { part, layers }));
        ensure!(
            !encoders.is_empty(),
            "`parts` takes a name for each list of layers, as in `parts(goal=[dense(64), relu])`"
        );
        Ok(Self { encoders })
    }

    fn write(&self) -> Call {
        self.encoders
            .iter()
            .fold(Call::new("parts"), |call, encoder| call.with_key(&encoder.part, Some(&encoder.layers)))
    }

    fn children(&mut self) -> Vec<&mut Vec<Kind>> {
        self.encoders.iter_mut().map(|encoder| &mut encoder.layers).collect()
    }
}
