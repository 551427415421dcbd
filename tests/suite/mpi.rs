//! One learner over two processes, under a real `mpirun`.

use crate::shell::Shell;

#[cfg(not(feature = "mpi"))]
#[test]
fn without_the_feature_several_ranks_are_refused() {
    let output =
        Shell::new().command("autodidact train CartPole-v1 ppo").env("OMPI_COMM_WORLD_SIZE", "2").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("needs the `mpi` feature"));
}

#[cfg(feature = "mpi")]
mod with_the_feature {
    use std::ffi::OsStr;
    use std::process::{Command, Output, Stdio};

    use approx::assert_abs_diff_eq;
    use autodidact::approximation::{Approximation, Layer, Network};
    use autodidact::environments::{self, Observations, Space};
    use autodidact::ndarray::{Array2, s};
    use autodidact::random::Random;
    use autodidact::{Error, Experiment, Ranks, losses, presets};

    use super::Shell;
    use crate::support::{last_json, model_bytes, own_program, quick, status, timeless_logs, wait_for};

    /// On shared memory and loopback alone.
    fn mpirun(shell: &Shell, program: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = Command::new("mpirun");
        let options = "-n 2 --allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1 \
                       --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo";
        command.args(options.split(' ')).args(program).current_dir(&shell.0).stdin(Stdio::null());
        command
    }

    fn train(shell: &Shell, arguments: &str) -> Command {
        mpirun(shell, [env!("CARGO_BIN_EXE_autodidact"), "train"].into_iter().chain(arguments.split(' ')))
    }

    fn succeeds(mut command: Command) -> Output {
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output
    }

    fn averaged_gradient_is_that_of_the_joined_batch(ranks: Ranks) {
        let mut random = Random::new(0);
        let inputs = Array2::from_shape_simple_fn((10, 3), || random.normal());
        let mut targets: Vec<f32> = (0..10).map(|row| row as f32 + random.normal()).collect();
        let own_rows = 5 * ranks.rank()..5 * ranks.rank() + 5;
        let mut own_targets = targets[own_rows.clone()].to_vec();
        let moments =
            [losses::mean_and_variance(&targets), ranks.pool_moments(losses::mean_and_variance(&own_targets))];
        losses::standardize_by(&mut targets, moments[0]);
        losses::standardize_by(&mut own_targets, moments[1]);
        assert_eq!(ranks.local_rank(), ranks.rank());
        assert_abs_diff_eq!(own_targets[..], targets[own_rows.clone()], epsilon = 1e-6);

        let learn = |ranks, inputs: &Array2<f32>, targets: &[f32]| {
            let network = Network::new(&Space::vector(3), [Layer::dense(7), Layer::tanh(), Layer::dense(1)]);
            let mut f = Approximation::builder(network).ranks(ranks).max_gradient_norm(0.1).build().unwrap();
            let loss = losses::regression(&f.forward(&Observations::from(inputs)).unwrap(), targets, 1.0).unwrap();
            f.backward(&loss.gradient).unwrap();
            let gradients = f.gradients().unwrap();
            f.step().unwrap();
            [gradients, vec![f.gradient_norm().unwrap()], f.parameters().unwrap()].concat()
        };
        let (own_inputs, joined) = (inputs.slice(s![own_rows, ..]).to_owned(), learn(Ranks::ALONE, &inputs, &targets));
        assert_abs_diff_eq!(learn(ranks, &own_inputs, &own_targets)[..], joined[..], epsilon = 1e-5);
        assert!(approx::abs_diff_ne!(learn(Ranks::ALONE, &own_inputs, &own_targets)[..], joined[..], epsilon = 1e-2));
    }

    const AGENTS: [(&str, &str); 5] = [
        ("CartPole-v1", "ppo"),
        ("CartPole-v1", "a2c"),
        ("CartPole-v1", "trpo"),
        ("CartPole-v1", "pqn"),
        ("Pendulum-v1", "ppo"),
    ];

