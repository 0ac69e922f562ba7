//! Collects into a `BTreeMap` or a `BTreeSet` with less code.
//!
//! Their own `collect` sorts first, and each use adds its own copy of the sort to the module, which Envoy compiles at
//! every start.

pub(crate) trait InsertEach: Iterator + Sized {
    fn insert_each<C: Default + Extend<Self::Item>>(self) -> C {
        let mut collection = C::default();
        collection.extend(self);
        collection
    }

    /// Stops at the first error.
    fn try_insert_each<C: Default + Extend<T>, T, E>(mut self) -> Result<C, E>
    where
        Self: Iterator<Item = Result<T, E>>,
    {
        let mut collection = C::default();
        self.try_for_each(|item| item.map(|item| collection.extend([item])))?;
        Ok(collection)
    }
}

impl<I: Iterator> InsertEach for I {}
