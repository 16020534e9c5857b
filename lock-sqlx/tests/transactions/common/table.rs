//! `setup` and `sweep`.

use futures_util::FutureExt;
use lock_sqlx::Database;

use super::*;

#[tokio::test]
async fn a_missing_table_is_an_error_that_names_setup() {
    let Some(url) = new_database().await else {
        return;
    };
    let pool = connect(&url, 1).await;
    // Never made, and then dropped.
    for _ in 0..2 {
        let mut tx = pool.begin().await.unwrap();
        let locked = lock(&mut tx, "k").await;
        tx.rollback().await.unwrap();
        for failed in [locked, sweep(&pool, NOW).await.map(drop)] {
            assert!(assert_fails!(failed, Config).contains("lock_sqlx::setup"));
        }
        setup(&pool).await.unwrap();
        pool.execute("DROP TABLE lock_fences").await.unwrap();
    }
}

#[tokio::test]
async fn the_sql_of_setup_works_as_a_migration() {
    let Some(url) = new_database().await else {
        return;
    };
    let pool = connect(&url, 1).await;
    pool.execute(<Db as Database>::SETUP).await.unwrap();
    lock(&mut pool.begin().await.unwrap(), "k").await.unwrap();
}

#[tokio::test]
async fn a_sweep_deletes_the_old_rows_and_passes_over_young_and_held_ones() {
    let Some(bank) = Bank::new().await else {
        return;
    };
    for batch in 0..5 {
        let (mut tx, keys) = (bank.begin().await, (0..250).map(|n| format!("{batch}:{n}")));
        lock_all(&mut tx, keys).await.unwrap();
        tx.commit().await.unwrap();
    }
    for young in [Duration::from_secs(3600), Duration::MAX] {
        assert_eq!(sweep(&bank.pool, young).await.unwrap(), 0);
    }
    let holder = bank.holding("0:1").await;
    if HAS_ROW_LOCKS {
        assert_eq!(sweep(&bank.pool, NOW).await.unwrap(), 1249);
        assert!(!bank.is_free("0:1").await);
    }
    holder.commit().await.unwrap();
    let left = if HAS_ROW_LOCKS { 1 } else { 1250 };
    assert_eq!(sweep(&bank.pool, NOW).await.unwrap(), left);
}

#[tokio::test]
async fn a_cancelled_sweep_leaves_no_transaction_open_in_the_pool() {
    let Some(bank) = Bank::new().await else {
        return;
    };
    let pool = connect(&bank.url, 1).await;
    for polls in 1..12 {
        let mut sweep = Box::pin(sweep(&pool, NOW));
        for _ in 0..polls {
            sleep(Duration::from_millis(5)).await;
            if (&mut sweep).now_or_never().is_some() {
                break;
            }
        }
        drop(sweep);
        write(&pool, polls).await.unwrap();
        assert_eq!(bank.count().await, polls);
    }
}
