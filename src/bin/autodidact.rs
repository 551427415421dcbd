//! Trains and tests agents from the command line.

fn main() -> std::process::ExitCode {
    autodidact::cli::CommandLine::new().main()
}
