//! The smallest cases in which the checker has found a fault with reservations, windows or caps.

use super::promises::keeps_its_promises;
use super::*;

fn node(cards: u32, cpus: u32) -> Value {
    json!({"pool": 0, "cards": cards, "cpus": cpus, "gibibytes": cards * 70})
}

fn pods(pods: u32, devices: u32, cpus: u32) -> Value {
    json!({"pods": pods, "devices": devices, "cpus": cpus, "gibibytes": 1})
}

#[test]
fn a_reservation_is_refused_in_a_full_pool_that_is_open_only_to_a_child() {
    keeps_its_promises(json!({
        "pools": [{}, {"dedicated_to": 1}],
        "nodes": [{"cards": 8, "cpus": 64, "gibibytes": 560, "pool": 1}],
        "tenants": [{"guaranteed": [0, 0]}, {"guaranteed": [0, 8], "parent": 0}],
        "reservations": [{"tenant": 1, "pool": 1, "cards": 1, "made": 0, "start": 1956, "end": 5556}],
        "workloads": [],
    }));
}

#[test]
fn a_reservation_is_not_short_of_what_the_one_before_it_is_giving_up() {
    keeps_its_promises(json!({
        "pools": [{"devices": "Named"}],
        "nodes": [node(2, 28)],
        "tenants": [{"guaranteed": [0]}, {"guaranteed": [0]}],
        "reservations": [
            {"tenant": 0, "cards": 1, "made": 0, "start": 5839, "end": 7039},
            {"tenant": 1, "cards": 2, "made": 0, "start": 7039, "end": 8239},
        ],
        "workloads": [
            {"tenant": 0, "stages": [pods(1, 1, 1)], "delay": 10, "devices": "Named"},
            {"tenant": 1, "stages": [pods(1, 2, 1)], "delay": 10, "devices": "Named"},
        ],
    }));
}

#[test]
fn a_reservation_is_short_of_a_card_on_which_a_lender_still_has_a_slice() {
    keeps_its_promises(json!({
        "pools": [{"devices": "Slices"}],
        "nodes": [node(1, 8)],
        "tenants": [{"guaranteed": [1]}, {"guaranteed": [0]}],
        "reservations": [{"tenant": 1, "cards": 1, "from": [[0, 1]], "made": 4020, "start": 4120, "end": 7720}],
        "workloads": [
            {"tenant": 0, "stages": [pods(1, 1, 1)], "delay": 1, "devices": "Slices"},
            {"tenant": 1, "stages": [pods(3, 1, 1), pods(1, 1, 1)], "delay": 10, "devices": "Slices"},
            {"tenant": 1, "stages": [pods(1, 1, 4)], "delay": 10, "devices": "Slices"},
        ],
    }));
}

#[test]
fn work_under_a_reservation_does_not_stay_guaranteed_into_a_loan_that_follows() {
    keeps_its_promises(json!({
        "pools": [{}],
        "nodes": [node(4, 32), node(4, 56), node(2, 28)],
        "tenants": [{"guaranteed": [8]}, {"guaranteed": [0]}],
        "reservations": [
            {"tenant": 0, "cards": 2, "made": 0, "start": 1368, "end": 1968},
            {"tenant": 1, "cards": 9, "from": [[0, 8]], "made": 0, "start": 1968, "end": 5568},
        ],
        "workloads": [{"tenant": 0, "stages": [pods(1, 2, 1)], "delay": 10}],
    }));
}

#[test]
fn work_under_a_reservation_does_not_stay_guaranteed_into_a_later_loan() {
    keeps_its_promises(json!({
        "pools": [{}],
        "nodes": [node(8, 64)],
        "tenants": [{"guaranteed": [4]}, {"guaranteed": [4]}, {"guaranteed": [0]}],
        "reservations": [
            {"tenant": 0, "cards": 1, "from": [[1, 1]], "made": 0, "start": 900, "end": 2700},
            {"tenant": 2, "cards": 4, "from": [[0, 4]], "made": 0, "start": 2761, "end": 4561},
        ],
        "workloads": [{"tenant": 0, "stages": [pods(1, 1, 1)], "delay": 10}],
    }));
}

