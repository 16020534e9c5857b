//! Distributed locks with renewal, fencing tokens and a fair queue.
