//! `s3://`: an object for each key, written with `If-None-Match` and `If-Match`.

mod bucket;
mod object;
mod transport;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use lock_store::swap::adapter::{self, AT_ONCE, Settings};
use lock_store::swap::public::{Error, Page, Reading, Row, SwapStore, Update};
use lock_store::{Connecting, Context, Diagnosis, StoreError, StoreResult, StoreUrl, refuse};
use object_store::aws::AmazonS3;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, PutMode, PutOptions, UpdateVersion};

use self::bucket::Bucket;
use self::transport::Head;

/// A page's objects are read within the time of one request.
const PAGE: usize = 4 * AT_ONCE;

/// Checks the URL. The future connects to the store that it names.
pub fn prepare(mut url: StoreUrl, context: Context) -> StoreResult<Connecting> {
    // MinIO deletes an object whatever the condition, which could take a new holder's key.
    let settings = Settings::take(&mut url, Duration::from_secs(1), false)?;
    let (bucket, shared) = (Arc::new(Bucket::take(&mut url, &context)?), context.clone());
    let connect = move || {
        let (bucket, is_first) = (bucket.clone(), !shared.has_connected.load(Relaxed));
        async move {
            let client = bucket.client().await?;
            let objects = Objects { client, bucket };
            if is_first {
                objects.try_the_conditions().await?;
            }
            Ok(objects)
        }
    };
    Ok(Box::pin(adapter::open(connect, settings, context)))
}

struct Objects {
    client: AmazonS3,
    bucket: Arc<Bucket>,
}

impl Objects {
    fn path(&self, object: &str) -> StoreResult<Path> {
        Path::parse(format!("{}{object}", self.bucket.prefix)).map_err(StoreError::refused)
    }

    /// Some servers accept the conditions and ignore them, and would grant every request.
    async fn try_the_conditions(&self) -> StoreResult<()> {
        let path = self.path("conditions.test")?;
        let put =
            async |etag| Ok::<_, StoreError>(self.put(&path, etag, "-".into()).await?.is_some());
        let wrong = r#""00000000000000000000000000000000""#;
        if (put(None).await? && put(None).await?) || put(Some(wrong)).await? {
            return refuse(
                "the server ignores If-None-Match or If-Match on a write, so it cannot keep locks: \
                 upgrade it, or use another store",
            );
        }
        Ok(())
    }

    /// Returns the new ETag, unless the condition has failed.
    async fn put(
        &self,
        path: &Path,
        etag: Option<&str>,
        body: String,
    ) -> StoreResult<Option<String>> {
        let update = |etag: &str| {
            PutMode::Update(UpdateVersion {
                e_tag: Some(etag.into()),
                version: None,
            })
        };
        let head = Head::default();
        let options = PutOptions {
            mode: etag.map_or(PutMode::Create, update),
            extensions: head.extensions(),
            ..PutOptions::default()
        };
        match self.client.put_opts(path, body.into(), options).await {
            Ok(put) => put.e_tag.map(Some).ok_or_else(no_etag),
            Err(error) if matches!(head.status(), Some(409 | 412)) || head.found_no_key(&error) => {
                Ok(None)
            }
            Err(error) => Err(self.bucket.failure(&head, &error, "s3:PutObject")),
        }
    }

    /// The object's text and ETag.
    async fn get(&self, path: &Path, head: &Head) -> StoreResult<Option<(String, String)>> {
        let options = GetOptions::new().with_extensions(head.extensions());
        let get = async {
            let object = self.client.get_opts(path, options).await?;
            Ok((object.meta.e_tag.clone(), object.bytes().await?))
        };
        match get.await {
            Ok((etag, body)) => Ok(Some((
                String::from_utf8_lossy(&body).into(),
                etag.ok_or_else(no_etag)?,
            ))),
            Err(error) if head.found_no_key(&error) => Ok(None),
            Err(error) => Err(self
                .bucket
                .failure(head, &error, "s3:GetObject and s3:ListBucket")),
        }
    }
}

fn no_etag() -> StoreError {
    StoreError::refused("the server's reply has no ETag")
}

impl SwapStore for Objects {
    const RECORD_BYTES: usize = lock_store::swap::LARGEST_RECORD;

    async fn read(&self, name: &str) -> Result<Reading, Error> {
        let head = Head::default();
        let found = self.get(&self.path(&object::name(name))?, &head).await?;
        Ok(Reading {
            row: found.map(|(body, version)| Row {
                record: object::record(&body).into(),
                version,
            }),
            now: head.date().ok_or("the server's reply has no Date header")?,
        })
    }

    async fn swap(
        &self,
        name: &str,
        version: Option<&str>,
        update: &Update,
    ) -> Result<Option<String>, Error> {
        let nonce = getrandom::u64().map_err(|error| error.to_string())?;
        let body = object::body(name, update.record(), nonce);
        Ok(self
            .put(&self.path(&object::name(name))?, version, body)
            .await?)
    }

    async fn delete(&self, _: &str, _: &str) -> Result<(), Error> {
        Err(StoreError::unsupported("S3 has no safe delete").into())
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, Error> {
        let head = Head::default();
        let options = PaginatedListOptions {
            delimiter: Some("/".into()),
            max_keys: Some(PAGE),
            page_token: cursor.map(String::from),
            extensions: head.extensions(),
            ..PaginatedListOptions::default()
        };
        let start = format!("{}{}", self.bucket.prefix, object::start(prefix));
        let page = self.client.list_paginated(Some(&start), options).await;
        let page = page.map_err(|error| self.bucket.failure(&head, &error, "s3:ListBucket"))?;
        let objects = page.result.objects.into_iter();
        let in_use = objects.filter(|it| object::may_have_tickets(it.location.as_ref(), it.size));
        let rows = stream::iter(in_use).map(|it| async move {
            let found = self.get(&it.location, &Head::default()).await?;
            let row = |(body, _): (String, _)| {
                let name = object::unescape(it.location.filename()?, &body)?;
                Some((name, object::record(&body).to_owned()))
            };
            Ok::<_, StoreError>(found.and_then(row))
        });
        let rows: Vec<_> = rows.buffer_unordered(AT_ONCE).try_collect().await?;
        Ok(Page {
            rows: rows.into_iter().flatten().collect(),
            next: page.page_token,
        })
    }

    async fn diagnose(&self) -> Result<Diagnosis, Error> {
        self.try_the_conditions().await?;
        Ok(Diagnosis::of("S3, with conditional writes".into(), None))
    }
}
