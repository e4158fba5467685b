//! Sublet as its users meet it: the real binary and kubectl, on a real control plane.
//!
//! Tests with tenants of their own share one sandbox. A test that changes something cluster-wide, or
//! stops `serve`, starts a private one.

#![allow(clippy::unwrap_used, unreachable_pub)]

mod harness;

mod access;
mod adoption;
mod bad_input;
mod bypass;
mod check;
mod compute;
mod corpus;
mod deletion;
mod examples;
mod exceptions;
mod gitops;
mod hardware;
mod hierarchy;
mod installation;
mod main_job;
mod mutation;
mod neighbours;
mod network;
mod platforms;
mod pools;
mod reachability;
mod sandbox;
mod server;
mod storage;
mod unrequested;
