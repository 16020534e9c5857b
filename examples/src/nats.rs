//! A store of one's own: a key-value bucket of NATS JetStream, on the public API alone.
//!
//! `Locker::builder().store(|| Nats::connect("localhost:4222")).connect().await`

use async_nats::jetstream;
use async_nats::jetstream::kv::{self, CreateErrorKind, Operation, UpdateErrorKind};
use futures_util::{StreamExt, TryStreamExt, stream};
use lock_core::store::{Changes, Error, Page, Reading, Row, SwapStore, Update};

/// Written only to learn the server's time.
const CLOCK: &str = "clock";

/// A connection to the bucket `locks`.
#[derive(Debug)]
pub struct Nats {
    /// A key's revision is its version. Revisions go on rising after a delete.
    pub bucket: kv::Store,
}

impl Nats {
    /// Connects, and creates the bucket if it is missing.
    pub async fn connect(address: impl async_nats::ToServerAddrs) -> Result<Self, Error> {
        // The locker connects anew by itself.
        let options = async_nats::ConnectOptions::new().max_reconnects(1);
        let context = jetstream::new(options.connect(address).await?);
        let config = jetstream::stream::Config {
            name: "KV_locks".into(),
            subjects: vec!["$KV.locks.>".into()],
            max_messages_per_subject: 1,
            allow_rollup: true,
            // A direct read may come from a replica that is behind.
            allow_direct: false,
            ..Default::default()
        };
        context.get_or_create_stream(config).await?;
        let bucket = context.get_key_value("locks").await?;
        Ok(Self { bucket })
    }

    async fn row(&self, key: &str) -> Result<Option<Row>, Error> {
        let entry = self.bucket.entry(key).await?;
        let stored = entry.filter(|entry| entry.operation == Operation::Put);
        Ok(stored.map(|entry| Row {
            record: String::from_utf8_lossy(&entry.value).into(),
            version: entry.revision.to_string(),
        }))
    }
}

/// NATS allows few characters in a key, and a name may have any. The part before a colon, which is
/// the namespace, stands alone, so that a listing can ask for it.
pub fn key(name: &str) -> String {
    let (first, rest) = name.split_at(name.find(':').unwrap_or(0));
    format!("lock._{}._{}", hex::encode(first), hex::encode(rest))
}

fn name(subject: &str) -> Option<String> {
    let digits = subject.strip_prefix("$KV.locks.lock")?.replace("._", "");
    String::from_utf8(hex::decode(digits).ok()?).ok()
}

impl SwapStore for Nats {
    async fn read(&self, name: &str) -> Result<Reading, Error> {
        // The server tells the time only by stamping a message.
        self.bucket.put(CLOCK, "".into()).await?;
        let (clock, row) = tokio::join!(self.bucket.entry(CLOCK), async {
            self.row(&key(name)).await
        });
        Ok(Reading {
            row: row?,
            now: clock?.ok_or("the clock's key is gone")?.created.into(),
        })
    }

    async fn swap(
        &self,
        name: &str,
        version: Option<&str>,
        update: &Update,
    ) -> Result<Option<String>, Error> {
        let (key, record) = (key(name), update.record().to_owned().into());
        let revision = match version {
            None => match self.bucket.create(key, record).await {
                Err(error) if error.kind() == CreateErrorKind::AlreadyExists => return Ok(None),
                created => created?,
            },
            Some(version) => match self.bucket.update(key, record, version.parse()?).await {
                Err(error) if error.kind() == UpdateErrorKind::WrongLastRevision => {
                    return Ok(None);
                }
                updated => updated?,
            },
        };
        Ok(Some(revision.to_string()))
    }

    /// A marker stays in the row's place, until `nats kv compact locks`.
    async fn delete(&self, name: &str, version: &str) -> Result<(), Error> {
        let revision = Some(version.parse()?);
        match self
            .bucket
            .delete_expect_revision(key(name), revision)
            .await
        {
            Err(error) if error.kind() == UpdateErrorKind::WrongLastRevision => Ok(()),
            deleted => Ok(deleted?),
        }
    }

    /// NATS lists all keys at once, so this cuts its own pages, to read each in time.
    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, Error> {
        let filter = match prefix.split_once(':') {
            Some((first, _)) => format!("$KV.locks.lock._{}.*", hex::encode(first)),
            None => "$KV.locks.lock.>".into(),
        };
        let subjects = self.bucket.stream.info_with_subjects(filter).await?;
        let names = subjects.try_filter_map(async |(subject, _)| Ok(name(&subject)));
        let mut names: Vec<_> = names.try_collect().await?;
        names.retain(|name| name.starts_with(prefix) && Some(name.as_str()) > cursor);
        names.sort_unstable();
        names.truncate(100);
        let next = names.get(99).cloned();
        let rows = stream::iter(names).map(|name| async move {
            let row = self.row(&key(&name)).await?;
            Ok::<_, Error>(row.map(|row| (name, row.record)))
        });
        let rows: Vec<_> = rows.buffered(16).try_collect().await?;
        let rows = rows.into_iter().flatten().collect();
        Ok(Page { rows, next })
    }

    async fn watch(&self) -> Result<Option<Changes>, Error> {
        let entries = self.bucket.watch("lock.>").await?;
        let records =
            entries.filter_map(|entry| async { String::from_utf8(entry.ok()?.value.into()).ok() });
        Ok(Some(Box::pin(records)))
    }
}
