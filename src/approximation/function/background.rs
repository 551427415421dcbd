//! Gradients that are found on another thread, while the network goes on acting.

use std::sync::Arc;

use super::Approximation;
use super::state::{LazyState, State};
use crate::error::ensure;
use crate::threads::Background;
use crate::{Error, Result};

/// The work of [`Approximation::start_gradients`], which may still be under way.
#[must_use]
#[derive(derive_more::Debug)]
#[debug("PendingGradients")]
pub struct PendingGradients<T>(Stage<T>);

enum Stage<T> {
    Done(Result<T>),
    Running(Background<(Approximation, Result<T>)>),
}

impl Approximation {
    /// Starts `work`, which makes passes through the network and adds to its gradients, on a helper thread. Meanwhile the network
    /// can [`predict`](Self::predict) and [`draw_noise`](Self::draw_noise), and [`finish_gradients`](Self::finish_gradients) must
    /// come before its next `backward` or `step`. With one thread, or on libtorch, the work is done at once, with the same result.
    ///
    /// `work` must not `step`, and should take any noise from [`draw_noise_from`](Self::draw_noise_from).
    ///
    /// ```
    /// use autodidact::approximation::{Approximation, Layer, Network};
    /// use autodidact::environments::{Observations, Space};
    /// use autodidact::{losses, ndarray::array};
    ///
    /// let mut v = Approximation::builder(Network::new(&Space::vector(1), [Layer::dense(1)])).threads(2).build()?;
    /// let (states, batch) = (Observations::from(&array![[1.0]]), Observations::from(&array![[1.0]]));
    /// let pending = v.start_gradients(move |v| {
    ///     let loss = losses::regression(&v.forward(&batch)?, &[10.0], 1.0)?;
    ///     v.backward(&loss.gradient)
    /// })?;
    /// let before = v.predict(&states)?;
    /// v.finish_gradients(pending)?;
    /// v.step()?;
    /// assert!(v.predict(&states)?[[0, 0]] > before[[0, 0]]);
    /// # Ok::<(), autodidact::Error>(())
    /// ```
    pub fn start_gradients<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T> + Send + 'static,
    ) -> Result<PendingGradients<T>> {
        self.check_has_gradients()?;
        let work = |network: &mut Self| {
            network.lending = Lending::Borrower;
            work(network)
        };
        let State { backend, random } = self.state.get_mut().get()?;
        let stage = match backend.fork() {
            None => Stage::Done(work(self)),
            Some((backend, threads)) => {
                let state = LazyState { state: State { backend, random: random.clone() }, pending: None };
                let (network, plan) = (Arc::clone(&self.network), Arc::clone(&self.plan));
                let mut fork = Self::new(self.name.clone(), network, plan, self.device, state, self.training);
                (fork.updates, fork.unused_gradients) = (self.updates, self.unused_gradients);
                Stage::Running(Background::start(threads, move || {
                    let result = work(&mut fork);
                    (fork, result)
                }))
            }
        };
        (self.last_forward, self.lending) = (None, Lending::Lender);
        Ok(PendingGradients(stage))
    }

    /// Waits for that work, takes over its gradients, and returns what it did.
    pub fn finish_gradients<T: Send + 'static>(&mut self, pending: PendingGradients<T>) -> Result<T> {
        ensure!(self.lending == Lending::Lender, "`{}` has had no `start_gradients` to finish", self.name);
        (self.last_forward, self.lending) = (None, Lending::None);
        let (fork, result) = match pending.0 {
            Stage::Done(result) => return result,
            Stage::Running(work) => work.finish(),
        };
        ensure!(Arc::ptr_eq(&fork.plan, &self.plan), "`{}` was given the gradients of `{}`", self.name, fork.name);
        self.unused_gradients = fork.unused_gradients;
        self.backend()?.join(fork.state.into_inner().state.backend);
        result
    }

    pub(super) fn check_has_gradients(&self) -> Result<()> {
        ensure!(
            self.lending != Lending::Lender,
            "`{}` needs `finish_gradients` before its gradients are used",
            self.name
        );
        Ok(())
    }

    pub(super) fn check_may_step(&self) -> Result<()> {
        match self.lending {
            Lending::Borrower => Err(Error::invalid(format!("`{}` cannot `step` within `start_gradients`", self.name))),
            _ => self.check_has_gradients(),
        }
    }
}

/// A network's part in a [`start_gradients`](Approximation::start_gradients) that has not been finished.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lending {
    None,
    Lender,
    Borrower,
}