#[test]
fn a_victim_is_labelled_as_borrowed_while_it_has_its_minimum_run_time() {
    keeps_its_promises(json!({
        "pools": [{}],
        "nodes": [node(2, 28)],
        "tenants": [{"guaranteed": [2]}, {"guaranteed": [0]}, {"guaranteed": [0]}],
        "reservations": [{"tenant": 1, "cards": 1, "from": [[0, 1]], "made": 0, "start": 1763, "end": 5363}],
        "workloads": [
            {"tenant": 0, "stages": [pods(1, 2, 1)], "delay": 10, "pool": 0},
            {"tenant": 2, "stages": [pods(1, 1, 1)], "delay": 1},
            {"tenant": 1, "arrives": 5362, "stages": [pods(1, 1, 1)], "delay": 1, "pool": 0},
            {"tenant": 1, "stages": [pods(1, 1, 1)], "delay": 1, "runs_for": 1800},
        ],
    }));
}

#[test]
fn a_reservation_that_is_short_takes_nothing_from_a_third_tenant() {
    keeps_its_promises(json!({
        "pools": [{}],
        "nodes": [node(2, 28), node(2, 28), node(2, 16)],
        "tenants": [{"guaranteed": [4]}, {"guaranteed": [2]}, {"guaranteed": [0]}],
        "reservations": [{"tenant": 2, "cards": 4, "from": [[0, 4]], "made": 2068, "start": 2968, "end": 6568}],
        "workloads": [
            {"tenant": 0, "stages": [pods(1, 1, 1)], "delay": 1},
            {"tenant": 2, "stages": [pods(1, 1, 1)], "class": "batch-inference", "delay": 10},
            {"tenant": 2, "stages": [pods(1, 2, 1)], "delay": 10},
            {"tenant": 2, "arrives": 1, "stages": [pods(1, 1, 1)], "delay": 10},
            {"tenant": 1, "arrives": 3119, "stages": [pods(1, 1, 1)], "delay": 1},
            {"tenant": 1, "arrives": 3119, "stages": [pods(1, 1, 1)], "delay": 10, "pool": 0},
        ],
    }));
}

#[test]
fn two_workloads_of_a_reservation_do_not_trade_an_idle_node_for_ever() {
    keeps_its_promises(json!({
        "pools": [{}],
        "nodes": [node(8, 64), node(4, 32)],
        "tenants": [{"guaranteed": [0]}, {"guaranteed": [0]}, {"guaranteed": [0]}],
        "reservations": [{"tenant": 2, "cards": 2, "made": 0, "start": 2639, "end": 3239}],
        "workloads": [
            {"tenant": 1, "stages": [pods(1, 1, 16)], "delay": 10, "pool": 0},
            {"tenant": 0, "stages": [pods(1, 0, 1)], "delay": 10},
            {"tenant": 2, "arrives": 1, "stages": [pods(1, 1, 20)], "delay": 1, "refuses_to_borrow": true},
            {"tenant": 2, "stages": [pods(1, 1, 1)], "class": "real-time", "delay": 10},
        ],
    }));
}

#[test]
fn two_workloads_of_a_reservation_do_not_trade_the_idle_gpus_of_one_node_for_ever() {
    keeps_its_promises(json!({
        "pools": [{}],
        "nodes": [node(8, 112)],
        "tenants": [{"guaranteed": [8]}, {"guaranteed": [0]}, {"guaranteed": [0]}],
        "reservations": [{"tenant": 2, "cards": 7, "from": [[0, 7]], "made": 0, "start": 3209, "end": 3809}],
        "workloads": [
            {"tenant": 0, "stages": [pods(1, 0, 1)], "delay": 10, "pool": 0},
            {"tenant": 1, "stages": [pods(1, 1, 1)], "delay": 10},
            {"tenant": 1, "stages": [pods(1, 2, 1)], "delay": 10, "pool": 0},
            {"tenant": 0, "stages": [pods(1, 2, 1)], "delay": 10, "pool": 0},
            {"tenant": 2, "stages": [pods(3, 1, 1)], "delay": 1, "refuses_to_borrow": true},
            {"tenant": 2, "arrives": 3199, "stages": [pods(1, 1, 1)], "delay": 10, "pool": 0},
        ],
    }));
}

#[test]
fn at_a_reservations_start_a_nominee_leaves_the_idle_room_to_the_work_that_holds_it() {
    keeps_its_promises(json!({
        "pools": [{}],
        "nodes": [node(4, 56), node(4, 32)],
        "tenants": [{"guaranteed": [0]}, {"guaranteed": [0]}],
        "reservations": [{"tenant": 1, "cards": 8, "made": 0, "start": 2305, "end": 2905}],
        "workloads": [
            {"tenant": 0, "stages": [pods(1, 1, 40)], "delay": 1},
            {"tenant": 1, "stages": [pods(1, 1, 20)], "class": "batch-inference", "delay": 10, "refuses_to_borrow": true},
            {"tenant": 1, "stages": [pods(1, 1, 20)], "delay": 10, "pool": 0, "refuses_to_borrow": true},
        ],
    }));
}

