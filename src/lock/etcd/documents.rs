//! Stores the values that all groups share, each under one etcd key.

use std::rc::Rc;

use async_trait::async_trait;
use etcd_client::{Compare, CompareOp, Txn, TxnOp};

use super::connection::Connection;
use super::keys;
use crate::lock::error::Error;
use crate::lock::store::{Document, DocumentStore, Key};

pub struct EtcdDocuments {
    pub(super) connection: Rc<Connection>,
    pub(super) prefix: String,
}

#[async_trait(?Send)]
impl DocumentStore for EtcdDocuments {
    async fn get(&self, key: &Key) -> Result<Document, Error> {
        let key = keys::shared(&self.prefix, key);
        let (_, [entry]) = self.connection.get(vec![TxnOp::get(&*key, None)]).await?;
        Ok(Document {
            version: entry.as_ref().map(|it| it.mod_revision().to_string()),
            writes: entry.as_ref().map_or(0, etcd_client::KeyValue::version),
            value: entry.map(|it| it.into_key_value().1),
            place: keys::describe(&key),
        })
    }

    async fn put(
        &self,
        key: &Key,
        value: Option<Vec<u8>>,
        before: &Document,
    ) -> Result<bool, Error> {
        let key = keys::shared(&self.prefix, key);
        let revision = before.version.as_ref().and_then(|it| it.parse().ok());
        let unchanged = Compare::mod_revision(&*key, CompareOp::Equal, revision.unwrap_or(0));
        let effect = match value {
            Some(value) => TxnOp::put(key, value, None),
            None => TxnOp::delete(key, None),
        };
        let txn = Txn::new().when([unchanged]).and_then([effect]);
        Ok(self.connection.send(txn).await?.succeeded())
    }
}
