# The least that `kubectl lasthop` needs. Whoever may start a privileged pod is root on every node, so bind these
# roles only to those who may be. Replace the group `lasthop` with yours, and run with `--pod-namespace lasthop`.
apiVersion: v1
kind: Namespace
metadata:
  name: lasthop
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: lasthop, namespace: lasthop}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, delete]}
  # A WebSocket is opened by GET.
  - {apiGroups: [""], resources: [pods/exec], verbs: [create, get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lasthop}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
  # With `list` as well, lasthop finds a Service or a pod by its address, and removes the expired pods of killed runs.
  - {apiGroups: [""], resources: [pods, services], verbs: [get]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: lasthop, namespace: lasthop}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lasthop}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: lasthop}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: lasthop}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lasthop}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: lasthop}]
