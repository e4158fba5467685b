//! Judges the caps on people, and what starts once a tenant's GPU-hours are spent.

use super::{Judge, Promise};
use crate::raw::GRACE_SECONDS;
use crate::scenario::CARD;
use crate::world::{Changes, World};

impl Judge {
    pub(super) fn check_caps(&mut self, world: &World) {
        for (head, tenant) in world.scenario.tenants.iter().enumerate() {
            let Some(cap) = tenant.max_per_user else { continue };
            let family = || world.runs.iter().filter(|run| world.scenario.is_under(run.workload.tenant, head));
            for person in family().map(|run| run.workload.person) {
                if family().filter(|run| run.workload.person == person).map(|run| run.held()).sum::<u32>() > cap * CARD
                {
                    let message = format!("person {person} is above the cap of tenant {head}");
                    self.report(world, Promise::CapsEachPerson, message);
                }
            }
        }
    }

    pub(super) fn check_budgets(&mut self, world: &World, changes: &Changes) {
        for (tenant, spent_at) in self.spent_at.iter_mut().enumerate() {
            if world.spent_budgets(tenant).next().is_some() {
                spent_at.get_or_insert(world.now());
            }
        }
        for &(number, _) in &changes.starts {
            let workload = world.runs[number].workload;
            let Some(spent_at) = self.spent_at[workload.tenant] else { continue };
            // Victims that were told to go before then would have gone in vain.
            let is_under_way = self.reclaims.iter().any(|&at| at < spent_at && world.now() <= at + GRACE_SECONDS);
            if workload.is_queued() && self.is_new(number) && !is_under_way {
                self.records[number].began_over_budget = true;
                if world.spent_budgets(workload.tenant).any(|budget| budget.waits) {
                    self.report(world, Promise::KeepsToABudget, format!("workload {number} starts"));
                }
            }
        }
        for (number, run) in world.runs.iter().enumerate() {
            if self.records[number].began_over_budget && run.is_labelled_guaranteed {
                self.report(world, Promise::KeepsToABudget, format!("workload {number} is guaranteed"));
            }
        }
    }
}
