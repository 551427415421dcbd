use std::process::Command;

use clap::Args;

use super::output::print;
use crate::approximation::compare_with_cpu;
use crate::environments::{self, atari_games};
use crate::features::{ATARI, FEATURES, Feature, TORCH};
use crate::{Device, Error, ErrorKind, Result, machine};

#[derive(Args)]
pub(super) struct Doctor {
    /// Also hold one update of every kind of layer on this device against the cpu back end
    #[arg(long)]
    device: Option<Device>,
}

impl Doctor {
    pub fn run(self) -> Result<()> {
        let features = FEATURES.iter().filter(|feature| feature.is_built_in).map(|feature| feature.name);
        let build = if cfg!(unoptimized) { "not optimised: add --release to train at full speed" } else { "optimised" };
        row("autodidact", format!("{}, {build}", env!("CARGO_PKG_VERSION")))?;
        row("features", ["cli"].into_iter().chain(features).collect::<Vec<_>>().join(", "))?;
        row("processor", processor())?;
        let libtorch = Device::TorchCpu.resolve().map(|_| format!("built for {}, and working", TORCH.library.1));
        row("libtorch", feature_outcome(&TORCH, libtorch))?;
        if TORCH.is_built_in {
            row("cuda", outcome(gpus()))?;
            row("mps", outcome(Device::Mps.resolve().map(|_| "available".to_owned())))?;
        }
        let fallback = |_| "takes cpu, since no GPU can be used".to_owned();
        row("auto", Device::first_gpu().map_or_else(fallback, |gpu| format!("takes {gpu}")))?;
        let ale =
            environments::named("Pong").map(|_| format!("{}, with {} games", ATARI.library.1, atari_games().count()));
        row("ALE", feature_outcome(&ATARI, ale))?;
        python()?;
        self.device.map_or(Ok(()), compare)
    }
}

fn row(name: &str, text: String) -> Result<()> {
    print(format!("{name:<12}{text}"))
}

fn outcome(found: Result<String>) -> String {
    found.unwrap_or_else(|error| format!("missing: {error}"))
}

fn feature_outcome(feature: &Feature, found: Result<String>) -> String {
    if feature.is_built_in { outcome(found) } else { format!("missing: {}", feature.how_to_get()) }
}

fn processor() -> String {
    #[cfg(target_arch = "x86_64")]
    let extensions = [
        ("avx2", is_x86_feature_detected!("avx2")),
        ("fma", is_x86_feature_detected!("fma")),
        ("avx512f", is_x86_feature_detected!("avx512f")),
    ];
    #[cfg(not(target_arch = "x86_64"))]
    let extensions = [("neon", cfg!(target_feature = "neon"))];
    let found = extensions.iter().filter(|(_, present)| *present).map(|(name, _)| format!(", {name}"));
    let (name, architecture, cores) = (machine::processor(), std::env::consts::ARCH, machine::cores());
    format!("{name}, {architecture}, {cores} cores{}", String::from_iter(found))
}

fn gpus() -> Result<String> {
    Device::Cuda(0).resolve()?;
    let devices = (0..Device::gpu_count()).flat_map(|index| Device::Cuda(index).resolve()).map(|gpu| gpu.to_string());
    Ok(devices.collect::<Vec<_>>().join(", "))
}

fn python() -> Result<()> {
    let interpreter = environments::python();
    let ask = |code: &str| {
        let output = Command::new(&interpreter).args(["-c", code]).output().ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    };
    let name = interpreter.display();
    let Some(version) = ask("import platform; print(platform.python_version())") else {
        let remedy = "install it (Debian: `apt-get install python3 python3-pip`), or name it in AUTODIDACT_PYTHON";
        return row("Python", format!("missing: `{name}` does not run; {remedy}"));
    };
    row("Python", format!("{version}, as `{name}`"))?;
    let gymnasium = ask("import gymnasium; print(gymnasium.__version__)");
    row("Gymnasium", gymnasium.unwrap_or_else(|| format!("missing: run `{name} -m pip install gymnasium`")))
}

fn compare(device: Device) -> Result<()> {
    let device = device.resolve()?;
    let comparisons = compare_with_cpu(device)?;
    print(format!(
        "\nThe largest relative difference between {device} and cpu, over outputs, derivatives and one update:"
    ))?;
    for network in comparisons.chunk_by(|left, right| left.network == right.network) {
        let worst = network.iter().max_by(|left, right| left.difference.abs().total_cmp(&right.difference.abs()));
        if let Some(worst) = worst {
            print(format!("{:<30}{:.1e} ({})", worst.network, worst.difference, worst.quantity))?;
        }
    }
    if comparisons.iter().all(|comparison| comparison.agrees()) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Device, format!("{device} differs from cpu by more than 1e-4, so do not train on it")))
}