#[test]
fn nothing_is_evicted_for_a_reservation_that_ends_before_the_victim_has_gone() {
    keeps_its_promises(json!({
        "pools": [{}],
        "nodes": [node(4, 32)],
        "tenants": [{"guaranteed": [0]}, {"guaranteed": [0]}],
        "reservations": [{"tenant": 1, "cards": 1, "made": 0, "start": 4043, "end": 4643}],
        "workloads": [
            {"tenant": 0, "stages": [pods(1, 1, 1)], "delay": 1, "pool": 0},
            {"tenant": 1, "arrives": 4633, "stages": [pods(1, 1, 1)], "class": "real-time", "delay": 1, "pool": 0},
        ],
    }));
}

#[test]
fn a_pod_without_gpus_does_not_take_the_room_that_a_window_has_just_emptied() {
    keeps_its_promises(json!({
        "pools": [{}],
        "nodes": [node(4, 32)],
        "tenants": [{"guaranteed": [0]}],
        "windows": [{"nodes": [0], "made": 0, "start": 4889, "end": 6689}],
        "workloads": [
            {"tenant": 0, "stages": [pods(1, 0, 17)], "delay": 10},
            {"tenant": 0, "stages": [pods(1, 1, 16)], "delay": 1},
        ],
    }));
}

#[test]
fn a_node_is_open_between_two_windows() {
    keeps_its_promises(json!({
        "pools": [{}],
        "nodes": [node(8, 112)],
        "tenants": [{"guaranteed": [0]}],
        "windows": [
            {"nodes": [0], "made": 0, "start": 1751, "end": 2351},
            {"nodes": [0], "made": 0, "start": 3229, "end": 6829},
        ],
        "workloads": [],
    }));
}

#[test]
fn a_nominee_does_not_start_on_the_closing_node_that_it_has_evicted_to_avoid() {
    keeps_its_promises(json!({
        "pools": [{}],
        "nodes": [node(8, 64), node(4, 32), node(4, 56)],
        "tenants": [{"guaranteed": [0]}, {"guaranteed": [8]}, {"guaranteed": [1]}],
        "windows": [{"nodes": [1], "made": 0, "start": 1555, "end": 5155}],
        "workloads": [
            {"tenant": 2, "arrives": 84, "stages": [pods(1, 1, 1)], "delay": 1},
            {"tenant": 0, "stages": [pods(1, 1, 1), {"cpus": 8, "devices": 1, "gibibytes": 64, "pods": 3}], "delay": 10, "pool": 0},
        ],
    }));
}

#[test]
fn a_later_stage_counts_for_its_own_persons_cap() {
    keeps_its_promises(json!({
        "pools": [{}],
        "nodes": [node(8, 64)],
        "tenants": [{"guaranteed": [0], "max_per_user": 5}],
        "workloads": [
            {"tenant": 0, "stages": [pods(1, 4, 1)], "delay": 10},
            {"tenant": 0, "stages": [pods(1, 1, 1), pods(1, 2, 16)], "delay": 1, "person": 2, "pool": 0},
        ],
    }));
}

#[test]
fn a_place_that_is_kept_for_a_retry_counts_for_its_own_persons_cap() {
    keeps_its_promises(json!({
        "pools": [{}],
        "nodes": [node(8, 64)],
        "tenants": [{"guaranteed": [8], "max_per_user": 2}],
        "workloads": [
            {"tenant": 0, "stages": [pods(1, 2, 1)], "person": 1, "fails_after": 100, "delay": 40},
            {"tenant": 0, "arrives": 110, "stages": [pods(1, 2, 1)], "person": 1},
        ],
    }));
}

#[test]
fn work_whose_limit_ends_just_before_a_window_is_not_evicted() {
    keeps_its_promises(json!({
        "pools": [{}],
        "nodes": [node(8, 64)],
        "tenants": [{"guaranteed": [8]}],
        "windows": [{"nodes": [0], "made": 100, "start": 610, "end": 1200}],
        "workloads": [{"tenant": 0, "stages": [pods(1, 1, 1)], "time_limit": 600}],
    }));
}

