//! Tests of the crate as its users meet it, arranged by property. They are one binary so that it is linked once.

// The agents' own files are compiled here too, and these are the names that they look for under `crate`.
use autodidact::{Device, Error, Result, agents, approximation, checkpoint, ensure_within, environments};
use autodidact::{logging, losses, memory, policies, random, schedule};

mod any_task;
mod arithmetic;
mod asking;
#[cfg(feature = "atari")]
mod atari;
mod auto;
#[cfg(feature = "torch")]
mod back_ends;
mod batches;
mod best_model;
#[cfg(unix)]
mod bridge;
#[cfg(all(unix, feature = "cli"))]
mod bridge_batches;
#[cfg(all(unix, feature = "cli"))]
mod bridge_processes;
#[cfg(all(unix, feature = "cli"))]
mod budgets;
mod callbacks;
mod checker;
#[cfg(feature = "cli")]
mod command_line;
#[cfg(feature = "torch")]
mod custom_trunks;
mod damaged_files;
#[cfg(feature = "cli")]
mod diagnosis;
mod each_agent;
#[cfg(all(unix, feature = "cli"))]
mod earlier_runs;
mod endless;
mod evaluating;
mod every_preset;
mod exports;
mod facts;
mod fine_tuning;
mod fixtures;
mod games;
mod growth;
mod huge_bounds;
mod hyperparameters;
mod imitation;
#[cfg(feature = "cli")]
mod importing;
#[cfg(all(unix, feature = "cli"))]
mod killing;
mod layers;
mod learning;
mod logged_data;
mod logs;
#[cfg(all(target_os = "linux", feature = "cli"))]
mod memory_use;
#[cfg(all(unix, feature = "cli"))]
mod mpi;
mod native_tasks;
#[cfg(all(unix, feature = "cli"))]
mod novelty;
mod odd_tasks;
mod optimizers;
mod own_agent;
mod own_loop;
#[cfg(all(unix, feature = "cli"))]
mod pettingzoo;
mod precision;
mod preset_sources;
mod probes;
mod recurrent_replay;
mod replay;
#[cfg(feature = "cli")]
mod reports;
#[cfg(all(unix, feature = "cli"))]
mod restarting;
mod resuming;
#[cfg(all(unix, feature = "cli"))]
mod run_folders;
mod saving;
mod search;
mod seats;
#[cfg(feature = "cli")]
mod shell;
#[cfg(all(unix, feature = "cli"))]
mod slurm;
mod structure;
mod support;
#[cfg(feature = "cli")]
mod surface;
#[cfg(all(unix, feature = "cli"))]
mod sweeps;
mod task_values;
mod toy_tasks;
mod trainer;
mod training;
mod units;
mod vector;
mod wasm;
#[cfg(all(target_os = "linux", feature = "cli"))]
mod watching;
mod wrappers;

#[test]
fn the_tests_of_optional_features_are_built() {
    for (feature, is_built) in
        [("atari", cfg!(feature = "atari")), ("torch", cfg!(feature = "torch")), ("mpi", cfg!(feature = "mpi"))]
    {
        if !is_built {
            support::skip(&format!("the `{feature}` feature is off, so its tests are not built"));
        }
    }
    assert_eq!(autodidact::environments::named("Pong").is_ok(), cfg!(feature = "atari"));
    assert_eq!(autodidact::Device::TorchCpu.resolve().is_ok(), cfg!(feature = "torch"));
}
