//! What an event does when its turn has come, and after each of its tasks.

use garenne_amqp::{
    letter::block::{Command, Verb},
    message::Message,
};
use tokio::time::Instant;

use super::{Phase, Window};
use crate::{
    consume::{
        admit::outage::Blame,
        decide::Action,
        ordered::{
            attempt::{Ended, Job},
            blocks::{Holding, notice},
            commands::{READ_INTERVAL, take_on},
            table::BlockReason,
            wait::{Suspicion, wait_after},
        },
    },
    error::Error,
    fate::DeadReason,
    handler::{Failure, Kind},
};

impl Window<'_> {
    /// Starts the next task of an event whose turn has come, or has it wait.
    pub(super) fn schedule(&mut self, tag: u64) {
        let Some(held) = self.held.get(&tag).filter(|it| !it.is_running) else {
            return;
        };
        if let Phase::Draining = self.phase {
            return;
        }
        if let Some(deferred) = &mut self.deferred {
            return deferred.push(tag);
        }
        if held.is_skipped || self.table.skips(held) {
            return self.start(tag, true);
        }
        let block_reason = self.table.entry_of(&held.event.incoming).block_reason;
        self.note_obstacle(tag, block_reason);
        if let Some(command) = self.command_for(tag) {
            return self.start_command(tag, command);
        }
        let due = self.waits.get(&tag).and_then(|wait_state| wait_state.due);
        match due {
            _ if block_reason.is_some() => {}
            Some(due) if due > Instant::now() => drop(self.resting.insert((due, tag))),
            _ => self.start(tag, false),
        }
    }

    pub(super) fn settle(&mut self, tag: u64, ended: Ended) {
        let Some(held) = self.held.get_mut(&tag) else {
            return;
        };
        held.is_running = false;
        let (action, deaths) = match ended {
            Ended::Commanded(taken) => return self.obey(tag, &taken.0, taken.1),
            Ended::NotStarted(suspicion) => {
                held.suspicion = suspicion;
                return self.schedule(tag);
            }
            Ended::Processed(action) => {
                held.suspicion = match action.failure() {
                    Some(failure) if failure.has_crashed => Suspicion::Unjudged,
                    _ => Suspicion::None,
                };
                (action, 0)
            }
            Ended::Blamed(action, deaths) => (action, deaths),
        };
        match action {
            Action::Postpone(failure, blame) => self.note_postponement(tag, failure, blame),
            Action::Retry(failure) => self.note_failure(tag, failure, false, deaths),
            Action::Block(failure) => self.note_failure(tag, failure, true, deaths),
            Action::Acknowledge | Action::PublishResult(_) | Action::DeadLetter(..) => {
                return self.acknowledge(tag);
            }
        }
        self.schedule(tag);
    }

    fn start(&mut self, tag: u64, is_skipped: bool) {
        let Some(held) = self.held.get_mut(&tag) else {
            return;
        };
        let entry = self.table.entry_of(&held.event.incoming);
        let last_failure = || self.waits.get(&tag)?.failure.as_ref();
        let job = Job {
            entry: entry.clone(),
            event: held.event.clone(),
            lane: held.lane.clone(),
            suspicion: held.suspicion,
            given_up: is_skipped.then(|| skipped(last_failure()).into()),
            // Here and not in the task, so that slots go in the order of arrival.
            slot: entry.pipeline.gate.try_enter(),
            recall: self.recall.clone(),
        };
        held.is_running = true;
        if held.suspicion != Suspicion::None {
            held.suspicion = Suspicion::Judged;
        }
        let attempts = self.attempts.clone();
        self.tasks.spawn(async move {
            // Boxed, since spawning copies a task several times.
            let run = Box::pin(attempts.run(job));
            (tag, attempts.awaiting.count(run).await)
        });
    }

    fn acknowledge(&mut self, tag: u64) {
        self.channel.ack(tag);
        self.waits.remove(&tag);
        self.commands.ended(tag);
        if let Some(held) = self.held.remove(&tag) {
            for next in self.lanes.finish(&held.lane) {
                self.schedule(next);
            }
        }
    }

    /// Only an event that blocks gets a command, and one that may have blocked in another process.
    fn command_for(&self, tag: u64) -> Option<Command> {
        let held = &self.held[&tag];
        let blocks = self.waits.get(&tag).is_some_and(|it| it.notice.is_some());
        let may_have_one = blocks || held.event.incoming.redelivered;
        let mut commands = may_have_one.then(|| self.commands.waiting_for(held))?;
        commands
            .find(|command| blocks || command.verb != Verb::Show)
            .cloned()
    }

    fn start_command(&mut self, tag: u64, command: Command) {
        let holding = Holding {
            held: &self.held,
            lanes: &self.lanes,
            waits: &self.waits,
            window: self.channel.prefetch(),
        };
        let answer = self
            .blocks
            .announcement(&holding, tag, Some(command.clone()));
        let notes = self.attempts.notes.clone();
        let (entry, notices) = (self.table.unlisted.clone(), self.table.notices.clone());
        if let Some(held) = self.held.get_mut(&tag) {
            held.is_running = true;
            held.is_commanded = true;
        }
        self.tasks.spawn(async move {
            let taken = take_on(&notes, &command, (&entry, &notices), answer).await;
            (tag, Ok(Ended::Commanded(Box::new((command, taken)))))
        });
    }

    fn obey(&mut self, tag: u64, command: &Command, taken: Result<Option<Message>, Error>) {
        let Some(held) = self.held.get_mut(&tag) else {
            return;
        };
        held.is_commanded = false;
        match (taken, command.verb) {
            (Err(error), _) => {
                self.table.unlisted.report(error, "taking a command on");
                self.resting.insert((Instant::now() + READ_INTERVAL, tag));
                return;
            }
            (Ok(None), _) => self.commands.forget(command),
            (Ok(Some(_)), Verb::Show) => self.commands.spent(command),
            (Ok(Some(_)), Verb::Skip) => {
                held.is_skipped = true;
                self.commands.applied(command, tag);
            }
            (Ok(Some(edited)), Verb::Edit) => {
                let (edited, lane) = (held.event.with(edited), held.lane.clone());
                *held = self.lasting.bodies.hold(edited, lane, held.suspicion);
                self.waits.remove(&tag);
                self.commands.applied(command, tag);
            }
        }
        self.schedule(tag);
    }

    fn note_failure(&mut self, tag: u64, failure: Failure, blocks: bool, deaths: u32) {
        let Some(held) = self.held.get_mut(&tag) else {
            return;
        };
        let entry = self.table.entry_of(&held.event.incoming);
        let original = held.original(entry);
        let wait_state = self.waits.entry(tag).or_default();
        let blocks = blocks || wait_state.notice.is_some();
        if blocks {
            wait_state.notice = Some(notice(entry, held, &failure, wait_state.notice.as_ref()));
        }
        let delays = &entry.config.event.options.delays;
        let wait = wait_after(original.attempt(), &failure, blocks, deaths, delays);
        wait_state.due = Some(Instant::now() + wait);
        held.replace(original.for_retry(&failure, entry.pipeline.settler.now()));
        wait_state.failure = Some(failure);
    }

    fn note_postponement(&mut self, tag: u64, failure: Failure, blame: Blame) {
        let Some(held) = self.held.get_mut(&tag) else {
            return;
        };
        let entry = self.table.entry_of(&held.event.incoming);
        let original = held.original(entry);
        let copy = original.for_postponement(&failure, blame, entry.pipeline.settler.now());
        // With no pause it would run again at once.
        if blame != Blame::Dependency {
            let wait_state = self.waits.entry(tag).or_default();
            let delays = &entry.config.event.options.delays;
            let blocks = wait_state.notice.is_some();
            let wait = wait_after(original.attempt(), &failure, blocks, 0, delays);
            wait_state.due = Some(Instant::now() + wait);
            wait_state.failure = Some(failure);
        }
        held.replace(copy);
    }

    /// Notes why an event's entry cannot be handled, or that it can again.
    fn note_obstacle(&mut self, tag: u64, block_reason: Option<BlockReason>) {
        if self.waits.get(&tag).and_then(|it| it.block_reason) == block_reason {
            return;
        }
        let wait_state = self.waits.entry(tag).or_default();
        wait_state.block_reason = block_reason;
        let held = &self.held[&tag];
        let entry = self.table.entry_of(&held.event.incoming);
        match block_reason.and_then(BlockReason::failure) {
            Some(failure) => wait_state.notice = Some(notice(entry, held, &failure, None)),
            None if wait_state.failure.is_some() => {}
            None if block_reason.is_some() => wait_state.notice = None,
            None => drop(self.waits.remove(&tag)),
        }
    }
}

/// Its dead letter keeps the cause of its last failure.
fn skipped(last: Option<&Failure>) -> Failure {
    let mut failure = last
        .cloned()
        .unwrap_or_else(|| Failure::new(Kind::Retry, "SKIPPED"));
    failure.kind = Kind::Dead(DeadReason::Skipped);
    failure
}