#[test]
fn a_nominee_whose_room_is_free_ahead_of_its_reservation_keeps_that() {
    let with_memory =
        |devices, cpus, gibibytes| json!({"pods": 1, "devices": devices, "cpus": cpus, "gibibytes": gibibytes});
    keeps_its_promises(json!({
        "pools": [{}],
        "nodes": [node(8, 112), node(4, 32)],
        "tenants": [{"guaranteed": [2]}, {"guaranteed": [4]}, {"guaranteed": [1]}, {"guaranteed": [0]}],
        "reservations": [{"tenant": 3, "cards": 5, "from": [[0, 2]], "made": 0, "start": 5123, "end": 5723}],
        "windows": [{"nodes": [0], "made": 0, "start": 3044, "end": 4244}],
        "workloads": [
            {"tenant": 0, "stages": [with_memory(0, 13, 135)], "delay": 10},
            {"tenant": 2, "arrives": 4979, "stages": [pods(1, 1, 20)], "class": "real-time"},
            {"tenant": 3, "arrives": 5023, "stages": [with_memory(1, 1, 160)]},
            {"tenant": 3, "arrives": 5113, "stages": [pods(1, 1, 1)], "class": "interactive"},
        ],
    }));
}

#[test]
fn real_time_work_takes_no_cpus_beyond_its_share_from_a_reservation_that_is_in_force() {
    keeps_its_promises(json!({
        "pools": [{}],
        "nodes": [node(8, 64), node(8, 64), node(4, 32)],
        "tenants": [{"guaranteed": [1]}, {"guaranteed": [4]}, {"guaranteed": [0]}],
        "reservations": [{"tenant": 2, "cards": 13, "made": 0, "start": 5223, "end": 5823}],
        "workloads": [{"tenant": 0, "stages": [pods(1, 1, 40)], "class": "real-time", "delay": 1}],
    }));
}

#[test]
fn a_gang_of_unlike_pods_starts_where_it_fits_only_with_its_largest_on_a_closing_node() {
    let with_memory = |pods, cpus, gibibytes| json!({"pods": pods, "devices": 2, "cpus": cpus, "gibibytes": gibibytes});
    keeps_its_promises(json!({
        "pools": [{}],
        "nodes": [node(8, 64), node(8, 112)],
        "tenants": [{"guaranteed": [0]}],
        "windows": [{"nodes": [0], "made": 0, "start": 5508, "end": 6708}],
        "workloads": [{"tenant": 0, "stages": [with_memory(1, 64, 512), with_memory(2, 40, 128)], "delay": 10}],
    }));
}

#[test]
fn work_that_a_window_has_evicted_does_not_borrow_what_its_owner_is_about_to_take() {
    keeps_its_promises(json!({
        "pools": [{}, {"dedicated_to": 0, "devices": "Cards"}],
        "nodes": [node(8, 64), node(2, 16), {"cards": 8, "cpus": 64, "gibibytes": 560, "pool": 1}],
        "tenants": [{"guaranteed": [8, 4]}, {"guaranteed": [1, 0]}, {"guaranteed": [0, 0]}],
        "windows": [{"end": 10954, "made": 0, "nodes": [1], "start": 7354}],
        "workloads": [
            {"tenant": 1, "stages": [pods(1, 1, 16)], "delay": 10},
            {"tenant": 0, "stages": [pods(1, 1, 1), {"cpus": 20, "devices": 1, "gibibytes": 64, "pods": 2}], "arrives": 312, "delay": 10},
            {"tenant": 2, "stages": [pods(1, 1, 8)], "delay": 10, "pool": 0},
            {"tenant": 0, "stages": [pods(1, 1, 40)], "arrives": 213, "delay": 10, "runs_for": 7200},
            {"tenant": 0, "stages": [pods(1, 4, 32)], "delay": 10},
            {"tenant": 0, "stages": [pods(1, 1, 20)], "delay": 10},
        ],
    }));
}

#[test]
fn work_that_a_window_has_evicted_does_not_go_before_its_tenants_higher_class() {
    keeps_its_promises(json!({
        "pools": [{}],
        "nodes": [node(4, 32)],
        "tenants": [{"guaranteed": [4]}, {"guaranteed": [0]}],
        "windows": [{"end": 5453, "made": 0, "nodes": [0], "start": 3653}],
        "workloads": [
            {"tenant": 0, "stages": [pods(3, 1, 1)], "class": "batch-inference", "delay": 10},
            {"tenant": 0, "stages": [pods(2, 1, 8)], "arrives": 3653, "delay": 10},
            {"tenant": 1, "stages": [pods(1, 0, 24)], "delay": 1},
            {"tenant": 1, "stages": [pods(1, 1, 1)], "delay": 10},
        ],
    }));
}

