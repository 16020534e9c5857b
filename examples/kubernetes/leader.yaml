# Two replicas of the `lead` example, one of which leads. Build your own image of it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: leader
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: leader
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, patch, watch, list, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: leader
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: leader
subjects:
  - kind: ServiceAccount
    name: leader
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: leader
spec:
  replicas: 2
  selector:
    matchLabels:
      app: leader
  template:
    metadata:
      labels:
        app: leader
    spec:
      serviceAccountName: leader
      containers:
        - name: leader
          image: lead:1
          env:
            - name: LOCK_URL
              value: "kubernetes:"
            # With no prefix, the key `scheduler` is the Lease `scheduler`.
            - name: LOCK_NAMESPACE
              value: ""
            - name: LOCK_OWNER
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
