//! Brings a simulator of your own, checks it, and trains PPO on it until it beats a rule written by hand. Its observation
//! is a dictionary, and its action a choice under a mask beside a continuous value. It holds an `Rc`, so it is not `Send`:
//! the factory makes each instance on the thread that steps it.
//!
//! Arguments choose another agent, budget and seed: `cargo run --release --example custom_simulator -- xqc 20000 1`.

use std::cell::Cell;
use std::rc::Rc;

use autodidact::environments::wrappers::TimeLimit;
use autodidact::environments::{self, Action, Environment, EnvironmentFactory, Observation, Space, State};
use autodidact::random::Random;
use autodidact::{Experiment, Result, presets};

const PRODUCTS: usize = 3;
const SHELF: f32 = 20.0;
const CRATE: f32 = 10.0;
/// The last option of `order`.
const NOTHING: usize = PRODUCTS;

/// A shop that orders one crate a day at most, for 1 an item, and sets one price for all its products.
struct Shop {
    /// Stands for a handle into a library that is tied to one thread.
    stock: Rc<Cell<[f32; PRODUCTS]>>,
    day: usize,
    random: Random,
}

impl Shop {
    /// The supplier is closed on Sundays, and a crate must fit on its shelf.
    fn can_order(&self, product: usize) -> bool {
        product == NOTHING || self.day % 7 != 6 && self.stock.get()[product] + CRATE <= SHELF
    }

    fn state(&self, make: impl FnOnce(Observation) -> State) -> Result<State> {
        let parts = [("stock", self.stock.get().into()), ("weekday", Observation::one_hot(self.day % 7, 7))];
        let mask = Vec::from_iter((0..=NOTHING).map(|product| self.can_order(product)));
        Ok(make(self.observation_space().observation(parts)?).with_legal_actions(mask))
    }
}

impl Environment for Shop {
    fn observation_space(&self) -> Space {
        Space::dictionary([("stock", Space::floats(&[PRODUCTS], 0.0, SHELF)), ("weekday", Space::discrete(7))])
    }

    fn action_space(&self) -> Space {
        Space::dictionary([("order", Space::discrete(PRODUCTS + 1)), ("price", Space::bounded([1.0], [5.0]))])
    }

    fn reset(&mut self, seed: u64) -> Result<State> {
        (self.day, self.random) = (0, Random::new(seed));
        self.stock.set([CRATE; PRODUCTS]);
        self.state(State::first)
    }

    fn step(&mut self, action: &Action) -> Result<State> {
        let (order, price) = (action.choices()[0], action.axes()[0]);
        let (mut stock, mut profit) = (self.stock.get(), 0.0);
        // People pay more at the weekend.
        let highest_price = if self.day % 7 >= 5 { 6.0 } else { 4.0 };
        for (product, items) in stock.iter_mut().enumerate() {
            let wanted = (highest_price - price).max(0.0) * (product + 1) as f32 * self.random.uniform(0.5, 1.5) as f32;
            let (sold, delivered) = (wanted.min(*items), if product == order { CRATE } else { 0.0 });
            *items += delivered - sold;
            profit += price * sold - delivered - 0.02 * *items;
        }
        self.stock.set(stock);
        self.day += 1;
        self.state(|observation| State::running(observation, profit))
    }
}

/// Orders whatever is lowest, and charges one price all week.
fn by_hand(space: &Space, state: &State, price: f32) -> Result<Action> {
    let stock = space.observation_part(&state.observation, "stock")?.to_vec();
    let legal = (0..PRODUCTS).filter(|&product| state.legal_actions.as_ref().is_some_and(|legal| legal[product]));
    Ok(Action::compound([legal.min_by(|&a, &b| stock[a].total_cmp(&stock[b])).unwrap_or(NOTHING)], [price]))
}

fn mean_by_hand(env: &EnvironmentFactory, price: f32) -> Result<f64> {
    let (mut shop, mut total) = (env.make()?, 0.0);
    for seed in 0..100 {
        let mut state = shop.reset(seed)?;
        while !state.done {
            state = shop.step(&by_hand(env.observation_space(), &state, price)?)?;
            total += f64::from(state.reward);
        }
    }
    Ok(total / 100.0)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let shop = || Shop { stock: Rc::default(), day: 0, random: Random::new(0) };
    let env = EnvironmentFactory::new("Shop", move || Ok(TimeLimit::new(shop(), 28)))?;
    environments::check(&env)?;
    let rule =
        (20..=45).try_fold(0.0, |best, tenths| mean_by_hand(&env, tenths as f32 / 10.0).map(|mean| mean.max(best)))?;

    let argument = |place| std::env::args().nth(place);
    let mut builder = presets::named(&argument(1).unwrap_or("ppo".into()), &env)?;
    if let Some(steps) = argument(2) {
        builder = builder.steps(steps.parse()?).seed(argument(3).map_or(Ok(0), |seed| seed.parse())?);
    }
    let mut experiment = Experiment::builder(builder.build()?, &env).without_files().build()?;
    experiment.train(experiment.preset().steps())?;
    let test = experiment.test(100)?;
    println!("by hand, at its best price: {rule:.2}\n{}: {test}", experiment.preset().name());
    assert!(test.mean() > rule);
    Ok(())
}
