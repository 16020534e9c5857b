//! How to start each kind of server, and the stores that run on them.

pub mod etcd;
pub mod kubernetes;
pub mod local;
pub mod memcached;
pub mod minio;
pub mod mongodb;
pub mod mysql;
pub mod pair;
pub mod postgres;
pub mod redis;
pub mod sqlite;
pub mod zookeeper;
