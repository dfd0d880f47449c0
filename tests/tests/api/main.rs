//! Tests against a real kube-apiserver and etcd, one module for each behaviour.

mod privileges;
