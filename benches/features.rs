//! The Rust column of `benches/features.py`, which gives this program one job as JSON, and reads the units that it does in a second.

use std::hint::black_box;
use std::path::PathBuf;
use std::time::Instant;

use autodidact::environments::{self, VectorEnvironment};
use autodidact::experiments::{Dataset, DatasetWriter, Imitation, evaluate};
use autodidact::policies::TestAgent;
use autodidact::presets::{self, PresetFile};
use autodidact::{Error, Experiment, Preset, Result};

/// `Job` in features.py says what the fields mean.
#[derive(serde::Deserialize)]
struct Job {
    feature: String,
    task: String,
    agent: String,
    amount: u64,
    preset: Option<PathBuf>,
    run: PathBuf,
    dataset: PathBuf,
    out: PathBuf,
}

fn rate(work: impl FnOnce() -> Result<f64>) -> Result<f64> {
    let start = Instant::now();
    Ok(work()? / start.elapsed().as_secs_f64())
}

fn repeated<T>(count: u64, mut call: impl FnMut() -> Result<T>) -> Result<f64> {
    rate(|| (0..count).try_for_each(|_| call().map(|result| _ = black_box(result))).map(|()| count as f64))
}

fn time(Job { feature, task, agent, amount, preset, run, dataset, out }: Job) -> Result<f64> {
    let model = run.join("model.safetensors");
    let states = |count| {
        let states = VectorEnvironment::new(&environments::named(&task)?, 1, 0)?.states().to_vec();
        Ok::<_, Error>(vec![states[0].clone(); count])
    };
    match &*feature {
        "train" | "offline" => rate(|| {
            let env = environments::named(&task)?;
            let mut builder = presets::named(&agent, &env)?.threads(1);
            if let Some(file) = preset {
                builder = builder.file(&PresetFile::load(file)?);
            }
            if feature == "offline" {
                builder = builder.dataset(dataset);
            }
            let preset = builder.steps(amount).build()?;
            Experiment::builder(preset, &env).run_dir(out).quiet().build()?.train(amount).map(|_| amount as f64)
        }),
        "test" => rate(|| {
            let (agent, env) = (Preset::load(model)?.test_agent()?, environments::named(&task)?);
            Ok(evaluate(&agent, &env, amount, 0, 1)?.mean_length() * amount as f64)
        }),
        "act" => {
            let (mut policy, states) = (Preset::load(model)?.policy()?, states(1)?);
            repeated(amount, || policy.act_on(&states[0]).cloned())
        }
        "predict" => {
            let (mut agent, states) = (Preset::load(model)?.test_agent()?, states(4096)?);
            Ok(4096.0 * repeated(amount, || agent.act(&states))?)
        }
        "load" => repeated(amount, || Preset::load(&model)?.policy()),
        "export" => repeated(amount, || Preset::load(&model)?.policy()?.save_onnx(out.with_extension("onnx"))),
        "resume" => repeated(amount, || Experiment::resume(&run)),
        "record" => rate(|| {
            let env = environments::named(&task)?;
            let (mut envs, mut agent) = (VectorEnvironment::new(&env, 1, 0)?, TestAgent::random(&env)?);
            let mut writer = DatasetWriter::create(out, &env)?;
            (0..amount).try_for_each(|_| writer.add(envs.step(agent.act(envs.states())?)?))?;
            writer.finish().map(|_| amount as f64)
        }),
        "clone" => rate(|| {
            let dataset = Dataset::load(dataset)?;
            let mut preset = presets::named(&agent, &dataset.environment())?.threads(1).build()?;
            let imitation = Imitation::new().epochs(amount as usize).quiet();
            imitation.run(&mut preset, &dataset).map(|_| amount as f64)
        }),
        _ => Err(Error::invalid(format!("there is no feature `{feature}`"))),
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    match std::env::args().find(|argument| argument.starts_with('{')) {
        Some(job) => println!("{}", time(serde_json::from_str(&job)?)?),
        None => println!("benches/features.py runs this."),
    }
    Ok(())
}
