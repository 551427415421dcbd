//! The window, under a real X server, and recordings, read back by ffmpeg.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use autodidact::environments::{self, Image};
use autodidact::experiments::Playback;
use autodidact::policies::TestAgent;

use crate::shell::Shell;
use crate::support::{skip, wait_for};

fn has(programs: &[&str]) -> bool {
    let missing = programs.iter().find(|program| Command::new(program).arg("-help").output().is_err());
    missing.inspect(|program| skip(&format!("it needs {program}"))).is_none()
}

/// A process that ends with the test.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), rustix::process::Signal::TERM).ok();
        self.0.wait().ok();
    }
}

/// An X server of this test's own, and its display's name.
fn xvfb() -> (Running, String) {
    let arguments = ["-displayfd", "1", "-screen", "0", "600x400x24", "-nolisten", "tcp", "-noreset"];
    let mut server = Command::new("Xvfb").args(arguments).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let number = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    (Running(server), format!(":{number}"))
}

/// The RGB bytes of every picture that ffmpeg reads from this input.
fn decoded(input: &[&str]) -> Vec<u8> {
    let output = ["-fps_mode", "passthrough", "-f", "rawvideo", "-pix_fmt", "rgb24", "-"];
    let output = Command::new("ffmpeg").args(["-loglevel", "error"]).args(input).args(output).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

fn screenshot(display: &str) -> Vec<u8> {
    decoded(&["-f", "x11grab", "-draw_mouse", "0", "-i", display, "-frames:v", "1"])
}

/// The pictures of random play's first episode, or the first few.
fn pictures(task: &str, most: usize) -> Vec<Image> {
    let environment = environments::named(task).unwrap();
    let mut playback = Playback::new(TestAgent::random(&environment).unwrap(), &environment, 0).unwrap();
    std::iter::from_fn(|| playback.episodes().is_empty().then(|| playback.next_picture().unwrap())).take(most).collect()
}

#[test]
fn the_window_shows_the_environment_until_escape() {
    if !has(&["Xvfb", "ffmpeg", "xdotool"]) {
        return;
    }
    let (shell, (_server, display)) = (Shell::new(), xvfb());
    let mut watching =
        shell.command("autodidact watch CartPole-v1 random --fps 0.01").env("DISPLAY", &display).spawn().unwrap();
    let first = &pictures("CartPole-v1", 1)[0];
    wait_for("the first picture", || screenshot(&display) == first.pixels());
    assert!(Command::new("xdotool").args(["key", "Escape"]).env("DISPLAY", &display).status().unwrap().success());
    wait_for("the window to close", || watching.try_wait().unwrap().is_some());
    assert!(watching.wait().unwrap().success());

    let played =
        shell.command("autodidact watch CartPole-v1 random --episodes 1 --fps 1000").env("DISPLAY", &display).output();
    let length = shell.json("autodidact eval CartPole-v1 random --episodes 1")["mean"].as_f64().unwrap();
    assert_eq!(
        String::from_utf8(played.unwrap().stdout).unwrap(),
        format!("episode 1: return {length:.2} in {length} steps\n")
    );
}

#[test]
fn training_shows_its_agent_at_play_and_learns_the_same() {
    if !has(&["Xvfb", "ffmpeg"]) {
        return;
    }
    let (shell, (_server, display)) = (Shell::new(), xvfb());
    let train = "autodidact train CartPole-v1 dqn --test-episodes 0 --run-dir";
    let endless = Running(
        shell
            .command(&format!("{train} endless --render --steps 1e9"))
            .env("DISPLAY", &display)
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let (paper, mut seen) = (pictures("CartPole-v1", 1)[0].pixels()[..3].to_vec(), std::collections::BTreeSet::new());
    wait_for("the cart to move", || {
        seen.extend(Some(screenshot(&display)).filter(|screen| screen.starts_with(&paper)));
        seen.len() > 2
    });
    drop(endless);
    assert!(
        shell
            .command(&format!("{train} shown --render --fps 500 --steps 3000"))
            .env("DISPLAY", &display)
            .output()
            .unwrap()
            .status
            .success()
    );
    shell.output(&format!("{train} plain --steps 3000"));
    assert!(shell.read("shown/model.safetensors") == shell.read("plain/model.safetensors"));
}

#[test]
fn with_no_display_the_error_suggests_a_recording() {
    let shell = Shell::new();
    for line in ["autodidact watch CartPole-v1 random", "autodidact train CartPole-v1 dqn --render"] {
        let output = shell.command(line).env_remove("DISPLAY").output().unwrap();
        assert!(output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains("--record FILE"));
    }
    assert!(
        shell.error("autodidact watch CartPole-v1 random --record film.avi", 2).contains("must end in .gif or .mp4")
    );
    assert!(shell.error("autodidact watch CartPole-v1 random --record film.gif --fps 0", 2).contains("`fps` is 0"));
    let output =
        shell.command("autodidact watch CartPole-v1 random --record film.mp4").env("PATH", "").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("install it, or record a .gif"));
    assert_eq!(shell.files("."), [""; 0]);
}

#[test]
fn a_recording_of_each_task_holds_its_pictures() {
    if !has(&["ffmpeg"]) {
        return;
    }
    let shell = Shell::new();
    for task in environments::names().chain(cfg!(feature = "atari").then_some("Breakout")) {
        let expected = Vec::from_iter(pictures(task, 12).iter().flat_map(Image::pixels).copied());
        for (file, tolerance) in [("-a:b.GIF", 0.5), ("-a:b.mp4", 4.0)] {
            shell.output(&format!("autodidact watch {task} random --steps 12 --record={file}"));
            let found = decoded(&["-i", shell.path(file).to_str().unwrap()]);
            let difference: f64 =
                found.iter().zip(&expected).map(|(found, expected)| f64::from(found.abs_diff(*expected))).sum();
            assert!(found.len() == expected.len() && difference / (found.len() as f64) < tolerance, "{task} in {file}");
        }
    }
}

#[test]
fn a_gif_keeps_its_speed_at_any_rate() {
    let shell = Shell::new();
    for (fps, hundredths) in [(4, 1500), (30, 200), (200, 30)] {
        shell.output(&format!("autodidact watch MountainCar-v0 random --steps 60 --fps {fps} --record film.gif"));
        let mut decoder = gif::Decoder::new(std::fs::File::open(shell.path("film.gif")).unwrap()).unwrap();
        let delays = Vec::from_iter(std::iter::from_fn(|| decoder.read_next_frame().unwrap().map(|frame| frame.delay)));
        assert!(delays.iter().sum::<u16>() == hundredths && delays.iter().all(|&delay| delay >= 2), "{delays:?}");
    }
}

#[test]
fn the_networks_input_is_drawn_as_its_stack_of_frames() {
    let catch = environments::named("Catch").unwrap();
    let agent = autodidact::presets::atari::dqn().env(&catch).build().unwrap().test_agent().unwrap();
    let mut playback = Playback::new(agent, &catch, 0).unwrap().with_input();
    let picture = (0..4).map(|_| playback.next_picture().unwrap()).last().unwrap();
    assert_eq!((picture.width(), picture.height()), (640, 320));
    // The ball falls by an eighth of a tile from each frame to the next.
    let ball_row = |tile: usize| {
        let is_lit = |y: usize, x: usize| {
            picture.pixels()[3 * ((160 * (tile / 2) + y) * 640 + 320 + 160 * (tile % 2) + x)] == 255
        };
        (0..160).find(|&y| (0..160).any(|x| is_lit(y, x))).unwrap() / 20
    };
    assert_eq!([0, 1, 2, 3].map(ball_row), [0, 1, 2, 3]);
}
