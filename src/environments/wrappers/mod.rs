//! Environments that change another environment.

mod time_limit;

pub use time_limit::TimeLimit;
