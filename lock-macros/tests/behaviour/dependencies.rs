//! Crates that reach `lock-core` under another name, or only through `lock-tower`.

use lock_core::{Key, testing};

#[tokio::test]
async fn the_macros_work_under_each_way_to_depend_on_them() {
    let locker = testing::install().locker();
    for keys in [
        renamed_core::pay(&locker, 7).await,
        only_tower::pay(&locker, 7).await,
        renamed_tower::pay(&locker, 7).await,
    ] {
        assert_eq!(keys.unwrap(), ["order:7"; 2].map(Key::from));
    }
}
