# Nodes in the shape of each distribution's: the kubelet's command and files, and what the agent must make of them.
kubeadm:
  command: kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf
    --config=/var/lib/kubelet/config.yaml --container-runtime-endpoint=unix:///var/run/containerd/containerd.sock
  files:
    /var/lib/kubelet/config.yaml: "containerRuntimeEndpoint: ''\nstaticPodPath: /etc/kubernetes/manifests"
  kubeconfigs: {/etc/kubernetes/kubelet.conf: "https://api.example.com:6443", /etc/kubernetes/admin.conf: "https://other"}
  static_pods: /etc/kubernetes/manifests
  runtime: /var/run/containerd/containerd.sock
  routes: ["https://api.example.com:6443"]
kubeadm's control plane, on IPv6:
  command: kubelet --kubeconfig /etc/kubernetes/kubelet.conf --fail-swap-on --config /var/lib/kubelet/config.yaml
  addresses: ["fd00::11"]
  files:
    /var/lib/kubelet/config.yaml: "\uFEFF---\r\nstaticPodPath: /etc/old\r\nstaticPodPath: /etc/kubernetes/manifests\r\n"
  kubeconfigs: {/etc/kubernetes/kubelet.conf: "https://[fd00::11]:6443", /etc/kubernetes/admin.conf: "https://[fd00::1]:6443"}
  static_pods: /etc/kubernetes/manifests
  runtime: /run/containerd/containerd.sock
  routes: ["https://[fd00::1]:6443", "https://[fd00::11]:6443"]
  is_local: true
Kubespray:
  command: kubelet --v=2 --config=/etc/kubernetes/kubelet-config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf
  files:
    /etc/kubernetes/kubelet-config.yaml: "staticPodPath: manifests"
    /etc/systemd/system/kubelet.service: "[Service]\nEnvironment=HTTPS_PROXY=http://proxy:3128"
  kubeconfigs: {/etc/kubernetes/kubelet.conf: "https://localhost:6443"}
  static_pods: /etc/kubernetes/manifests
  runtime: /run/containerd/containerd.sock
  routes: ["https://localhost:6443"]
  is_local: true
k3s:
  command: k3s-agent
  kubeconfigs: {/var/lib/rancher/k3s/agent/kubelet.kubeconfig: "https://127.0.0.1:6444", /etc/kubernetes/kubelet.conf: "https://stale"}
  static_pods: /var/lib/rancher/k3s/agent/pod-manifests
  runtime: /run/k3s/containerd/containerd.sock
  routes: ["https://127.0.0.1:6444"]
  is_local: true
k3s with settings:
  command: k3s-server
  files:
    /etc/rancher/k3s/config.yaml: "data-dir: /var/k3s\nkubelet-arg: [pod-manifest-path=/etc/pods]"
    /etc/rancher/k3s/config.yaml.d/more.yaml: "kubelet-arg+: feature-gates=A=false,KubeletEnsureSecretPulledImages=true"
    /var/k3s/agent/etc/kubelet.conf.d/00-k3s-defaults.conf: |
      containerRuntimeEndpoint: unix:///run/k3s/cri-dockerd/cri-dockerd.sock
      imagePullCredentialsVerificationPolicy: AlwaysVerify
  kubeconfigs: {/var/k3s/agent/kubelet.kubeconfig: "https://127.0.0.1:6443"}
  static_pods: /etc/pods
  runtime: /run/k3s/cri-dockerd/cri-dockerd.sock
  routes: ["https://127.0.0.1:6443"]
  is_local: true
  verifies: Always
k3s out of sight:
  command: k3s-agent agent --data-dir /data
  static_pods: "cannot write to the static pod folder /data/agent/pod-manifests: unsupported"
  runtime: /run/k3s/containerd/containerd.sock
  routes: ["/data/agent/kubelet.kubeconfig: unsupported"]
RKE2:
  command: kubelet --config-dir=/var/lib/rancher/rke2/agent/etc/kubelet.conf.d --kubeconfig=/var/lib/rancher/rke2/agent/kubelet.kubeconfig
  files:
    /var/lib/rancher/rke2/agent/etc/kubelet.conf.d/00-rke2-defaults.conf: |
      staticPodPath: /var/lib/rancher/rke2/agent/pod-manifests
      containerRuntimeEndpoint: unix:///run/k3s/containerd/containerd.sock
    /var/lib/rancher/rke2/agent/etc/kubelet.conf.d/10-old.conf.bak: "staticPodPath: /etc/old"
  kubeconfigs: {/var/lib/rancher/rke2/agent/kubelet.kubeconfig: "https://127.0.0.1:6443"}
  static_pods: /var/lib/rancher/rke2/agent/pod-manifests
  runtime: /run/k3s/containerd/containerd.sock
  routes: ["https://127.0.0.1:6443"]
  is_local: true
