//! Times a report over 1,000 runs of 5,000 episodes each, beside reading the same files and nothing more.

use std::fmt::Write;
use std::time::Instant;

use autodidact::random::Random;
use autodidact::studies::Report;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (folder, mut random, mut files) = (tempfile::tempdir()?, Random::new(0), Vec::new());
    for run in 0..1000 {
        let (environment, agent, seed) = (run / 100, run / 20 % 5, run % 20);
        let mut text = format!("#{{\"t_start\": 1700000000.0, \"env_id\": \"Task{environment}\"}}\nr,l,t\r\n");
        for episode in 1..=5000 {
            let total_reward = f64::from(episode * (agent + 1)).sqrt() + 10.0 * f64::from(random.normal());
            write!(text, "{total_reward:.6},{},{:.6}\r\n", 190 + random.below(20), f64::from(episode) / 7.0)?;
        }
        let run = folder.path().join(format!("agent{agent}/Task{environment}_{seed}"));
        std::fs::create_dir_all(&run)?;
        files.push(run.join("monitor.csv"));
        std::fs::write(run.join("monitor.csv"), text)?;
    }
    let start = Instant::now();
    let bytes = files.iter().map(|file| Ok(std::fs::read(file)?.len())).sum::<std::io::Result<usize>>()?;
    let plain = start.elapsed().as_secs_f64();
    println!("reading {} MB: {plain:.2} s", bytes / 1_000_000);
    for output in ["report.csv", "report.html", "report.png"] {
        let start = Instant::now();
        Report::load([folder.path()])?.save(folder.path().join(output))?;
        let seconds = start.elapsed().as_secs_f64();
        println!("{output}: {seconds:.2} s, {:.0} times that", seconds / plain);
    }
    Ok(())
}
