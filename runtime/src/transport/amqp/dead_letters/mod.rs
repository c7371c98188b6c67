//! Dead queues: reading them without losing a letter, and sending letters back.
//!
//! | Module | Does |
//! |---|---|
//! | `scan` | One pass over a queue, which replays, discards or keeps each letter |
//! | `queue` | Says where the letters of a queue go |
//! | `lock` | Keeps a second scan out meanwhile |
//! | `reader` | Takes letters, acknowledges them, and puts the rest back |
//! | `rotation` | Replaces kept letters by copies, so that looks leave no trace on them |
//! | `copier` | Publishes copies, with confirms |
//! | `peek` | Reads the head of a work queue in the same terms |
//! | `notices` | Reads the notices of blocked keys in the same terms |
//! | `spool` | Keeps waiting messages out of memory |

mod copier;
mod lock;
mod notices;
mod peek;
mod queue;
mod reader;
mod rotation;
mod scan;
mod spool;
mod subscription;

use std::time::Duration;

use lapin::Connection;
pub use lock::OtherReaders;
pub use notices::read_notices;
pub use peek::peek;
pub use queue::DeadQueue;
pub use scan::{Disposition, Scan};

use crate::{error::Error, message::dead_letter::DeadLetter, transport::Replay};

/// As [`Transport::replay_dead`](crate::transport::Transport::replay_dead). `deadline` is for each
/// answer of the broker.
pub(super) async fn replay(
    connection: &Connection,
    replay: Replay<'_>,
    deadline: Duration,
) -> Result<usize, Error> {
    if replay.limit == 0 {
        return Ok(0);
    }
    let others = OtherReaders::Wait(|| true);
    let queue = DeadQueue {
        consumer: replay.consumer,
        event: replay.event,
        unrouted_of: None,
    };
    let mut scan = Scan::start(connection, queue, deadline, others).await?;
    let mut wanted = replay.limit;
    let mut replayed = 0;
    while wanted > 0 {
        let decide = |letter: &DeadLetter| {
            if wanted == 0 || !replay.takes(letter) {
                return (Disposition::Keep, false);
            }
            wanted -= 1;
            (Disposition::Replay, true)
        };
        let Some(batch) = scan.next(decide).await else {
            break;
        };
        replayed += batch.iter().filter(|(_, replayed)| *replayed).count();
    }
    let finished = scan.finish().await;
    finished.map_err(|error| error.during(format_args!("after replaying {replayed}")))?;
    Ok(replayed)
}