k0s:
  command: kubelet --root-dir=/var/lib/k0s/kubelet --config=/run/k0s/kubelet/config.yaml --kubeconfig=/var/lib/k0s/kubelet.conf
  files:
    /run/k0s/kubelet/config.yaml: "containerRuntimeEndpoint: unix:///run/k0s/containerd.sock"
    /var/lib/k0s/kubelet/image_manager/pulled/sha256-1: "{}"
  kubeconfigs: {/var/lib/k0s/kubelet.conf: "https://10.0.0.1:6443"}
  static_pods: the kubelet has no `staticPodPath`
  runtime: /run/k0s/containerd.sock
  routes: ["https://10.0.0.1:6443"]
  verifies: Pulled
Talos:
  command: kubelet --config=/etc/kubernetes/kubelet.yaml --kubeconfig=/etc/kubernetes/kubeconfig-kubelet
  files:
    /etc/kubernetes/kubelet.yaml: "staticPodPath: /etc/kubernetes/manifests\nstaticPodURL: http://127.0.0.1:40000"
  kubeconfigs: {/etc/kubernetes/kubeconfig-kubelet: "https://127.0.0.1:7445"}
  read_only: true
  static_pods: "cannot write to the static pod folder /etc/kubernetes/manifests: read-only filesystem or storage medium"
  runtime: /run/containerd/containerd.sock
  routes: ["https://127.0.0.1:7445"]
  is_local: true
EKS Hybrid behind a proxy:
  command: kubelet --config=/etc/kubernetes/kubelet/config.json --config-dir=/etc/kubernetes/kubelet/config.json.d --kubeconfig=/var/lib/kubelet/kubeconfig
  files:
    /etc/kubernetes/manifests/.keep: ""
    /etc/kubernetes/kubelet/config.json: '{"containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock"}'
    /etc/kubernetes/kubelet/config.json.d/40-nodeadm.conf: |
      {"featureGates": {"KubeletEnsureSecretPulledImages": true}, "imagePullCredentialsVerificationPolicy": "NeverVerifyAllowlistedImages",
       "preloadedImagesVerificationAllowlist": ["r.example/team/*", "r.example/pause"]}
    /etc/systemd/system/kubelet.service.d/http-proxy.conf: |
      [Service]
      Environment="HTTP_PROXY=http://other:80" "HTTPS_PROXY=http://me:secret@proxy:3128"
      #Environment="NO_PROXY=*"
      Environment="NO_PROXY=localhost,.internal"
  kubeconfigs: {/var/lib/kubelet/kubeconfig: "https://c.eks.example"}
  static_pods: the kubelet has no `staticPodPath`
  runtime: /run/containerd/containerd.sock
  routes: ["https://c.eks.example through the proxy proxy:3128", "https://c.eks.example"]
  verifies: Always
Bottlerocket:
  command: kubelet --kubeconfig /etc/kubernetes/kubelet/kubeconfig --config /etc/kubernetes/kubelet/config
  files:
    /etc/kubernetes/kubelet/config: 'staticPodPath: "/etc/kubernetes/static-pods/"'
  kubeconfigs: {/etc/kubernetes/kubelet/kubeconfig: "https://c.eks.example"}
  read_only: true
  static_pods: "cannot write to the static pod folder /etc/kubernetes/static-pods/: read-only filesystem or storage medium"
  runtime: /run/containerd/containerd.sock
  routes: ["https://c.eks.example"]
AKS:
  command: kubelet --kubeconfig /var/lib/kubelet/kubeconfig --pod-manifest-path=/etc/kubernetes/manifests --feature-gates=KubeletEnsureSecretPulledImages=false
  files:
    /etc/systemd/system.conf.d/proxy.conf: 'DefaultEnvironment="HTTPS_PROXY=http://proxy:3128"'
    /etc/default/kubelet: "export no_proxy='10.0.0.0/8, aks.example'"
    /var/lib/kubelet/image_manager/pulled/sha256-1: "{}"
  kubeconfigs: {/var/lib/kubelet/kubeconfig: "https://c.aks.example:443"}
  static_pods: /etc/kubernetes/manifests
  runtime: /run/containerd/containerd.sock
  routes: ["https://c.aks.example:443"]
