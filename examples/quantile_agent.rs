//! Compares the agent of `quantiles/agent.rs` with the stock DQN, over five seeds. docs/tutorial-agent.md goes through it.

#[path = "quantiles/agent.rs"]
mod agent;

use autodidact::studies::{Report, Runner, Sweep};
use autodidact::{Result, environments, presets::classic_control};

fn main() -> Result<()> {
    let stock = classic_control::dqn().steps(20_000);
    let own = stock.clone().with_algorithm("my_qrdqn", agent::Settings);
    let sweep = Sweep::new().env(&environments::named("CartPole-v1")?).agent(stock).agent(own).seeds(1..=5);
    sweep.run(&Runner::new().logdir("study"))?.check()?;
    let report = Report::load(["study"])?;
    println!("{}", report.table());
    report.save("curves.png")
}
