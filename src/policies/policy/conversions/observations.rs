//! From the task's observation to the agent's.

use std::ops::Range;

use super::description::{Array, Kind, Options};
use crate::environments::{ElementType, ObservationView, Space};
use crate::error::{ensure, ensure_kind};
use crate::onnx::DataType;
use crate::policies::Facts;
use crate::{Error, Result};

/// From here on an `f32` cannot tell one whole number from the next.
const FIRST_INEXACT: f32 = (1 << f32::MANTISSA_DIGITS) as f32;

#[derive(Clone, Debug)]
pub(crate) enum Encoding {
    /// The values stay in their order.
    Plain,
    /// Each image of (height, width, channels) becomes one of (channels, height, width).
    ChannelsLast { area: usize, channels: usize },
    /// Each value becomes a flag for each of its options.
    OneHot(Vec<Options>),
}

/// One of the task's arrays, and the part of the agent's observation that it becomes.
#[derive(Clone, Debug)]
pub(crate) struct ObservationPart {
    pub array: Array,
    pub encoding: Encoding,
    /// The number of values after encoding.
    pub encoded_size: usize,
    element: ElementType,
    /// The range of the part's bytes in the agent's observation.
    place: Range<usize>,
}

#[derive(Clone, Debug, derive_more::Display)]
#[display("{}", super::describe(parts.iter().map(|part| &part.array)))]
pub(crate) struct ObservationConversion {
    pub parts: Vec<ObservationPart>,
    pub changes_nothing: bool,
}

impl ObservationConversion {
    pub(super) fn new(mut arrays: Vec<Array>, space: &Space) -> Result<Self> {
        if arrays.len() != space.leaves().count() {
            arrays.retain(|array| space.parts().iter().any(|part| part.name() == array.name));
        }
        // Python and JSON spell some keys differently, and messages name a part as its space does.
        arrays.iter_mut().zip(space.parts()).for_each(|(array, part)| part.name().clone_into(&mut array.name));
        let place = |index: usize| space.parts().get(index).map_or(0..space.bytes_each(), |part| part.place());
        let pairs = arrays.into_iter().zip(space.leaves()).enumerate();
        let parts =
            Vec::from_iter(pairs.filter_map(|(index, (array, leaf))| ObservationPart::new(array, leaf, place(index))));
        ensure_kind!(Format, parts.len() == space.leaves().count(), "its Gymnasium observations do not fit {space}");
        Ok(Self { changes_nothing: parts.iter().all(ObservationPart::changes_nothing), parts })
    }

    /// Converts the values of all the task's arrays, one after another, or those of all that are not privileged.
    pub fn write(&self, mut observation: ObservationView, facts: &Facts, out: &mut [u8]) -> Result<()> {
        let is_whole = observation.count() == self.parts.iter().map(|part| part.array.size()).sum::<usize>();
        let mut given = self.parts.iter().filter(|part| is_whole || !facts.is_privileged(&part.array.name));
        let size: usize = given.clone().map(|part| part.array.size()).sum();
        let fits = observation.count() == size && given.clone().all(|part| part.takes(observation.element()));
        let remedy = if self.parts.len() > 1 { "; `act_on_parts` takes each part by its name" } else { "" };
        ensure!(fits, "the observation is {}, but the task gives {self}{remedy}", observation.describe());
        if !is_whole {
            out.fill(0);
        }
        given.try_for_each(|part| part.write(observation.take(part.array.size()), out))
    }

    /// Converts the values of the array with this index.
    pub fn write_part(&self, index: usize, values: ObservationView, out: &mut [u8]) -> Result<()> {
        let part = &self.parts[index];
        let fits = values.count() == part.array.size() && part.takes(values.element());
        ensure!(fits, "{} is {}, but the task gives {}", part.subject(), values.describe(), part.array);
        part.write(values, out)
    }

    /// The task's values, one array after another, from the bytes of the agent's observation.
    #[cfg(feature = "cli")]
    pub fn original(&self, encoded: &[u8]) -> Vec<f32> {
        self.parts.iter().flat_map(|part| part.original(encoded)).collect()
    }
}

impl ObservationPart {
    /// `None` if the array cannot have become this `leaf` of the agent's space.
    fn new(array: Array, leaf: &Space, place: Range<usize>) -> Option<Self> {
        let (encoding, encoded_size) = match (&array.kind, &array.shape[..], leaf.shape()) {
            (Kind::Choices(options), ..) if options.len() == array.size() && leaf.element() == ElementType::F32 => {
                let flags = options.iter().try_fold(0_usize, |sum, own| sum.checked_add(own.count))?;
                (Encoding::OneHot(options.clone()), flags)
            }
            // Where both orders give the same shape, the bridge takes the channels to be last.
            (Kind::Box, &[.., height, width, channels], &[_, rows, columns])
                if (height, width) == (rows, columns) && channels > 1 =>
            {
                (Encoding::ChannelsLast { area: height * width, channels }, array.size())
            }
            _ => (Encoding::Plain, array.size()),
        };
        (encoded_size == leaf.size()).then_some(Self { array, encoding, encoded_size, element: leaf.element(), place })
    }

