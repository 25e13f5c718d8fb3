---
# Source: ocishim/templates/status.yaml
# Each node's installer keeps one of these, with the node's name.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ocishimnodes.ocishim.internal
  labels:
    app.kubernetes.io/part-of: ocishim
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
                pool: {type: string, maxLength: 1000}
                daemonSet: {type: string, maxLength: 1000}
                conflict: {type: string, maxLength: 1000}
                installer: {type: string, maxLength: 1000}
                version: {type: string, maxLength: 1000}
                state: {type: string, maxLength: 1000}
                message: {type: string, maxLength: 1000}
                isolated: {type: string, maxLength: 1000}
                offered: {type: string, maxLength: 1000}
                finding: {type: string, maxLength: 1000}
                severity: {type: string, maxLength: 1000}
                problem: {type: string, maxLength: 1000}
                fix: {type: string, maxLength: 1000}
                protected: {type: integer}
                unprotected: {type: integer}
                conditions:
                  type: array
                  maxItems: 8
                  items:
                    type: object
                    properties:
                      type: {type: string, maxLength: 100}
                      status: {type: string, maxLength: 100}
                      reason: {type: string, maxLength: 100}
                      lastTransitionTime: {type: string, maxLength: 100}
      additionalPrinterColumns:
        - {name: Pool, jsonPath: .status.pool, type: string}
        - {name: Version, jsonPath: .status.version, type: string}
        - {name: State, jsonPath: .status.state, type: string}
        - {name: Isolated, jsonPath: .status.isolated, type: string}
        - {name: Offered, jsonPath: .status.offered, type: string}
        - {name: Protected, jsonPath: .status.protected, type: integer}
        - {name: Unprotected, jsonPath: .status.unprotected, type: integer}
        - {name: Finding, jsonPath: .status.finding, type: string}
        - {name: Conflict, jsonPath: .status.conflict, type: string}
        - {name: Message, jsonPath: .status.message, type: string, priority: 1}

