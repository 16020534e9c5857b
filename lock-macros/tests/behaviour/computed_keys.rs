//! Expressions in place of templates.

use lock_core::{Key, distributed_lock, key, testing};

use crate::support::{Outcome, assert_fails, list};

const REPORT: &str = "report";

struct Order {
    name: String,
}

#[derive(Clone, Copy)]
struct Id(u64);

impl From<Id> for Key {
    fn from(Id(id): Id) -> Self {
        key!("id:<id>")
    }
}

async fn held() -> Outcome<Vec<String>> {
    Ok(list("").await.into_iter().map(|info| info.key).collect())
}

#[distributed_lock(key = format!("user:{}", email.to_lowercase()))]
async fn one(email: &str) -> Outcome<Vec<String>> {
    held().await
}

#[distributed_lock(keys = [REPORT, name, order.name, id, "template:<id.0>"])]
async fn mixed(name: String, order: &Order, id: Id) -> Outcome<Vec<String>> {
    assert_eq!(name, "name");
    held().await
}

#[distributed_lock(keys = ids.iter().map(|id| key!("item:<id>")))]
async fn several(ids: &[u64]) -> Outcome<Vec<String>> {
    held().await
}

#[distributed_lock(keys = [from, to].map(Id))]
async fn mapped(from: u64, to: u64) -> Outcome<Vec<String>> {
    held().await
}

#[distributed_lock(keys = names, detach)]
async fn owned(names: Vec<String>) -> Outcome<bool> {
    Ok(held().await? == names)
}

#[tokio::test]
async fn any_expression_over_the_parameters_gives_the_keys() {
    let _locks = testing::install();
    assert_eq!(one("Ann@X").await.unwrap(), ["user:ann@x"]);
    let order = Order {
        name: "order".into(),
    };
    let keys = mixed("name".into(), &order, Id(7)).await.unwrap();
    assert_eq!(keys, ["id:7", "name", "order", "report", "template:7"]);
    assert_eq!(
        tokio::spawn(several(&[2, 1, 2])).await.unwrap().unwrap(),
        ["item:1", "item:2"]
    );
    assert_eq!(mapped(2, 1).await.unwrap(), ["id:1", "id:2"]);
    assert!(owned(vec!["a".into(), "b".into()]).await.unwrap());
    assert_fails!(several(&[]).await, InvalidKey);
}
