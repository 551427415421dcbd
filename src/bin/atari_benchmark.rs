//! `autodidact train`, for Atari.

fn main() -> std::process::ExitCode {
    autodidact::cli::atari_benchmark()
}
