use std::borrow::Cow;

use super::Scalars;
use crate::Result;
use crate::checkpoint::{Archive, Checkpoint};

/// The means of named numbers since they were last reported. Agents gather their diagnostics in one.
#[derive(Clone, Debug, Default)]
pub struct Averages(Vec<(Cow<'static, str>, f64, u64)>);

impl Averages {
    /// Counts one more value, unless it is not finite.
    pub fn add(&mut self, name: &'static str, value: impl Into<f64>) {
        let value = value.into();
        match self.0.iter_mut().find(|(known, ..)| std::ptr::eq(&**known, name) || known == name) {
            _ if !value.is_finite() => {}
            Some((_, sum, count)) => (*sum, *count) = (*sum + value, *count + 1),
            None => self.0.push((name.into(), value, 1)),
        }
    }

    /// Moves the means into `scalars`, and starts again.
    pub fn report(&mut self, scalars: &mut Scalars) {
        self.0.drain(..).for_each(|(name, sum, count)| scalars.set(&name, sum / count as f64));
    }
}

impl Checkpoint for Averages {
    fn checkpoint(&mut self, archive: &mut Archive) -> Result<()> {
        archive.value("sums", &mut self.0)
    }
}
