{{- if (include "ocishim.values" . | fromYaml).enabled -}}
# Each node's installer keeps one of these, with the node's name.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  {{- include "ocishim.metadata" (dict "name" "ocishimnodes.ocishim.internal") | nindent 2 }}
spec:
  group: ocishim.internal
  scope: Cluster
  names:
    kind: OcishimNode
    plural: ocishimnodes
    singular: ocishimnode
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status:
              type: object
              properties:
                {{- range list "pool" "daemonSet" "conflict" "installer" "version" "state" "message"
                  "isolated" "offered" "finding" "severity" "problem" "fix" }}
                {{ . }}: {type: string, maxLength: 1000}
                {{- end }}
                protected: {type: integer}
                unprotected: {type: integer}
                conditions:
                  type: array
                  maxItems: 8
                  items:
                    type: object
                    properties:
                      {{- range list "type" "status" "reason" "lastTransitionTime" }}
                      {{ . }}: {type: string, maxLength: 100}
                      {{- end }}
      additionalPrinterColumns:
        {{- range list "pool" "version" "state" "isolated" "offered" "protected" "unprotected" "finding" "conflict" }}
        - {name: {{ title . }}, jsonPath: .status.{{ . }}, type: {{ hasSuffix "protected" . | ternary "integer" "string" }}}
        {{- end }}
        - {name: Message, jsonPath: .status.message, type: string, priority: 1}
{{- end }}
