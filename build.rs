//! Builds what the optional features need. With none of them it does nothing.

#[cfg(feature = "atari")]
#[path = "build/ale.rs"]
mod ale;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "atari")]
    if let Err(error) = ale::build() {
        println!("cargo::error=cannot build the `atari` feature: {}", error.to_string().replace('\n', " "));
    }
}
