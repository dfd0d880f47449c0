//! The API server need not accept the kubelet's reflection of a static pod.

use kproxy_tests::lab::{Lab, N1, fault, other_image, overrides, quote, sh, until_sh};

const POLICY: &str = r#"
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: no-mirrors}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  validations: [{expression: "!object.metadata.name.startsWith('kube-proxy-') || has(object.metadata.generateName)"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: no-mirrors}
spec: {policyName: no-mirrors, validationActions: [Deny]}
"#;

#[tokio::test]
async fn a_change_needs_no_mirror_pod() {
    let _lab = Lab::baseline().await;
    let remedy = "kubectl delete validatingadmissionpolicybinding,validatingadmissionpolicy no-mirrors";
    fault::inject(&format!("kubectl apply -f - <<<{}", quote(POLICY)), remedy).await;
    until_sh("the policy", "! kubectl run kube-proxy-x --image=x --dry-run=server").await;

    N1.change(&[&overrides::image(&other_image())]).await;
    let status = N1.converges().await.status;
    assert_eq!(status.image, other_image());
    let mirrors = sh("kubectl -n kube-system get pods -o name --field-selector spec.nodeName=n1").await;
    assert!(!mirrors.contains(&status.revision), "{mirrors}");
    sh("kproxyctl doctor --node n1").await;
}