GKE:
  command: kubelet --config /home/kubernetes/kubelet-config.yaml --kubeconfig=/var/lib/kubelet/kubeconfig
  files: {/etc/kubernetes/manifests/kube-proxy.manifest: "", /run/containerd/containerd.sock: ""}
  kubeconfigs: {/var/lib/kubelet/kubeconfig: "https://10.0.0.2"}
  static_pods: /etc/kubernetes/manifests
  runtime: /run/containerd/containerd.sock
  routes: ["https://10.0.0.2"]
Gardener:
  command: kubelet --config=/var/lib/kubelet/config/kubelet --kubeconfig=/var/lib/kubelet/kubeconfig-real
  files:
    /var/lib/kubelet/config/kubelet: "kind: KubeletConfiguration"
    /var/lib/kubelet/kubeconfig-real: "clusters: [{cluster: {server: 'https://10.0.0.1', tls-server-name: api, proxy-url: 'socks5://[fd00::9]'}}]"
  static_pods: the kubelet has no `staticPodPath`
  runtime: /run/containerd/containerd.sock
  routes: ["https://10.0.0.1 as api through the proxy [fd00::9]:1080"]
MicroK8s:
  command: kubelite --kubelet-args-file=/var/snap/microk8s/7/args/kubelet --kubeconfig-file=/var/snap/microk8s/7/credentials/client.config
  files:
    /var/snap/microk8s/7/args/kubelet: |
      --kubeconfig=${SNAP_DATA}/credentials/kubelet.config
      --container-runtime-endpoint=${SNAP_COMMON}/run/containerd.sock
      --eviction-hard="memory.available<100Mi"
  kubeconfigs: {/var/snap/microk8s/7/credentials/kubelet.config: "https://127.0.0.1:16443"}
  static_pods: the kubelet has no `staticPodPath`
  runtime: /var/snap/microk8s/common/run/containerd.sock
  routes: ["https://127.0.0.1:16443"]
  is_local: true
OpenShift:
  command: kubelet --config=/etc/kubernetes/kubelet.conf --kubeconfig=/var/lib/kubelet/kubeconfig --container-runtime-endpoint=/var/run/crio/crio.sock
  files: {/etc/kubernetes/kubelet.conf: "staticPodPath: /etc/kubernetes/manifests"}
  kubeconfigs: {/var/lib/kubelet/kubeconfig: "https://api-int.example:6443"}
  static_pods: /etc/kubernetes/manifests
  runtime: /var/run/crio/crio.sock
  routes: ["https://api-int.example:6443"]
a known layout with no kubelet in sight:
  files: {/var/lib/rancher/rke2/agent/pod-manifests/etcd.yaml: "", /run/k3s/containerd/containerd.sock: "", /run/containerd/containerd.sock: ""}
  kubeconfigs: {/var/lib/rancher/rke2/agent/kubelet.kubeconfig: "https://10.0.0.1"}
  static_pods: /var/lib/rancher/rke2/agent/pod-manifests
  runtime: /run/k3s/containerd/containerd.sock
  routes: ["https://10.0.0.1"]
nothing at all:
  static_pods: the kubelet's static pod folder is not known, as no kubelet's process is in sight
  runtime: the container runtime's socket is not known, as no kubelet's process is in sight
  routes: [the kubelet's kubeconfig was not found]
the chart's values win:
  command: kubelet --kubeconfig=/etc/kubernetes/kubelet.conf --pod-manifest-path=/etc/kubernetes/manifests
  service: k0sworker
  files: {/etc/systemd/system/k0sworker.service: "Environment=A=b \\\r\n  https_proxy=proxy:3128\r\n"}
  kubeconfigs: {/etc/kubernetes/kubelet.conf: "https://127.0.0.1:6443"}
  values: {staticPods: /var/pods, criSocket: /opt/cri.sock, apiServer: "https://api.example.com"}
  static_pods: /var/pods
  runtime: /opt/cri.sock
  routes: ["https://api.example.com", "https://api.example.com through the proxy proxy:3128"]