#[test]
fn a_reservation_stays_short_while_its_work_waits_for_a_block_that_it_has_had_to_split() {
    keeps_its_promises(json!({
        "pools": [{}],
        "nodes": [node(4, 56), node(4, 32)],
        "tenants": [{"guaranteed": [2]}, {"guaranteed": [4]}, {"guaranteed": [0]}],
        "reservations": [{"cards": 4, "end": 9890, "from": [[0, 2], [1, 2]], "made": 7190, "start": 8090, "tenant": 2}],
        "workloads": [
            {"tenant": 0, "stages": [pods(1, 1, 1)], "delay": 10},
            {"tenant": 0, "stages": [pods(1, 1, 20)], "delay": 1},
            {"tenant": 2, "stages": [pods(1, 2, 1)], "class": "interactive", "delay": 10, "refuses_to_borrow": true},
            {"tenant": 2, "stages": [pods(1, 1, 1)], "delay": 1},
            {"tenant": 2, "stages": [pods(1, 1, 1)], "arrives": 8090, "delay": 1},
        ],
    }));
}

#[test]
fn real_time_work_that_a_window_keeps_from_its_block_leaves_a_reservation_whole() {
    keeps_its_promises(json!({
        "pools": [{}],
        "nodes": [node(8, 64), node(8, 64), node(8, 64)],
        "tenants": [{"guaranteed": [8]}, {"guaranteed": [1]}, {"guaranteed": [0]}],
        "reservations": [{"cards": 13, "end": 2946, "made": 0, "start": 2346, "tenant": 2}],
        "windows": [{"end": 8121, "made": 0, "nodes": [0, 1], "start": 6321}],
        "workloads": [
            {"tenant": 1, "stages": [pods(1, 1, 1)], "class": "real-time", "delay": 10},
            {"tenant": 0, "stages": [{"cpus": 1, "devices": 1, "gibibytes": 320, "pods": 1}], "delay": 10},
        ],
    }));
}

#[test]
fn a_reservation_is_not_short_of_the_cpus_that_its_own_work_takes() {
    keeps_its_promises(json!({
        "pools": [{}],
        "nodes": [node(2, 28), node(8, 64), node(2, 28)],
        "tenants": [{"guaranteed": [0]}],
        "reservations": [{"cards": 12, "end": 5379, "made": 0, "start": 3579, "tenant": 0}],
        "workloads": [{"tenant": 0, "stages": [pods(1, 1, 40)], "class": "real-time", "delay": 10}],
    }));
}

#[test]
fn no_borrower_is_promoted_beside_the_seats_of_a_reservation_that_is_starting() {
    keeps_its_promises(json!({
        "pools": [{}],
        "nodes": [node(8, 112), node(8, 112), node(8, 64)],
        "tenants": [{"guaranteed": [0]}, {"guaranteed": [2]}, {"guaranteed": [0]}],
        "reservations": [{"cards": 21, "end": 6072, "made": 0, "start": 4272, "tenant": 0}],
        "workloads": [
            {"tenant": 0, "stages": [{"cpus": 1, "devices": 0, "gibibytes": 371, "pods": 1}], "delay": 10},
            {"tenant": 1, "stages": [{"cpus": 1, "devices": 1, "gibibytes": 64, "pods": 1}], "arrives": 2, "delay": 10},
            {"tenant": 0, "stages": [pods(1, 1, 1)], "arrives": 4236, "delay": 10},
            {"tenant": 1, "stages": [{"cpus": 1, "devices": 1, "gibibytes": 160, "pods": 1}], "arrives": 1, "delay": 1},
            {"tenant": 2, "stages": [{"cpus": 1, "devices": 1, "gibibytes": 160, "pods": 1}], "delay": 1},
            {"tenant": 2, "stages": [{"cpus": 1, "devices": 1, "gibibytes": 128, "pods": 1}], "delay": 10},
            {"tenant": 0, "stages": [{"cpus": 1, "devices": 1, "gibibytes": 128, "pods": 1}], "arrives": 1, "delay": 10},
            {"tenant": 0, "stages": [{"cpus": 1, "devices": 1, "gibibytes": 320, "pods": 1}], "arrives": 1, "delay": 10},
        ],
    }));
}

