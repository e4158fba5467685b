//! Sublet as its users meet it: the real binary and kubectl, on a real control plane.
//!
//! Tests with tenants of their own share one sandbox. A test that changes something cluster-wide, or
//! stops `serve`, starts a private one.

#![allow(clippy::unwrap_used, unreachable_pub)]

mod harness;

mod access;
mod admin_changes;
mod adoption;
mod agent;
mod bad_input;
mod bills;
mod bypass;
mod changes;
mod chart;
mod check;
mod cloud_cards;
mod clouds;
mod compute;
mod console;
mod corpus;
mod crashes;
mod dated_changes;
mod deadlines;
mod deleted_tenants;
mod deletion;
mod docs;
mod doctor;
mod dra;
mod estimates;
mod examples;
mod exceptions;
mod fleet;
mod fuzz;
mod gangs;
mod gitops;
mod hardware;
mod hierarchy;
mod installation;
mod jobs;
mod limits;
mod main_job;
mod metrics;
mod mig;
mod mutation;
mod neighbours;
mod network;
mod odd_pods;
mod operators;
mod own_cluster;
mod people;
mod placement;
mod places;
mod platforms;
mod pools;
mod reachability;
mod real_node;
mod reclaim;
mod releases;
mod reminders;
mod sandbox;
mod server;
mod simulate;
mod soak;
mod storage;
mod stuck;
mod true_endings;
mod unreadable;
mod unrequested;
mod upgrade;
mod usage;
mod verify;
mod virtual_clusters;
mod when_full;
mod why;