    #[test]
    #[ignore = "each rank of `the_ranks_learn_as_one`"]
    fn rank() {
        Ranks::join(|ranks| {
            averaged_gradient_is_that_of_the_joined_batch(ranks);
            for (task, agent) in AGENTS {
                let env = environments::named(task)?;
                let builder = quick(presets::named(agent, &env)?)
                    .set("normalize_observations=true")
                    .set("normalize_rewards=true");
                for (name, ranks, steps) in
                    [("alone".to_owned(), Ranks::ALONE, 240), (ranks.rank().to_string(), ranks, 480)]
                {
                    let mut experiment = Experiment::builder(builder.clone().ranks(ranks).build()?, &env)
                        .without_files()
                        .quiet()
                        .build()?;
                    assert_eq!(experiment.train(steps)?.steps, steps);
                    std::fs::write(format!("{task}-{agent}-{name}"), model_bytes(experiment.preset())).unwrap();
                }
            }
            Ok(())
        })
        .unwrap();
    }

    #[test]
    fn the_ranks_learn_as_one() {
        let shell = Shell::new();
        succeeds(mpirun(&shell, own_program("mpi::with_the_feature::rank")));
        for (task, agent) in AGENTS {
            let [first, second, alone] = ["0", "1", "alone"].map(|name| shell.read(&format!("{task}-{agent}-{name}")));
            assert!(first == second, "the weights or normalisers of {agent} differ between ranks");
            assert!(first != alone, "the second rank of {agent} brought nothing of its own");
        }
    }

    #[test]
    fn ppo_solves_cartpole_and_only_the_first_rank_logs() {
        let shell = Shell::new();
        let output = succeeds(train(&shell, "CartPole-v1 ppo --json"));
        let summary = last_json(&output.stdout);
        assert!(summary["test"]["mean"].as_f64().unwrap() >= 475.0, "{summary}");
        assert_eq!((output.stdout.iter().filter(|&&byte| byte == b'\n').count(), shell.files("runs").len()), (1, 1));
        // The episodes of both ranks are there, but for those still under way.
        let [episodes, _] = timeless_logs(&shell.path(summary["run_dir"].as_str().unwrap()));
        let logged: u64 = episodes[1..].iter().map(|row| row[1].parse::<u64>().unwrap()).sum();
        assert!((300_000 - 32 * 500..=300_000).contains(&logged), "{logged}");
    }

    #[test]
    fn a_signalled_or_killed_run_resumes_exactly() {
        let (shell, run) =
            (Shell::new(), "CartPole-v1 ppo --steps 40000 --checkpoint-every 1500 --eval-every 9000 --run-dir");
        succeeds(train(&shell, &format!("{run} unbroken")));
        for signal in ["-USR1", "-KILL"] {
            let before = status(&shell.path("broken"))["steps"].as_u64().unwrap_or(0);
            let mut child =
                train(&shell, &format!("{run} broken")).stderr(Stdio::null()).stdout(Stdio::null()).spawn().unwrap();
            wait_for("a checkpoint", || status(&shell.path("broken"))["steps"].as_u64() > Some(before));
            let ranks = Command::new("pgrep").args(["--newest", "--parent", &child.id().to_string()]).output().unwrap();
            Command::new("kill").args([signal, str::from_utf8(&ranks.stdout).unwrap().trim()]).status().unwrap();
            assert!(!child.wait().unwrap().success());
            assert_eq!(status(&shell.path("broken"))["finished"], false);
        }
        succeeds(train(&shell, &format!("{run} broken")));
        assert!(shell.read("broken/model.safetensors") == shell.read("unbroken/model.safetensors"));
        assert_eq!(timeless_logs(&shell.path("broken")), timeless_logs(&shell.path("unbroken")));
        assert!(
            shell.error(&format!("autodidact train {run} broken"), 2).contains("`ranks` is 2 there and not set here")
        );
    }

    #[test]
    #[ignore = "each rank of `a_rank_that_fails_ends_them_all`"]
    fn failing_rank() {
        let env = environments::named("CartPole-v1").unwrap();
        let train = |ranks: Ranks| {
            let mut experiment = Experiment::new(presets::named("ppo", &env)?.ranks(ranks).build()?, &env)?;
            if ranks.is_first() { experiment.train(u64::MAX) } else { Err(Error::environment("the gearbox")) }
        };
        Ranks::join(train).unwrap();
    }

    #[test]
    fn a_rank_that_fails_ends_them_all() {
        let shell = Shell::new();
        let failing = mpirun(&shell, own_program("mpi::with_the_feature::failing_rank"));
        for (mut command, cause) in
            [(failing, "rank 1: the gearbox"), (train(&shell, "CartPole-v1 dqn"), "ppo, a2c, trpo and pqn can")]
        {
            let output = command.output().unwrap();
            assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
        }
    }
}