#[test]
fn real_time_work_beyond_its_share_leaves_a_reservation_whole_though_it_harms_others_too() {
    keeps_its_promises(json!({
        "pools": [{}],
        "nodes": [node(4, 56)],
        "tenants": [{"guaranteed": [1]}, {"guaranteed": [1]}],
        "reservations": [{"cards": 1, "end": 5491, "made": 0, "start": 1891, "tenant": 0}],
        "workloads": [
            {"tenant": 1, "stages": [{"cpus": 1, "devices": 1, "gibibytes": 160, "pods": 1}], "class": "real-time", "delay": 10},
        ],
    }));
}

#[test]
fn a_lender_does_not_claim_again_the_cpus_that_its_running_work_takes() {
    keeps_its_promises(json!({
        "pools": [{}, {}],
        "nodes": [{"cards": 8, "cpus": 64, "gibibytes": 560, "pool": 1}],
        "tenants": [{"guaranteed": [0, 1]}, {"guaranteed": [0, 4]}],
        "reservations": [{"cards": 1, "end": 3960, "from": [[1, 1]], "made": 0, "pool": 1, "start": 3360, "tenant": 0}],
        "workloads": [{"tenant": 1, "stages": [pods(1, 1, 40)], "delay": 10, "pool": 1}],
    }));
}

#[test]
fn a_block_of_a_reservation_to_come_stays_tied() {
    keeps_its_promises(json!({
        "pools": [{}],
        "nodes": [node(8, 112), node(2, 16), node(2, 28)],
        "tenants": [{"guaranteed": [3]}, {"guaranteed": [3]}],
        "reservations": [{"cards": 6, "end": 5048, "made": 0, "start": 4448, "tenant": 0}],
        "workloads": [
            {"tenant": 1, "stages": [pods(1, 1, 1)], "delay": 10},
            {"tenant": 0, "stages": [pods(1, 1, 1)], "arrives": 1, "class": "real-time", "delay": 10},
        ],
    }));
}

#[test]
fn a_lenders_retry_stays_guaranteed_if_it_has_to_move() {
    keeps_its_promises(json!({
        "pools": [{}],
        "nodes": [node(8, 64), node(8, 112)],
        "tenants": [{"guaranteed": [8]}, {"guaranteed": [1]}, {"guaranteed": [1]}, {"guaranteed": [0]}],
        "reservations": [{"cards": 8, "end": 5856, "from": [[0, 8]], "made": 1056, "start": 4656, "tenant": 3}],
        "workloads": [
            {"tenant": 1, "stages": [{"cpus": 40, "devices": 1, "gibibytes": 128, "pods": 1}], "delay": 1},
            {"tenant": 2, "stages": [pods(1, 0, 45)], "delay": 40},
            {"tenant": 0, "stages": [{"cpus": 40, "devices": 1, "gibibytes": 320, "pods": 1}], "arrives": 999, "delay": 10, "fails_after": 32},
            {"tenant": 2, "stages": [{"cpus": 1, "devices": 1, "gibibytes": 128, "pods": 1}], "arrives": 1762, "delay": 10},
        ],
    }));
}

#[test]
fn nothing_is_evicted_for_a_reservation_that_the_nodes_of_an_ending_window_can_hold() {
    keeps_its_promises(json!({
        "pools": [{}],
        "nodes": [node(8, 64), node(8, 64)],
        "tenants": [{"guaranteed": [0]}, {"guaranteed": [0]}],
        "reservations": [{"cards": 1, "end": 5473, "made": 0, "start": 4873, "tenant": 1}],
        "windows": [{"end": 4873, "made": 0, "nodes": [0], "start": 4273}],
        "workloads": [
            {"tenant": 0, "stages": [{"cpus": 1, "devices": 1, "gibibytes": 160, "pods": 2}], "delay": 1},
            {"tenant": 1, "stages": [{"cpus": 1, "devices": 1, "gibibytes": 320, "pods": 1}], "delay": 10},
        ],
    }));
}

#[test]
fn a_kept_place_loses_its_guarantee_with_its_reservation() {
    keeps_its_promises(json!({
        "pools": [{}],
        "nodes": [node(4, 56)],
        "tenants": [{"guaranteed": [0]}],
        "reservations": [{"cards": 1, "end": 50, "made": 0, "start": 0, "tenant": 0}],
        "workloads": [
            {"tenant": 0, "stages": [pods(1, 1, 1)], "delay": 10, "fails_after": 49, "refuses_to_borrow": true},
        ],
    }));
}
