//! A Tower layer that runs each request under a distributed lock.
