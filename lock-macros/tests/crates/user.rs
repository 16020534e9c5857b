/// Uses each option whose expansion names `lock-core`.
#[distributed_lock(key = "order:<id>", locker = locker, on_lost = "continue", lease = lease)]
pub async fn pay(locker: &Locker, id: u64) -> Result<[Key; 2], LockError> {
    Ok([lease.key().clone(), key!("order:<id>")])
}
