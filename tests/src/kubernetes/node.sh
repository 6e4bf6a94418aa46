# The first process of a node: containerd, kubelet and kube-proxy, in namespaces that are the node's alone.
# It starts in the lab's folder, with NODE, NUMBER, KUBERNETES, CONTAINERD, RUNC and IMAGES set.
set -eu
hostname "$NODE"

# Nothing may reach the machine's files, cgroups or kernel settings.
cgroups=$(findmnt -ln -t cgroup,cgroup2 -o FSTYPE,FS-OPTIONS,TARGET | grep /sys/fs/cgroup)
umount --lazy /run/netns /sys/fs/cgroup
mount -t tmpfs node /sys/fs/cgroup
echo "$cgroups" | while read -r type options folder; do
    mkdir -p "$folder"
    mount -t "$type" -o "$(echo "$options" | sed 's/,release_agent=[^,]*//')" node "$folder"
    mount -o remount,bind,ro "$folder"
done
mount -o remount,bind,ro /
for folder in /run /var/lib /var/log; do mount -t tmpfs node $folder; done
mkdir /run/lab /run/node /run/node/cni /run/tmp
mount --no-canonicalize --bind . /run/lab
cd /run/node
# The kubelet insists on these values, and would set them for the whole kernel.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p .)
    echo "${setting#*=}" >"$file"
    [ ! -e "/proc/sys/${setting%=*}" ] || mount --bind "$file" "/proc/sys/${setting%=*}"
done
mount --make-rshared /
export PATH="$CONTAINERD/usr/bin:$PATH:$KUBERNETES/bin" TMPDIR=/run/tmp

# A rootless runc can do without cgroups.
printf '#!/bin/sh\nexec "%s" --rootless true "$@"\n' "$RUNC/usr/sbin/runc" >runc
chmod +x runc
cat >cni/lab.conflist <<END
{"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "bridge", "bridge": "cni0", "mtu": 1450, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "10.42.$NUMBER.0/24", "rangeStart": "10.42.$NUMBER.20",
           "routes": [{"dst": "0.0.0.0/0", "gw": "10.42.$NUMBER.1"}]}}]}
END
cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "lab.test/pause:1"
disable_apparmor = true
disable_cgroup = true
restrict_oom_score_adj = true
cni = { bin_dir = "$KUBERNETES/lib/cni", conf_dir = "/run/node/cni" }
[plugins."io.containerd.grpc.v1.cri".containerd]
snapshotter = "native"
runtimes.runc = { runtime_type = "io.containerd.runc.v2", options = { BinaryName = "/run/node/runc" } }
END
cat >kubelet.yaml <<END
---
{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration,
 authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}, authorization: {mode: AlwaysAllow},
 cgroupsPerQOS: false, enforceNodeAllocatable: [], failSwapOn: false, localStorageCapacityIsolation: false,
 evictionHard: {memory.available: 0%}, imageGCHighThresholdPercent: 100, oomScoreAdj: 0, nodeStatusUpdateFrequency: 2s,
 volumePluginDir: /run/node/volumes, containerRuntimeEndpoint: "unix:///run/containerd/containerd.sock"}
END

containerd --config containerd.toml >"/run/lab/$NODE-containerd.log" 2>&1 &
until ctr version >/dev/null 2>&1; do sleep 0.1; done
for image in $IMAGES; do ctr -n k8s.io image import --snapshotter native "/run/lab/$image"; done
kube-proxy --kubeconfig /run/lab/token.conf --cluster-cidr 10.42.0.0/16 --conntrack-max-per-core 0 --oom-score-adj 0 \
    >"/run/lab/$NODE-kube-proxy.log" 2>&1 &
kubelet --config kubelet.yaml --kubeconfig /run/lab/token.conf --node-ip "192.0.2.$NUMBER" >&2 &
wait $!
