//! Looking at letters without leaving a trace on them.
//!
//! A quorum queue counts a letter that is put back as delivered, and drops it at the limit. So a
//! kept letter is rotated instead: a confirmed copy, whose count is 0, goes to the end of the
//! queue, and then the original is acknowledged. Copies that a full queue refuses wait here, and
//! are sent again as the scan makes room.
//!
//! Where every look rotates, a letter comes as redelivered only if a command broke off with it in
//! hand, which a replay may have done after sending it. So the queues whose letters must not be sent
//! twice are always rotated too.

use garenne_crds::Profile;

use super::{copier::Copier, queue::DeadQueue, reader::Receipt, spool::Spool};
use crate::{
    error::Error,
    message::{dead_letter::DeadLetter, is_short_string},
};

/// What a quorum queue has unless an argument or a policy says otherwise.
const DEFAULT_DELIVERY_LIMIT: u32 = 20;
/// Below this limit, a few scans that are broken off would drop letters.
const LOWEST_SAFE_LIMIT: u32 = 4;
/// Where no limit is known, letters are rotated from this count on: a policy may have set one that
/// the binding does not show yet.
const PRECAUTION_COUNT: u32 = 2;
/// The most copies that may wait for room. Their headers are in memory.
const MAX_WAITING: usize = 20_000;

pub(super) struct Rotation<'a> {
    queue: DeadQueue<'a>,
    is_required: bool,
    delivery_limit: Option<u32>,
    /// Once the first letter is rotated all are, which keeps their order.
    rotates_all: Option<bool>,
    waiting: Spool<Original>,
    /// Why the copies wait.
    refusal: Option<Error>,
}

/// A letter whose copy is not confirmed yet.
struct Original {
    receipt: Receipt,
    route: String,
    delivery_count: u32,
}

impl<'a> Rotation<'a> {
    /// Fails if reading the queue could destroy its letters.
    pub fn new(queue: DeadQueue<'a>) -> Result<Self, Error> {
        let is_hardened = queue.consumer.topology == Profile::Hardened;
        let default = (!is_hardened).then_some(DEFAULT_DELIVERY_LIMIT);
        let delivery_limit = queue.event.dead_delivery_limit.or(default);
        let delivery_limit = delivery_limit.filter(|_| queue.is_quorum());
        if let Some(limit @ ..LOWEST_SAFE_LIMIT) = delivery_limit {
            return Err(Error::configuration(format_args!(
                "a policy sets delivery-limit: {limit} on it, so reading could destroy its \
                 letters. Nothing was touched. Exempt it from the policy, or raise the limit to \
                 {LOWEST_SAFE_LIMIT} or more"
            )));
        }
        // A classic queue marks all its letters as redelivered after a crash, which tells nothing.
        let shows_doubt = queue.is_quorum() && queue.feeds_at_most_once();
        Ok(Self {
            queue,
            is_required: delivery_limit.is_some() || shows_doubt,
            delivery_limit,
            rotates_all: None,
            waiting: Spool::new(),
            refusal: None,
        })
    }

    /// Whether every look at the queue rotates.
    pub fn is_required(&self) -> bool {
        self.is_required
    }

    /// Whether the queue is known to have a delivery limit.
    pub fn has_limit(&self) -> bool {
        self.delivery_limit.is_some()
    }

    /// Whether any copy is unconfirmed.
    pub fn is_pending(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Queues a copy of a kept letter if it needs one, and gives whether it did.
    pub fn add(&mut self, receipt: Receipt, letter: &DeadLetter, scan_id: &str) -> bool {
        let delivery_count = letter.delivery_count();
        let is_near_a_limit = self.queue.is_quorum() && delivery_count >= PRECAUTION_COUNT;
        let is_due = self.is_required() || is_near_a_limit;
        let rotates = *self.rotates_all.get_or_insert(is_due) || is_due;
        if !rotates || (!self.is_required() && self.waiting.len() >= MAX_WAITING) {
            return false;
        }
        let (route, copy) = self.queue.rotation(letter, scan_id);
        // A foreign publisher's routing key may be one that lapin cannot send.
        if !is_short_string(&route) {
            return false;
        }
        let original = Original {
            receipt,
            route,
            delivery_count,
        };
        self.waiting.push_back(original, copy);
        true
    }

    /// Sends copies until the queue refuses one, and adds the originals of those that are confirmed
    /// to `rotated`.
    pub async fn send(
        &mut self,
        copier: &mut Copier<'_>,
        rotated: &mut Vec<Receipt>,
    ) -> Result<(), Error> {
        self.refusal = None;
        while self.is_pending() && self.refusal.is_none() {
            let batch = self.waiting.pop_batch()?;
            let copies = batch
                .iter()
                .map(|(it, copy)| (it.route.clone(), copy.clone()));
            let results = copier.send(copies.collect()).await?;
            let mut failure = None;
            for ((original, copy), result) in batch.into_iter().zip(results).rev() {
                match result {
                    Ok(()) => {
                        rotated.push(original.receipt);
                        continue;
                    }
                    Err(failed) if failed.is_refusal => self.refusal = Some(failed.error),
                    Err(failed) => failure = Some(failed.error),
                }
                self.waiting.push_front(original, copy);
            }
            failure.map_or(Ok(()), Err)?;
        }
        if self.waiting.len() > MAX_WAITING {
            return self.check_none_refused();
        }
        Ok(())
    }

    /// Fails if letters that must be rotated are not, because their queue is full.
    pub fn check_none_refused(&self) -> Result<(), Error> {
        match &self.refusal {
            Some(refusal) if self.is_required() => Err(refusal
                .clone()
                .during("the queue is far over a policy's length limit, which must be lifted")),
            _ => Ok(()),
        }
    }

    /// Adds to the error of a scan how many more such scans the letters survive.
    pub fn with_warning(&self, error: Error) -> Error {
        let counts = self.waiting.keys().map(|original| original.delivery_count);
        let Some((limit, count)) = self.delivery_limit.zip(counts.max()) else {
            return error;
        };
        let looks = limit.saturating_sub(count);
        error.during(format_args!(
            "fix this before looking again, as the broker drops a letter after {looks} more such \
             looks"
        ))
    }
}
