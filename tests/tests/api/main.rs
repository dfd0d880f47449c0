//! Tests against a real kube-apiserver and etcd, one module for each behaviour.

mod grpc;
mod monitoring;
mod privileges;
#[path = "../../../agent/tests/readers/fixture.rs"]
mod readers;
