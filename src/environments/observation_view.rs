use super::{ElementType, Observation, Space};
use crate::error::ensure;
use crate::{Error, ErrorKind, Result};

/// An observation's values where they lie: made from a slice, an array or a `Vec` of `f32` or `u8`, or from an
/// [`Observation`].
#[derive(Clone, Copy, Debug)]
pub struct ObservationView<'a> {
    element: ElementType,
    bytes: &'a [u8],
    /// That of the [`Observation`] that it views, if it views one.
    shape: Option<&'a [usize]>,
}

impl<'a> ObservationView<'a> {
    pub(crate) fn raw(self) -> &'a [u8] {
        self.bytes
    }

    pub(crate) fn of_raw(element: ElementType, bytes: &'a [u8]) -> Self {
        Self { element, bytes, shape: None }
    }

    pub(crate) fn element(self) -> ElementType {
        self.element
    }

    pub(crate) fn count(self) -> usize {
        self.bytes.len() / self.element.bytes()
    }

    /// As in "f32 (4)".
    pub(crate) fn describe(self) -> String {
        self.element.describe(&[self.count()])
    }

    /// Each value as a float. Bytes keep their range of 0 to 255.
    pub(crate) fn numbers(self) -> impl Iterator<Item = f32> {
        let number = |bytes: &[u8]| bytes.try_into().map_or_else(|_| bytes[0].into(), f32::from_ne_bytes);
        self.bytes.chunks_exact(self.element.bytes()).map(number)
    }

    /// Takes so many values off its front.
    pub(crate) fn take(&mut self, count: usize) -> Self {
        let bytes = self.bytes.split_off(..count * self.element.bytes()).unwrap_or_default();
        Self { element: self.element, bytes, shape: None }
    }

    /// Whether it views an [`Observation`] of the space's shape. Bare values do not say how they are laid out.
    #[inline]
    pub(crate) fn is_observation_of(self, space: &Space) -> bool {
        self.shape.is_some_and(|shape| self.element == space.element() && shape.iter().eq(space.shape()))
    }

    /// Whether it has the type and the number of the space's values.
    pub(crate) fn fits(self, space: &Space) -> bool {
        (self.element, self.count()) == (space.element(), space.size())
    }

    /// Refuses values of the wrong type or number, and any that are not finite.
    pub(crate) fn check(self, space: &Space) -> Result<()> {
        ensure!(self.fits(space), "the observation is {}, but the observation space is {space}", self.describe());
        self.check_finite(space)
    }

    /// It has the size of `space`.
    #[inline]
    pub(crate) fn check_finite(self, space: &Space) -> Result<()> {
        for part in space.parts().iter().filter(|part| part.space().element() == ElementType::F32) {
            let mut values = self.bytes[part.place()].as_chunks().0.iter().map(|&bytes| f32::from_ne_bytes(bytes));
            if let Some(value) = values.find(|value| !value.is_finite()) {
                let message = format!("a value of the observation's part `{}` is {value}", part.name());
                return Err(Error::new(ErrorKind::NonFinite, message));
            }
        }
        let values: &[f32] = if self.element == ElementType::F32 { bytemuck::cast_slice(self.bytes) } else { &[] };
        // Without an early exit, this loop uses vector instructions.
        if values.iter().fold(true, |finite, value| finite & value.is_finite()) {
            return Ok(());
        }
        let index = values.iter().take_while(|value| value.is_finite()).count();
        Err(Error::new(ErrorKind::NonFinite, format!("value {index} of the observation is {}", values[index])))
    }
}

impl<'a> From<&'a Observation> for ObservationView<'a> {
    #[inline]
    fn from(observation: &'a Observation) -> Self {
        Self { element: observation.element(), bytes: observation.raw(), shape: Some(observation.shape()) }
    }
}

macro_rules! views {
    ($($number:ty => $element:ident),*) => {$(
        impl<'a> From<&'a [$number]> for ObservationView<'a> {
            fn from(values: &'a [$number]) -> Self {
                Self { element: ElementType::$element, bytes: bytemuck::cast_slice(values), shape: None }
            }
        }

        impl<'a, const N: usize> From<&'a [$number; N]> for ObservationView<'a> {
            fn from(values: &'a [$number; N]) -> Self {
                values.as_slice().into()
            }
        }

        impl<'a> From<&'a Vec<$number>> for ObservationView<'a> {
            fn from(values: &'a Vec<$number>) -> Self {
                values.as_slice().into()
            }
        }
    )*};
}
views!(f32 => F32, u8 => U8);
