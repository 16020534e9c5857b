//! A list that as a rule has one item.

use std::ops::{Deref, DerefMut};

/// It is no larger than its item, where a `SmallVec` takes a word more.
pub(super) enum Few<T> {
    One([T; 1]),
    Other(Vec<T>),
}

impl<T> Few<T> {
    pub(super) const NONE: Self = Self::Other(Vec::new());

    pub(super) fn push(&mut self, item: T) {
        match self {
            Self::Other(items) if items.is_empty() => *self = Self::One([item]),
            Self::Other(items) => items.push(item),
            Self::One(_) => *self = Self::Other(self.take().chain([item]).collect()),
        }
    }

    pub(super) fn take(&mut self) -> impl Iterator<Item = T> + use<T> {
        let (one, others) = match std::mem::replace(self, Self::NONE) {
            Self::One([item]) => (Some(item), Vec::new()),
            Self::Other(items) => (None, items),
        };
        one.into_iter().chain(others)
    }
}

impl<T> Deref for Few<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match self {
            Self::One(items) => items,
            Self::Other(items) => items,
        }
    }
}

impl<T> DerefMut for Few<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        match self {
            Self::One(items) => items,
            Self::Other(items) => items,
        }
    }
}
