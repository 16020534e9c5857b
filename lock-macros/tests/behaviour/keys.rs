//! How a template becomes a key.

use std::cell::Cell;
use std::collections::HashSet;
use std::fmt::Display;

use lock_core::{Key, distributed_lock, key, testing};

use crate::support::{Outcome, assert_fails, is_held, list, rival};

const UUID: &str = "67e55044-10b1-426f-9247-bb680e5fe0c8";

#[distributed_lock(key = "k:<value>", wait = "0s", lease = lease)]
async fn locked(value: impl Display) -> Outcome<Key> {
    Ok(lease.key().clone())
}

#[distributed_lock(key = "k:<value:raw>", lease = lease)]
async fn locked_raw(value: &str) -> Outcome<Key> {
    Ok(lease.key().clone())
}

/// Checks the attribute and `key!` alike.
async fn assert_renders(cases: &[(&str, &str)]) {
    let _locks = testing::install();
    for (value, rendered) in cases {
        let expected = format!("k:{rendered}");
        assert_eq!(key!("k:<value>").as_str(), expected);
        assert_eq!(locked(value).await.unwrap().as_str(), expected);
    }
}

#[tokio::test]
async fn percent_colon_and_slash_are_escaped() {
    assert_renders(&[
        ("a:b", "a%3Ab"),
        ("a/b", "a%2Fb"),
        ("100%", "100%25"),
        ("%3A", "%253A"),
    ])
    .await;
}

#[tokio::test]
async fn an_integer_takes_its_shortest_decimal_form() {
    assert_renders(&[
        ("7", "7"),
        ("007", "7"),
        ("+7", "7"),
        ("-007", "-7"),
        ("000", "0"),
        ("-0", "0"),
        ("+0", "0"),
        ("700", "700"),
        (
            "00999999999999999999999999999999999999999999",
            "999999999999999999999999999999999999999999",
        ),
    ])
    .await;
}

#[tokio::test]
async fn a_uuid_becomes_lower_case_and_hyphenated() {
    assert_renders(&[
        (UUID, UUID),
        (&UUID.to_uppercase(), UUID),
        (&UUID.replace('-', ""), UUID),
        (&format!("{{{UUID}}}"), UUID),
        (&format!("urn:uuid:{UUID}"), UUID),
    ])
    .await;
}

#[tokio::test]
async fn a_uuid_of_32_decimal_digits_is_a_number_in_every_spelling() {
    let hyphenated = "00000000-0000-0000-0000-000000000042";
    assert_renders(&[
        (hyphenated, "42"),
        (&format!("{{{hyphenated}}}"), "42"),
        (&format!("urn:uuid:{hyphenated}"), "42"),
        ("00000000-0000-0000-0000-000000000000", "0"),
        (
            "12345678-1234-4234-9234-123456789012",
            "12345678123442349234123456789012",
        ),
        (&hyphenated.replace('-', ""), "42"),
    ])
    .await;
}

#[tokio::test]
async fn no_other_value_is_changed() {
    let short_uuid = &UUID.to_uppercase()[1..];
    let values = [
        "Ada", "7.0", "0x07", "1e3", " 7", "07 ", "+", "-", "--7", "٠٧", "é", "e\u{301}", "a b",
        "{a}", "<value>", "a\nb", short_uuid,
    ];
    assert_renders(&values.map(|value| (value, value))).await;
}

#[tokio::test]
async fn raw_neither_escapes_nor_normalises() {
    let _locks = testing::install();
    for value in ["a:b/c%", "007", &UUID.to_uppercase()] {
        let expected = format!("k:{value}");
        assert_eq!(key!("k:<value:raw>").as_str(), expected);
        assert_eq!(locked_raw(value).await.unwrap().as_str(), expected);
    }
}

#[test]
fn different_values_never_run_together() {
    let values = [
        "a", ":", "/", "%", "a:", ":a", "a:a", "a/a", "%3A", "a%3Aa", "%25",
    ];
    let mut keys = HashSet::new();
    for left in values {
        for right in values {
            for key in [key!("<left>:<right>"), key!("<left>/<right>")] {
                assert!(keys.insert(key.to_string()), "{key} came twice");
            }
        }
    }
}

