//! Sublet as its users meet it: the real binary and kubectl, on a real control plane.
//!
//! Tests with tenants of their own share one sandbox. A test that changes something cluster-wide, or
//! stops `serve`, starts a private one.

#![allow(clippy::unwrap_used, unreachable_pub)]

mod harness;

mod access;
mod adoption;
mod bad_input;
mod compute;
mod deletion;
mod examples;
mod gitops;
mod hierarchy;
mod installation;
mod main_job;
mod network;
mod platforms;
mod pools;
mod reachability;
mod sandbox;
mod storage;
