//! Other tools read a run's folder.

use autodidact::presets::classic_control;
use autodidact::{Experiment, environments};
use serde_json::{from_value, json};

use crate::support::Python;

#[test]
fn tensorboard_and_stable_baselines3_read_the_logs() {
    let Some(python) = Python::with(&["tensorboard", "stable_baselines3", "pandas"]) else { return };
    let (cartpole, folder) = (environments::named("CartPole-v1").unwrap(), tempfile::tempdir().unwrap());
    let preset = classic_control::dqn().env(&cartpole).build().unwrap();
    let mut experiment = Experiment::builder(preset, &cartpole).run_dir(folder.path()).quiet().build().unwrap();
    let (progress, test) = (experiment.train(3000).unwrap(), experiment.test(3).unwrap());
    let read = python.run("read_logs.py", &json!(folder.path()));

    let (returns, lengths): (Vec<f64>, Vec<f64>) = from_value(json!([read["returns"], read["lengths"]])).unwrap();
    assert_eq!((returns.len() as u64, &returns), (progress.episodes, &lengths));
    let recent = &returns[returns.len().saturating_sub(100)..];
    assert_eq!(Some(recent.iter().sum::<f64>() / recent.len() as f64), progress.recent_return);

    let curve = |points: &serde_json::Value| from_value::<Vec<(f32, f32)>>(points.clone()).unwrap();
    assert_eq!(curve(&read["scalars"]["rollout/ep_rew_mean"])[2], (3000.0, progress.recent_return.unwrap() as f32));
    assert_eq!(curve(&read["scalars"]["test/mean_reward"]), [(3000.0, test.mean() as f32)]);
    assert_eq!((curve(&read["losses"]).len(), curve(&read["losses"])), (2, curve(&read["scalars"]["train/loss"])));
    assert!(read["config"].as_str().unwrap().contains("    minibatch_size = 64\n"));
}
