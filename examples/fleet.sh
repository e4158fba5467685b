#!/usr/bin/env bash
# Three departments each own a cluster. Research lends most, and design, whose cluster is the hub, uses what the
# others offer, under their rules. One member goes down and comes back. The three sandboxes end with this script.
# shellcheck disable=SC2016
set -euo pipefail

binary=$(realpath "${1:?usage: fleet.sh PATH-TO-SUBLET [FOLDER]}")
dir=$(realpath -m "${2:-.sandbox/fleet}")
cd "$(dirname "$0")/.."
programs=$("$binary" sandbox programs)
export PATH="${binary%/*}:$programs:$PATH"
export KUBECONFIG="$dir/design/kubeconfig" KUBECACHEDIR="$dir/design/state/kubectl" KUBERC=off

# shellcheck source=examples/story.sh
source examples/story.sh

research() { kubectl --kubeconfig "$dir/research/kubeconfig" "$@"; }
dana='kubectl --as dana -n tenant-design'
state() { kubectl -n tenant-design get "$1" -o 'jsonpath={.status.conditions[?(@.type=="Dispatched")].message}'; }

tell "Start the three clusters."
trap 'for name in design research analytics; do sublet sandbox down --dir "$dir/$name" > /dev/null; done' EXIT
for name in design research analytics; do
  sublet sandbox up --dir "$dir/$name" --owner $$ > /dev/null 2>&1 || fail "the sandbox $name did not start"
done

tell "Research has work of its own running."
step 0 created research apply -f examples/fleet/own-work.yaml
step 0 'condition met' research wait --for=condition=Ready tenant/lab
await default research -n tenant-lab get serviceaccounts
step 0 created research -n tenant-lab apply -f examples/notebook.yaml
await Running research -n tenant-lab get pods
before=$(research -n tenant-lab get pods -o 'jsonpath={..uid} {..phase}')

tell "Each owner says what the hub may use. Their kubeconfigs are used this once."
step 0 joined sublet fleet join research --member-kubeconfig '"$dir/research/kubeconfig"' --gpus 24 -l region=eu
step 0 joined sublet fleet join analytics --member-kubeconfig '"$dir/analytics/kubeconfig"' --gpus 8 -l region=us
step 0 created kubectl apply -f examples/fleet/tenants.yaml
step 0 'condition met' kubectl wait --for=condition=Ready tenant/design
step 0 'design +research +yes +16 +24' sublet fleet status

tell "Dana submits to her own cluster, as ever. No pod of this runs there: those that she sees only stand in."
step 0 'preview created' "$dana" apply -f examples/fleet/work.yaml
await 'research: it runs' state job/train
await 'research: it runs' state job/render
step 0 'condition met' "$dana" wait --for=condition=FleetAvailable deployment/preview --timeout=60s
step 0 '(ReadyInMember.*){2}' "$dana" get pods
step 0 'train +Running.*research' sublet jobs -n tenant-design
step 0 '(Running.*){4}' research -n tenant-design get pods

tell "What no member could ever run is refused at once."
step 1 'gang-over-limit.*may hold 24' sublet run --fleet -n tenant-design --class training --gpus 8 --nodes 4 busybox

tell "Research goes down. What allows it starts in analytics, and the training is left where it may still run."
step 0 paused sublet sandbox pause --dir '"$dir/research"'
await 'analytics: it runs' state job/render
await 'analytics: 2 of 2' state deployment/preview
await 'research +no' sublet fleet status
step 1 'research +Unreachable' sublet fleet status
step 0 'render +Running.*analytics.*train +Unreachable' sublet jobs -n tenant-design '| sort'

tell "It comes back. The stale copy goes, the Deployment spreads again, and the training never stopped."
step 0 'goes on' sublet sandbox resume --dir '"$dir/research"'
await NotFound research -n tenant-design get job render
await 'research: it runs' state job/train
await 'analytics: 1 of 1.*research: 1 of 1' state deployment/preview
step 0 'FailedOver' "$dana" events --for job/render --types Warning
await 'research +dana' sublet usage --by cluster,user
step 0 'research +dana' sublet usage --by cluster,user

tell "Deleting work on the hub deletes it everywhere, and leaving takes the rest. Research's own pod was never touched."
step 0 cancelled sublet cancel train -n tenant-design
await NotFound research -n tenant-design get job train
step 0 'has left' sublet fleet leave research
await '^tenant.sublet.dev/lab$' research get tenants -o name
await 'analytics: 2 of 2' state deployment/preview
step 0 'notebook.*Running' research -n tenant-lab get pods
[[ $(research -n tenant-lab get pods -o 'jsonpath={..uid} {..phase}') == "$before" ]] || fail "its own pod was replaced"
