//! Each exclusive grant of a key has a larger token.

use super::*;

pub async fn tokens_grow_however_the_last_lease_ended(case: &Case) {
    let [a, b] = case.lockers().await;
    let released = assert_free(&a, "k").await;
    let dropped = take(&b, "k").await.token();
    let forced = take(&a, "k").await;
    assert!(b.force_release("k").await.unwrap());
    let revoked = take(&b, "k").await;
    assert!(a.revoke("k").await.unwrap());
    let mut tokens = vec![0, released, dropped, forced.token(), revoked.token()];
    drop(revoked);
    tokens.extend([take(&a, "k").await.token(), 1 << 53]);
    assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
}
