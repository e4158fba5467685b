use std::ops::{Deref, DerefMut};

use super::cluster_state::{ClusterState, Savepoint};

/// The state, for as long as something is tried on it. Dropping it undoes all changes. Trials can be nested.
#[must_use]
pub struct Trial<'s> {
    state: &'s mut ClusterState,
    /// This is `None` once the trial is committed.
    savepoint: Option<Savepoint>,
}

impl<'s> Trial<'s> {
    pub fn begin(state: &'s mut ClusterState) -> Self {
        Self { savepoint: Some(state.begin()), state }
    }

    /// Keeps the changes.
    pub fn commit(mut self) {
        if let Some(savepoint) = self.savepoint.take() {
            self.state.commit(savepoint);
        }
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        if let Some(savepoint) = self.savepoint {
            self.state.roll_back(savepoint);
        }
    }
}

impl Deref for Trial<'_> {
    type Target = ClusterState;

    fn deref(&self) -> &ClusterState {
        self.state
    }
}

impl DerefMut for Trial<'_> {
    fn deref_mut(&mut self) -> &mut ClusterState {
        self.state
    }
}
