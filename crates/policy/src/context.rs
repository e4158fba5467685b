use sublet_api::TenantSpec;

/// What is known about an object besides the object itself.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub tenant: &'a str,
    /// The tenant's spec in force.
    pub spec: &'a TenantSpec,
    /// The namespace has outlived its Tenant, and `spec` holds only the modes of its walls.
    pub orphaned: bool,
    /// The class label of the nearest owner that has one.
    pub owner_class: Option<&'a str>,
    /// The volume that a claim names, if that exists.
    pub volume: Option<&'a Volume>,
}

impl<'a> Context<'a> {
    pub fn new(tenant: &'a str, spec: &'a TenantSpec) -> Self {
        Self { tenant, spec, orphaned: false, owner_class: None, volume: None }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Volume {
    /// The tenant that has used it, or that it is reserved for.
    pub tenant: Option<String>,
}
