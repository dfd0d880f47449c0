//! Tests against a real kube-apiserver and etcd, one module for each behaviour.

mod admission;
mod agent;
mod grpc;
mod handover;
mod history;
mod images;
mod leases;
mod mirror_pods;
mod monitoring;
mod overrides;
mod plan;
mod platforms;
mod privileges;
#[path = "../../../agent/tests/readers/fixture.rs"]
mod readers;
mod removal;
mod rollout;
mod uninstall;
