//! Making a ticket's node, and whatever is missing above it.

use std::sync::Arc;

use super::connection::Connection;
use super::layout::{Data, FOLDER_DATA, Place};
use super::owned_nodes::{Fate, OwnedNode, remove};
use super::session::Session;
use super::wire::{self, Answer, Code, Life, well_formed};
use lock_store::{StoreError, StoreResult, Ticket};

/// A new node, and its folder's children from just after it was made.
pub(crate) struct Created {
    pub(crate) node: OwnedNode,
    pub(crate) path: String,
    pub(crate) token: u64,
    pub(crate) children: Answer<Vec<String>>,
}

impl Session {
    /// Usually takes one round trip.
    pub(crate) async fn create(
        &self,
        connection: &Connection,
        ticket: &Ticket,
        folder: &Arc<str>,
    ) -> StoreResult<Created> {
        let private = self.shared.ensemble.has_credentials();
        let make = |path: &str, data: &[u8], life| {
            connection.send(wire::create(path, data, life, private))
        };
        let (mut node, folder_exists) = self.nodes.open(folder.clone(), ticket.mode)?;
        let (path, data) = (format!("{folder}/{}", node.stem), Data::of(ticket).encode());
        let mut missing = StoreError::not_applied("the key's folder keeps being removed");
        // Each attempt makes more of the path: nothing, the folder, and then all above it too.
        for attempt in usize::from(!folder_exists)..4 {
            let mut parents = Vec::new();
            if attempt >= 2 {
                for path in self.shared.layout.ancestors() {
                    parents.push((path, make(path, &[], Life::Persistent)));
                }
            }
            if attempt >= 1 {
                parents.push((&**folder, make(folder, FOLDER_DATA, Life::Container)));
            }
            node.fate = Fate::Unknown;
            let created = make(&path, &data, Life::Ticket);
            let children = connection.send(wire::children(folder));
            for (path, made) in parents {
                match made.await? {
                    Ok(_) | Err(Code::NODE_EXISTS | Code::NO_NODE) => {}
                    // The server may hang up after this one.
                    Err(code @ Code::UNIMPLEMENTED) => return Err(code.at(path)),
                    // It matters only if the node does not exist, which this does not tell.
                    Err(code) => missing = code.at(path),
                }
            }
            match created.await? {
                Ok((path, stat)) => {
                    node.fate = Fate::Created;
                    refuse_if_worn_out(connection, folder, &path).await?;
                    let token = u64::try_from(stat.czxid)
                        .ok()
                        .filter(|&token| token < 1 << 52);
                    let token = token
                        .ok_or_else(|| StoreError::refused("zxids have outgrown the tokens"))?;
                    let children = children.await?;
                    return Ok(Created {
                        node,
                        path,
                        token,
                        children,
                    });
                }
                Err(Code::NO_NODE) => node.fate = Fate::Absent,
                Err(code) => {
                    let error = code.at(folder);
                    if !error.is_transient() {
                        node.fate = Fate::Absent;
                    }
                    return Err(error);
                }
            }
        }
        Err(missing)
    }
}

/// Near the end of a folder's counter, nobody joins its queue until it has drained and is replaced.
async fn refuse_if_worn_out(connection: &Connection, folder: &str, path: &str) -> StoreResult<()> {
    let name = path.rsplit('/').next().unwrap_or_default();
    if !well_formed(Place::parse(name.into()))?.is_worn_out() {
        return Ok(());
    }
    remove(connection, path).await?;
    let _ = connection.send(wire::delete(folder)).await?;
    Err(StoreError::unknown(
        "the key's sequence numbers are starting again",
    ))
}
