//! The Garenne operator.

use clap::Parser;

/// glibc's allocator keeps the room of every listing of the broker, between what lives longer.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

// This thread only keeps the Lease.
#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    garenne_operator::run(garenne_operator::Settings::parse()).await
}
