//! Stores the values that all groups share, each in a ConfigMap of its own.

use std::rc::Rc;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::ConfigMap;

use super::cluster::{Cluster, Namespace};
use super::names::Name;
use crate::lock::error::Error;
use crate::lock::store::{Document, DocumentStore, Key};
use crate::policy::lock::Group;

const VALUE: &str = "value";
const WRITES: &str = "writes";

pub struct ConfigMapDocuments(Namespace);

impl ConfigMapDocuments {
    pub fn new(cluster: &Rc<Cluster>, group: &Group) -> Self {
        Self(Namespace::new(cluster, group))
    }
}

#[async_trait(?Send)]
impl DocumentStore for ConfigMapDocuments {
    async fn get(&self, key: &Key) -> Result<Document, Error> {
        let name = Name::shared(key);
        Ok(as_document(&self.0, &name, self.0.get(&name).await?))
    }

    /// A cleared value leaves an empty ConfigMap, as the role has no right to delete.
    async fn put(
        &self,
        key: &Key,
        value: Option<Vec<u8>>,
        before: &Document,
    ) -> Result<bool, Error> {
        let mut object = Name::shared(key).draft(None);
        object.metadata.resource_version.clone_from(&before.version);
        let entry = |json: Vec<u8>| {
            (
                VALUE.to_owned(),
                String::from_utf8_lossy(&json).into_owned(),
            )
        };
        let writes = (
            WRITES.to_owned(),
            before.writes.saturating_add(1).to_string(),
        );
        object.data = Some(value.map(entry).into_iter().chain([writes]).collect());
        Ok(self.0.swap(&object).await?.is_some())
    }
}

pub fn as_document(namespace: &Namespace, name: &Name, object: Option<ConfigMap>) -> Document {
    let object = object.unwrap_or_default();
    let mut data = object.data.unwrap_or_default();
    Document {
        value: data.remove(VALUE).map(String::into_bytes),
        writes: data.get(WRITES).and_then(|it| it.parse().ok()).unwrap_or(0),
        version: object.metadata.resource_version,
        place: namespace.describe(name),
    }
}
