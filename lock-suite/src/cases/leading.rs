//! Leader election.

use super::*;

pub async fn a_leader_stands_again_after_a_loss_and_returns_with_its_body(case: &Case) {
    let (client, operator) = (&case.locker().await, &case.locker().await);
    let mut tokens = Vec::new();
    let term = |lease: Lease| {
        tokens.push(lease.token());
        let first = tokens.len() == 1;
        async move {
            if first {
                operator.force_release("k").await?;
                pending::<()>().await;
            }
            Ok::<_, LockError>("retired")
        }
    };
    assert_eq!(
        client.lock("k").ttl(SHORT).lead(term).await.unwrap(),
        "retired"
    );
    assert!(matches!(tokens[..], [a, b] if a < b), "{tokens:?}");
    assert_free(operator, "k").await;
    assert_fails!(client.lock("").lead(forbidden).await, InvalidKey);
}
