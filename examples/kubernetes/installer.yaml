apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: installer
  namespace: ocishim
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
        ocishim/install: "true"
      tolerations:
        - operator: Exists # Real-time nodes are often tainted; the selector decides.
          effect: NoSchedule
      serviceAccountName: installer
      containers:
        - name: installer
          image: ocishim-installer
          args: [] # Options of `ocishim install`, such as --isolated-from=nohz_full,isolcpus
          env:
            - name: ACTION # install, or remove
              value: install
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          readinessProbe:
            exec:
              command: [test, -e, /host/tmp/ready]
            periodSeconds: 10
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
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
          volumeMounts:
            # The node's Python, runtime, containerd and systemctl, and their sockets.
            - name: node
              mountPath: /host
              readOnly: true
              mountPropagation: HostToContainer # Or this pod would hold on to others' mounts.
            - name: prefix
              mountPath: /host/opt/ocishim
            - name: containerd-config
              mountPath: /host/etc/containerd
            - name: scratch
              mountPath: /host/tmp
            - name: account
              mountPath: /host/tmp/account
              readOnly: true
      volumes:
        - name: node
          hostPath:
            path: /
        - name: prefix
          hostPath:
            path: /opt/ocishim
            type: DirectoryOrCreate
        - name: containerd-config
          hostPath:
            path: /etc/containerd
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
