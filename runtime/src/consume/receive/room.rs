//! A delivery on a bus that has a budget of memory.

use std::sync::Arc;

use garenne_amqp::message::{Incoming, Message};

use super::runner::{Reservation, Runner};
use crate::consume::{
    admit::quarantine::Verdict,
    memory::{Memory, Share, unpacked_size},
    settle::Interrupted,
};

/// As [`Runner::run`], once there is room for the message. Gives its tag.
pub(super) async fn run(
    memory: Arc<Memory>,
    runner: Arc<Runner>,
    mut incoming: Incoming,
    mut verdict: Verdict,
    mut reservation: Option<Reservation>,
) -> Result<u64, Interrupted> {
    let size = unpacked_size(&incoming.message);
    let mut share = memory.try_take(size);
    if share.is_none() {
        // One that has memory may be waiting for this slot.
        reservation = reservation.filter(|reservation| reservation.is_firm);
        let room = wait_for_room(&memory, &mut incoming.message, size);
        share = Some(runner.unless_requeued(room).await?);
        // A stop has no time for a whole prefetch that runs a few at a time.
        if runner.stop.is_cancelled() && reservation.is_none() && verdict == Verdict::Ordinary {
            verdict = Verdict::PassOn(incoming.redeliveries());
        }
    }
    let run = runner.run(&mut incoming, verdict, reservation);
    memory.scope(run).await?;
    drop(share);
    Ok(incoming.tag)
}

async fn wait_for_room(memory: &Memory, message: &mut Arc<Message>, size: usize) -> Share {
    let body = &mut Arc::make_mut(message).body;
    let stored = memory.file.take(body);
    let share = memory.take(size).await;
    if let Some(stored) = stored {
        // A delivery that panics has its channel replaced, and so its message comes again.
        *body = stored.read().expect("a temporary file can be read back");
    }
    share
}
