//! Which tenant takes over from which.

use sublet_api::Holder;

use super::Trial;

/// A tenant, and one that it takes over from.
pub(super) struct Succession<'a> {
    pub(super) heir: &'a str,
    pub(super) from: &'a str,
    /// The other has given all up, and the heir has the same members or the admin's express word.
    pub(super) is_trusted: bool,
}

/// The oldest heir comes first.
pub(super) fn successions<'a>(trial: &Trial<'a>) -> Vec<Succession<'a>> {
    let mut found = Vec::new();
    for (heir, spec) in trial.by_age().into_iter().filter(|(name, _)| trial.is_hopeful(name)) {
        for from in &spec.takes_over_from {
            // Two that name each other would take turns for ever.
            let other = trial.tenants.get(from.as_str());
            if !other.is_some_and(|other| other.spec.takes_over_from.iter().any(|name| name == heir))
                || !trial.listed(heir).is_empty()
            {
                found.push(Succession { heir, from, is_trusted: trial.listed(from).is_empty() });
            }
        }
        for holder in spec.namespaces_of(heir).iter().filter_map(|namespace| trial.cluster.holder(namespace)) {
            if holder.tenant != heir {
                let is_trusted = trial.is_team_of(heir, holder) && has_let_go(trial, holder);
                found.push(Succession { heir, from: &holder.tenant, is_trusted });
            } else if let Some(from) = holder.former.last() {
                // The record now describes the heir, so it no longer tells whether the two had the same members.
                found.push(Succession { heir, from, is_trusted: false });
            }
        }
    }
    // A hub writes its tenants' specs, and has no say over the member's own.
    let share = |name| trial.tenants.get(name).map(|tenant| &tenant.spec.share);
    found.retain(|it| it.heir != it.from && share(it.from).is_none_or(|its| Some(its) == share(it.heir)));
    found
}

/// Whether a namespace's last tenant is deleted or lists none, or has been given to another team in other namespaces.
fn has_let_go<'a>(trial: &Trial<'a>, holder: &'a Holder) -> bool {
    let listed = trial.listed(&holder.tenant);
    let was_the_teams = |other: &Holder| other.tenant == holder.tenant && other.team == holder.team;
    listed.is_empty()
        || !trial.is_team_of(&holder.tenant, holder)
            && !listed.iter().filter_map(|namespace| trial.cluster.holder(namespace)).any(was_the_teams)
}
