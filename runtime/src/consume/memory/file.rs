//! A nameless file for the bodies that wait.
//!
//! Each body takes a slot whose size is a power of two, and leaves it to a later one. So one that
//! waits for days keeps no room but its own.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    sync::{Arc, Mutex, MutexGuard, Once, PoisonError, Weak},
};

use bytes::Bytes;

/// The file is made for a first body, and ends with the last.
#[derive(Default)]
pub(crate) struct BodyFile(Mutex<Weak<Mutex<Slots>>>);

struct Slots {
    file: File,
    end: u64,
    /// Their offsets, by size.
    free: HashMap<u64, Vec<u64>>,
}

/// A body in the file.
pub(crate) struct Stored {
    slots: Arc<Mutex<Slots>>,
    offset: u64,
    length: usize,
}

impl BodyFile {
    /// Moves a body into the file. If that takes none, the body stays.
    pub fn take(&self, body: &mut Bytes) -> Option<Stored> {
        static WARNING: Once = Once::new();
        let stored = self.write(body).inspect_err(|error| {
            WARNING.call_once(|| {
                tracing::warn!(%error, "events wait in memory, as the temporary folder takes none");
            });
        });
        stored.ok().inspect(|_| *body = Bytes::new())
    }

    fn write(&self, body: &[u8]) -> io::Result<Stored> {
        let slots = self.open()?;
        let offset = lock(&slots).take(slot_size(body.len()));
        let stored = Stored {
            slots,
            offset,
            length: body.len(),
        };
        lock(&stored.slots).at(offset)?.write_all(body)?;
        Ok(stored)
    }

    fn open(&self) -> io::Result<Arc<Mutex<Slots>>> {
        let mut current = lock(&self.0);
        if let Some(slots) = current.upgrade() {
            return Ok(slots);
        }
        let slots = Arc::new(Mutex::new(Slots {
            file: tempfile::tempfile()?,
            end: 0,
            free: HashMap::new(),
        }));
        *current = Arc::downgrade(&slots);
        Ok(slots)
    }
}

impl Slots {
    fn take(&mut self, size: u64) -> u64 {
        let reused = self.free.get_mut(&size).and_then(Vec::pop);
        reused.unwrap_or_else(|| {
            self.end += size;
            self.end - size
        })
    }

    fn at(&mut self, offset: u64) -> io::Result<&mut File> {
        self.file.seek(SeekFrom::Start(offset))?;
        Ok(&mut self.file)
    }
}

impl Stored {
    pub fn len(&self) -> usize {
        self.length
    }

    pub fn read(&self) -> io::Result<Bytes> {
        let mut body = vec![0; self.length];
        lock(&self.slots).at(self.offset)?.read_exact(&mut body)?;
        Ok(body.into())
    }
}

impl Drop for Stored {
    fn drop(&mut self) {
        let mut slots = lock(&self.slots);
        let free = slots.free.entry(slot_size(self.length)).or_default();
        free.push(self.offset);
    }
}

fn slot_size(length: usize) -> u64 {
    (length as u64).next_power_of_two()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bodies_come_back_whole_from_a_file_that_reuses_its_room_and_ends_with_them() {
        let file = BodyFile::default();
        let mut random = fastrand::Rng::with_seed(1);
        let mut waiting = Vec::new();
        for number in 0..2_000 {
            let body = Bytes::from(vec![number as u8; random.usize(..4096)]);
            let mut moved = body.clone();
            waiting.push((file.take(&mut moved).unwrap(), body));
            assert!(moved.is_empty());
            if waiting.len() > 10 {
                // The first waits throughout.
                let (stored, body) = waiting.swap_remove(random.usize(1..waiting.len()));
                assert_eq!(stored.read().unwrap(), body, "{number}");
            }
        }
        assert_eq!(waiting[0].0.read().unwrap(), waiting[0].1);
        assert!(lock(&waiting[0].0.slots).end < 11 * 2 * 4096);
        drop(waiting);
        assert_eq!(lock(&file.0).strong_count(), 0);
    }
}
