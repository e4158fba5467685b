use std::collections::{BTreeMap, BTreeSet};

/// The emergency switch. It is kept in a ConfigMap that no manifest holds, so no sync can undo it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bypass {
    pub all: bool,
    pub tenants: BTreeSet<String>,
}

impl Bypass {
    pub fn from_data(data: &BTreeMap<String, String>) -> Self {
        let tenants = data.get("tenants").into_iter().flat_map(|names| names.split_whitespace());
        Self { all: data.get("all").is_some_and(|all| all == "true"), tenants: tenants.map(String::from).collect() }
    }

    pub fn to_data(&self) -> BTreeMap<String, String> {
        let tenants = self.tenants.iter().map(String::as_str).collect::<Vec<_>>().join(" ");
        BTreeMap::from([("all".into(), self.all.to_string()), ("tenants".into(), tenants)])
    }

    pub fn covers(&self, tenant: &str) -> bool {
        self.all || self.tenants.contains(tenant)
    }
}
