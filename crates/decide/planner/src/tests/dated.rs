//! What the tests of dates, limits and people share.

use sublet_api::names::annotation::SUBMITTER;
use sublet_cluster::state::ClusterState;
use sublet_cluster::views::{accept_reservation, reservation_shortfall};

use super::*;

impl World {
    pub(super) fn later(&self, seconds: u32) -> String {
        self.now.after(seconds).to_string()
    }

    /// The times are in seconds from now. The error is the conflict.
    pub(super) fn reserve(&mut self, name: &str, mut spec: Value, [start, end]: [u32; 2]) -> Result<(), String> {
        (spec["start"], spec["end"]) = (json!(self.later(start)), json!(self.later(end)));
        let spec = serde_json::from_value(spec).unwrap();
        let accepted = accept_reservation(&self.snapshot(), name, &spec, self.now).map_err(|it| it.to_string())?;
        self.others.push(json!({"kind": "GpuReservation", "metadata": {"name": name}, "spec": accepted}));
        Ok(())
    }

    pub(super) fn shortfalls(&self) -> Vec<String> {
        let state = ClusterState::new(&self.snapshot(), self.now);
        let all = state.snapshot.calendar.reservations.iter();
        all.filter_map(|it| Some(reservation_shortfall(&state, it)?.to_string())).collect()
    }

    pub(super) fn window(&mut self, name: &str, nodes: &[&str], [start, end]: [u32; 2]) {
        let rule = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": nodes});
        let spec =
            json!({"nodeSelector": {"matchExpressions": [rule]}, "start": self.later(start), "end": self.later(end)});
        self.others.push(json!({"kind": "MaintenanceWindow", "metadata": {"name": name}, "spec": spec}));
    }

    /// A waiting pod of a Job's.
    pub(super) fn job(&mut self, tenant: &str, name: &str, gpus: u32) -> &mut Value {
        self.waiting(tenant, name, gpus).owner("Job", name)
    }

    /// The pods that were being deleted are gone, and nobody makes them again.
    pub(super) fn remove_evicted(&mut self) {
        self.pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    }
}

pub(super) fn guaranteed(gpus: u32) -> Value {
    json!({"gpus": {"guaranteed": gpus}})
}

pub(super) trait Declare {
    fn limit(&mut self, seconds: u32) -> &mut Self;
    fn by(&mut self, person: &str) -> &mut Self;
    fn no_borrow(&mut self) -> &mut Self;
}

impl Declare for Value {
    fn limit(&mut self, seconds: u32) -> &mut Self {
        self["spec"]["activeDeadlineSeconds"] = json!(seconds);
        self
    }

    fn by(&mut self, person: &str) -> &mut Self {
        self.annotate(SUBMITTER, person)
    }

    fn no_borrow(&mut self) -> &mut Self {
        self.annotate("sublet.dev/borrow", "false")
    }
}