#[test]
fn the_text_around_placeholders_is_kept() {
    let id = 7;
    assert_eq!(key!("007/%:{<id>} ").as_str(), "007/%:{7} ");
    assert_eq!(key!("nightly",).as_str(), "nightly");
}

#[test]
fn key_borrows_variables_and_fields() {
    struct Order {
        r#type: String,
        line: (u8, u8),
    }
    impl Order {
        fn key(&self) -> Key {
            key!("<self.type>:<self.line.1>")
        }
    }
    let order = Order {
        r#type: "gift".into(),
        line: (1, 2),
    };
    let key = String::from("named like our local");
    assert_eq!(
        key!("<order.type>:<key>").as_str(),
        "gift:named like our local"
    );
    assert_eq!(order.key().as_str(), "gift:2");
}

#[tokio::test]
async fn a_value_that_is_not_sync_leaves_the_future_send() {
    struct Unshared(Cell<u8>);
    impl Display for Unshared {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            self.0.get().fmt(f)
        }
    }
    let _locks = testing::install();
    let locker = lock_core::global().await.unwrap();
    let task = tokio::spawn(async move {
        let unshared = Unshared(Cell::new(7));
        locker.lock(key!("k:<unshared>")).acquire().await
    });
    assert_eq!(task.await.unwrap().unwrap().key().as_str(), "k:7");

    let task = tokio::spawn(locked(Unshared(Cell::new(8))));
    assert_eq!(task.await.unwrap().unwrap().as_str(), "k:8");
}

#[tokio::test]
async fn the_attribute_key_and_a_plain_string_exclude_each_other() {
    let locks = testing::install();
    let value = "007";
    let _guard = locks
        .locker()
        .lock(key!("k:<value>"))
        .acquire()
        .await
        .unwrap();
    assert_fails!(locked(7_u64).await, Busy);
    assert!(is_held("k:7").await);
}

#[tokio::test]
async fn a_plain_string_is_used_as_it_is() {
    let _locks = testing::install();
    for key in ["k:007", "k:<value>", "k:{value}", "k:a%b"] {
        assert_eq!(rival(key).await.key().as_str(), key);
    }
}

#[tokio::test]
async fn letter_case_and_trailing_spaces_count() {
    let _locks = testing::install();
    let _guard = rival("k:abc").await;
    assert_fails!(locked("abc").await, Busy);
    for other in ["ABC", "ábc", "abc "] {
        locked(other).await.unwrap();
    }
}

#[tokio::test]
async fn an_empty_value_is_refused_by_name_and_the_body_does_not_run() {
    #[distributed_lock(keys = ["acct:<from>", "acct:<recipient>"])]
    async fn transfer(from: &str, recipient: &str, ran: &mut bool) -> Outcome {
        *ran = true;
        Ok(())
    }
    let locks = testing::install();
    let mut ran = false;
    let outcome = transfer("a", "", &mut ran).await;
    assert_fails!(&outcome, InvalidKey);
    assert!(outcome.unwrap_err().to_string().contains("recipient"));
    assert!(!ran);
    assert!(list("").await.is_empty());

    let value = "";
    assert_fails!(locked_raw(value).await, InvalidKey);
    assert_fails!(
        locks.locker().lock(key!("k:<value>")).acquire().await,
        InvalidKey
    );
}

#[tokio::test]
async fn an_empty_set_of_keys_is_refused() {
    let locks = testing::install();
    let request = locks.locker().lock_all(Vec::<Key>::new());
    assert_fails!(request.acquire().await, InvalidKey);
}

#[tokio::test]
async fn the_limit_of_1024_bytes_counts_the_rendered_key() {
    let _locks = testing::install();
    assert_eq!(locked("x".repeat(1022)).await.unwrap().as_str().len(), 1024);
    assert_fails!(locked("x".repeat(1023)).await, InvalidKey);
    assert_fails!(locked(":".repeat(341)).await, InvalidKey);
}
