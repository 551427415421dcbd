//! CMA-ES (Hansen and Ostermeier 2001) over the parameters of a policy, with no gradient at all. The `cmaes` crate does the
//! search, and the result is an ordinary model, to watch, export or train on.

use autodidact::experiments::evaluate;
use autodidact::{Error, Preset, Result, environments, presets::classic_control};
use cmaes::{CMAESOptions, DVector, Mode};

fn set_parameters(preset: &mut Preset, point: &DVector<f64>) -> Result<()> {
    let network = preset.agent_mut().acting_network().ok_or_else(|| Error::invalid("the agent has no such network"))?;
    network.set_parameters(&Vec::from_iter(point.iter().map(|&value| value as f32)))
}

fn main() -> Result<()> {
    let env = environments::named("Acrobot-v1")?;
    // The preset only lends its network, which is linear here, and its way of acting.
    let mut preset = classic_control::dqn().env(&env).set("hidden_layers=[]").build()?;
    let size = preset.agent_mut().acting_network().map_or(Ok(Vec::new()), |network| network.parameters())?.len();

    let (mut seed, mut failure) = (0, None);
    let fitness = |point: &DVector<f64>| {
        seed += 1;
        let test = set_parameters(&mut preset, point).and_then(|()| evaluate(&preset.test_agent()?, &env, 5, seed, 1));
        // NaN ends the search.
        test.map_err(|error| failure = Some(error)).map_or(f64::NAN, |test| test.mean())
    };
    let options = CMAESOptions::new(vec![0.0; size], 1.0).mode(Mode::Maximize).population_size(24).max_generations(40);
    let best = options.seed(0).build(fitness).map_err(|cause| Error::invalid(format!("{cause:?}")))?.run().final_mean;
    failure.map_or(Ok(()), Err)?;

    set_parameters(&mut preset, &best)?;
    let test = evaluate(&preset.test_agent()?, &env, 100, 0, 1)?;
    println!("{test}");
    assert!(test.mean() > -100.0, "Acrobot is solved at −100");
    preset.save("evolved.safetensors")
}
