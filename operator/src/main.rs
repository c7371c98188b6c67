//! The Garenne operator.

use clap::Parser;

/// glibc's allocator keeps the room of every listing of the broker, between what lives longer.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

// One thread does for thousands of consumers, and each further one has a heap of its own.
#[tokio::main(worker_threads = 1)]
async fn main() -> anyhow::Result<()> {
    garenne_operator::run(garenne_operator::Settings::parse()).await
}
