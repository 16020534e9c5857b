//! Methods of traits, with and without `#[async_trait]`.

use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use lock_core::{Locker, distributed_lock, testing};

use crate::support::{Outcome, assert_fails, is_held, rival};

struct Shop {
    tenant: String,
    locker: Locker,
}

struct Line {
    id: u64,
    count: u8,
}

async fn shop() -> Shop {
    Shop {
        tenant: "eu".into(),
        locker: lock_core::global().await.unwrap(),
    }
}

#[tokio::test]
async fn a_plain_trait_locks_in_an_impl_and_in_a_default_method() {
    trait Orders {
        fn pay(&self, id: u64) -> impl Future<Output = Outcome<bool>> + Send;

        #[distributed_lock(key = "ship:<id>")]
        async fn ship(&self, id: u64) -> Outcome<bool> {
            Ok(is_held("ship:7").await && self.pay(id).await?)
        }
    }
    impl Orders for Shop {
        #[distributed_lock(key = "<self.tenant>:<id>")]
        async fn pay(&self, id: u64) -> Outcome<bool> {
            Ok(is_held("eu:7").await)
        }
    }
    let _locks = testing::install();
    assert!(shop().await.ship(7).await.unwrap());
}

#[async_trait]
trait Boxed: Send + Sync {
    async fn pay(&self, id: u64, note: &str) -> Outcome<&str>;
    async fn add(&mut self, line: Line, _: String) -> Outcome<u8>;
    async fn close(self: Arc<Self>, id: u64) -> Outcome<bool>;

    #[distributed_lock(key = "sweep", wait = "0s", on_error = drop)]
    async fn sweep(&self, sweeps: &mut u8) {
        *sweeps += 1;
    }
}

#[async_trait]
impl Boxed for Shop {
    #[distributed_lock(key = "<self.tenant>:<id>:<note>", wait = "0s", locker = self.locker, lease = lease)]
    async fn pay(&self, id: u64, note: &str) -> Outcome<&str> {
        lease.check()?;
        assert!(is_held("eu:7:gift").await);
        Ok(&self.tenant)
    }

    #[tracing::instrument(skip_all)]
    #[distributed_lock(key = "line:<id>")]
    async fn add(&mut self, Line { id, mut count }: Line, _: String) -> Outcome<u8> {
        assert!(is_held("line:7").await);
        count += 1;
        Ok(count)
    }

    #[distributed_lock(key = "<self.tenant>:<id>", detach)]
    #[tracing::instrument(skip(self))]
    async fn close(self: Arc<Self>, id: u64) -> Outcome<bool> {
        Ok(is_held("eu:7").await)
    }
}

#[tokio::test]
async fn async_trait_methods_lock_through_a_trait_object() {
    let _locks = testing::install();
    let mut shop: Box<dyn Boxed> = Box::new(shop().await);
    assert_eq!(shop.pay(7, "gift").await.unwrap(), "eu");
    let line = Line { id: 7, count: 1 };
    assert_eq!(shop.add(line, String::new()).await.unwrap(), 2);

    let _guard = rival("eu:7:gift").await;
    assert_fails!(shop.pay(7, "gift").await, Busy);
    assert!(Arc::<dyn Boxed>::from(shop).close(7).await.unwrap());
}

#[tokio::test]
async fn an_async_trait_default_method_locks() {
    let _locks = testing::install();
    let (shop, mut sweeps) = (shop().await, 0);
    shop.sweep(&mut sweeps).await;
    let _guard = rival("sweep").await;
    shop.sweep(&mut sweeps).await;
    assert_eq!(sweeps, 1);
}

#[tokio::test]
async fn async_trait_without_send_locks_too() {
    #[async_trait(?Send)]
    trait Local {
        async fn pay(&self, id: Rc<u8>, pair: &(u8, u8)) -> Outcome<bool>;
    }
    #[async_trait(?Send)]
    impl Local for Shop {
        #[distributed_lock(key = "<id>:<left>")]
        async fn pay(&self, id: Rc<u8>, (left, _): &(u8, u8)) -> Outcome<bool> {
            Ok(is_held("7:1").await)
        }
    }
    let _locks = testing::install();
    assert!(
        Local::pay(&shop().await, Rc::new(7), &(1, 2))
            .await
            .unwrap()
    );
}
