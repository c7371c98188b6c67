//! Starts the local stack on free loopback ports, and leaves nothing behind.

mod demo;
mod estate;
mod incident;
mod playground;
mod sandbox;

use std::{ffi::OsString, future::pending, process::ExitCode, time::Duration};

use clap::Parser;
use garenne_tests::{Process, Stack, until_interrupted};

/// RabbitMQ, a Kubernetes control plane and PostgreSQL, private and on loopback.
#[derive(Parser)]
enum Command {
    /// Runs a command whose environment names the stack, and exits as it does.
    Run {
        #[arg(required = true, last = true)]
        command: Vec<OsString>,
    },
    /// Prints that environment for a shell, and keeps running until interrupted.
    Up,
    /// Shows the whole path, from YAML to a dead letter and its replay.
    Demo,
    /// Sets up what the demo does and a small incident, and keeps it running until interrupted.
    Playground {
        /// Add about 40 consumers in several namespaces, in every state.
        #[arg(long)]
        large: bool,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    until_interrupted(execute(Command::parse())).await
}

async fn execute(command: Command) -> ExitCode {
    match command {
        Command::Run { command } => {
            let stack = start().await;
            let mut program = std::process::Command::new(&command[0]);
            let process =
                Process::spawn_uncaptured(program.args(&command[1..]).envs(stack.environment()));
            while process.is_running() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            process
                .wait()
                .await
                .code
                .and_then(|code| u8::try_from(code).ok())
                .map_or(ExitCode::FAILURE, Into::into)
        }
        Command::Up => {
            let stack = start().await;
            for (name, value) in stack.environment() {
                println!("export {name}={}", quoted(&value));
            }
            pending().await
        }
        Command::Demo => {
            demo::run_demo().await;
            ExitCode::SUCCESS
        }
        Command::Playground { large } => playground::serve(large).await,
    }
}

async fn start() -> Stack {
    eprintln!("Starting RabbitMQ, a Kubernetes control plane and PostgreSQL on loopback...");
    Stack::start().await
}

/// Text as one word of a shell command.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
