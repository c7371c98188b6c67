//! The Garenne operator.

use clap::Parser;

// One thread does for thousands of consumers. With a second, glibc would keep the room for a listing
// of the broker twice.
#[tokio::main(worker_threads = 1)]
async fn main() -> anyhow::Result<()> {
    garenne_operator::run(garenne_operator::Settings::parse()).await
}
