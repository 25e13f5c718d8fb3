---
# Source: ocishim/templates/installer.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: installer
  namespace: ocishim
  labels:
    app.kubernetes.io/part-of: ocishim
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: ocishim-installer
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ocishim-installer
    spec:
      nodeSelector:
        kubernetes.io/os: linux
        ocishim/install: "true"
      tolerations:
      - effect: NoSchedule
        operator: Exists
      serviceAccountName: installer
      containers:
        - name: installer
          image: "ocishim-installer:0.4.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 10m
              memory: 48Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [SYS_CHROOT]
            seccompProfile:
              type: RuntimeDefault
            # The default profiles forbid the node's D-Bus and its files.
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
          args: # Options of `ocishim install`
            - "--name=ocishim-runtime"
            - "--prefix=/opt/ocishim"
          env:
            - name: ACTION # install, or remove
              value: install
            - name: CHECK_SECONDS
              value: "60"
            - name: CONTAINERD_CONFIG
              value: ""
            - name: DEFAULT_HANDLER
              value: "false"
            - name: DISTRIBUTION
              value: ""
            - name: NODE_COMMAND
              value: "/opt/ocishim/lib/ocishim/ocishim-runtime/ocishim"
            - name: OBSERVE_ONLY
              value: "false"
            - name: POOL
              value: ""
            - name: RESTART
              value: "auto"
            - name: RESTARTS_AT_ONCE
              value: "1"
            - name: RESTART_PAUSE_SECONDS
              value: "0"
            - name: STARTUP_TAINT
              value: ""
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          readinessProbe:
            exec:
              command: [test, -e, /host/tmp/ready]
            periodSeconds: 10
            timeoutSeconds: 5
          volumeMounts:
            # The node's Python, runtime, containerd and systemctl, and their sockets.
            - name: node
              mountPath: /host
              readOnly: true
              mountPropagation: HostToContainer # Or this pod would hold on to others' mounts.
            - name: command
              mountPath: "/host/usr/local/bin"
            - name: containerd-config
              mountPath: "/host/etc/containerd"
            - name: prefix
              mountPath: "/host/opt/ocishim"
            - name: scratch
              mountPath: /host/tmp
            - name: account
              mountPath: /host/tmp/account
              readOnly: true
      volumes:
        - name: node
          hostPath:
            path: /
        - name: command
          hostPath:
            path: "/usr/local/bin"
            type: DirectoryOrCreate
        - name: containerd-config
          hostPath:
            path: "/etc/containerd"
            type: DirectoryOrCreate
        - name: prefix
          hostPath:
            path: "/opt/ocishim"
            type: DirectoryOrCreate
        - name: scratch
          emptyDir: {}
        - name: account
          projected:
            sources:
              - serviceAccountToken:
                  path: token
              - configMap:
                  name: kube-root-ca.crt

