//! What an administrator does with Garenne: dead letters, test events, status, plan and diff.
//!
//! It returns values, and leaves printing, prompts and progress bars to its caller. It serves
//! Garenne's own programs, and its API may change in any release.

#![deny(clippy::print_stdout, clippy::print_stderr, clippy::exit)]

mod broker;
pub mod cluster;
pub mod dead;
pub mod diff;
pub mod orphans;
pub mod plan;
mod proxy;
pub mod publish;
pub mod status;
pub mod text;
