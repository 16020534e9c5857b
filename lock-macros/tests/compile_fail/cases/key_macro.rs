// Mistakes in `key!`.

use lock_core::key;

fn main() {
    let (id, optional) = (7, Some(7));
    let _ = key!("order:<idd>"); // error
    let _ = key!("order:{id}"); // error
    let _ = key!("order:<id>", id = id); // error
    let _ = key!(id); // error
    let _ = key!("order:<optional>"); // error
    let _ = key!("order:<id>");
}
