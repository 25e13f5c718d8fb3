{{- if (include "ocishim.values" . | fromYaml).enabled }}
{{- include "ocishim.check" . }}
{{- range include "ocishim.pools" . | fromYamlArray }}
{{- $writable := .observeOnly | ternary dict (include "ocishim.writable" . | fromJson) }}
{{- $strategy := .updateStrategy }}
{{- /* A node may wait for its pods or its operator, and must not hold up the others. */}}
{{- if and (not $strategy) (or .observeOnly (eq .state "absent") (eq .restart.policy "manual")) }}
{{- $strategy = dict "rollingUpdate" (dict "maxUnavailable" "100%") }}
{{- end }}
---
{{ include "ocishim.daemonSet" (dict "app" "installer" "pool" . "updateStrategy" $strategy) }}
      serviceAccountName: installer
      containers:
        - name: installer
          {{- include "ocishim.container" . | nindent 10 }}
          args: # Options of `ocishim install`
            {{- include "ocishim.options" .install | trim | nindent 12 }}
          env:
            - name: ACTION # install, or remove
              value: {{ eq .state "absent" | ternary "remove" "install" }}
            {{- range $name, $value := dict
              "DISTRIBUTION" .distribution
              "CONTAINERD_CONFIG" .containerdConfig
              "DEFAULT_HANDLER" .defaultHandler
              "RESTART" .restart.policy
              "RESTARTS_AT_ONCE" .restart.atOnce
              "RESTART_PAUSE_SECONDS" .restart.pauseSeconds
              "POOL" .name
              "OBSERVE_ONLY" .observeOnly
              "STARTUP_TAINT" .startupTaint
              "NODE_COMMAND" (printf "%s/lib/ocishim/%s/ocishim" .install.prefix .install.name)
              "CHECK_SECONDS" .checkSeconds }}
            - name: {{ $name }}
              value: {{ quote $value }}
            {{- end }}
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
            {{- with .extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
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
            {{- range $name, $path := $writable }}
            - name: {{ $name }}
              mountPath: {{ print "/host" $path | quote }}
            {{- end }}
            - name: scratch
              mountPath: /host/tmp
            - name: account
              mountPath: /host/tmp/account
              readOnly: true
      volumes:
        - name: node
          hostPath:
            path: /
        {{- range $name, $path := $writable }}
        - name: {{ $name }}
          hostPath:
            path: {{ quote $path }}
            type: DirectoryOrCreate
        {{- end }}
        - name: scratch
          emptyDir: {}
        - name: account
          projected:
            sources:
              - serviceAccountToken:
                  path: token
              - configMap:
                  name: kube-root-ca.crt
{{- end }}
{{- end }}
