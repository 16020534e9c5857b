//! A mutex without poisoning, and a map behind one.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{MutexGuard, PoisonError};

/// Guards are dropped while a panic unwinds, and must still release their keys.
#[derive(Debug, Default)]
pub struct Mutex<T>(std::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What a locker knows of its live tickets or keys. After a burst it gives its memory back.
#[derive(Debug)]
pub struct LiveMap<K, V>(Mutex<HashMap<K, V>>);

impl<K, V> Default for LiveMap<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V> LiveMap<K, V> {
    pub fn lock(&self) -> MutexGuard<'_, HashMap<K, V>> {
        let mut map = self.0.lock();
        let needed = 2 * map.len() + 64;
        if map.capacity() > 4 * needed {
            map.shrink_to(needed);
        }
        map
    }
}