    /// Whether the task gives bytes, which the agent may still have taken as floats.
    fn is_bytes(&self) -> bool {
        matches!(self.array.data_type, DataType::Uint8 | DataType::Bool)
    }

    fn changes_nothing(&self) -> bool {
        matches!(self.encoding, Encoding::Plain) && self.is_bytes() == (self.element == ElementType::U8)
    }

    fn takes(&self, element: ElementType) -> bool {
        element == self.element || element == ElementType::U8 && self.is_bytes()
    }

    fn subject(&self) -> String {
        match &self.array.name[..] {
            "" => "the observation".to_owned(),
            name => format!("the observation's part `{name}`"),
        }
    }

    fn write(&self, values: ObservationView, whole: &mut [u8]) -> Result<()> {
        let (raw, out) = (values.raw(), &mut whole[self.place.clone()]);
        // Beside bytes, floats may not be aligned.
        match (&self.encoding, values.element(), self.element) {
            (Encoding::OneHot(options), ..) => return self.write_one_hot(options, values, out.as_chunks_mut().0),
            (_, _, ElementType::U8) => self.arrange(raw, out, |byte| byte),
            (_, ElementType::U8, _) => self.arrange(raw, out.as_chunks_mut().0, |byte| f32::from(byte).to_ne_bytes()),
            _ => {
                let is_byte = |value: &f32| f32::from(*value as u8) == *value;
                if let Some(value) = values.numbers().take_while(|_| self.is_bytes()).find(|value| !is_byte(value)) {
                    return Err(Error::invalid(format!("{} has the value {value}, which is no byte", self.subject())));
                }
                self.arrange(raw.as_chunks::<4>().0, out.as_chunks_mut().0, |float| float);
            }
        }
        Ok(())
    }

    fn write_one_hot(&self, options: &[Options], values: ObservationView, mut flags: &mut [[u8; 4]]) -> Result<()> {
        for (value, &Options { start, count }) in values.numbers().zip(options) {
            let option = f64::from(value) - start as f64;
            ensure!(
                value.fract() == 0.0 && (0.0..count as f64).contains(&option),
                "{} has the value {value}, which is not one of the {count} whole numbers from {start}",
                self.subject()
            );
            ensure!(
                value.abs() < FIRST_INEXACT,
                "{} has a value near {value}, where an `f32` cannot tell its options apart; use `act_on`",
                self.subject()
            );
            let own = flags.split_off_mut(..count).unwrap_or_default();
            own.fill(0.0_f32.to_ne_bytes());
            own[option as usize] = 1.0_f32.to_ne_bytes();
        }
        Ok(())
    }

    /// Puts the values in the agent's order.
    fn arrange<From: Copy, To>(&self, values: &[From], out: &mut [To], convert: impl Fn(From) -> To) {
        let Encoding::ChannelsLast { area, channels } = self.encoding else {
            return out.iter_mut().zip(values).for_each(|(place, &value)| *place = convert(value));
        };
        for (image, planes) in values.chunks_exact(area * channels).zip(out.chunks_exact_mut(area * channels)) {
            for (channel, plane) in planes.chunks_exact_mut(area).enumerate() {
                let pixels = plane.iter_mut().zip(image.chunks_exact(channels));
                pixels.for_each(|(place, pixel)| *place = convert(pixel[channel]));
            }
        }
    }

    #[cfg(feature = "cli")]
    fn original(&self, whole: &[u8]) -> Vec<f32> {
        let mut encoded = ObservationView::of_raw(self.element, &whole[self.place.clone()]).numbers();
        if let Encoding::OneHot(options) = &self.encoding {
            let chosen = |own: &Options| {
                let flags = encoded.by_ref().take(own.count).zip(own.start..);
                flags.map(|(flag, option)| flag * option as f32).sum()
            };
            return options.iter().map(chosen).collect();
        }
        let (mut sources, mut values) = (vec![0; self.encoded_size], vec![0.0; self.encoded_size]);
        self.arrange(&Vec::from_iter(0..self.encoded_size), &mut sources, |source| source);
        sources.into_iter().zip(encoded).for_each(|(source, value)| values[source] = value);
        values
    }
}
