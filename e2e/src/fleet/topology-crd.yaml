# The fields of NodeResourceTopology v1alpha2, with their types and whether they are required.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderesourcetopologies.topology.node.k8s.io
  annotations:
    api-approved.kubernetes.io: https://github.com/kubernetes/enhancements/pull/1870
spec:
  group: topology.node.k8s.io
  scope: Cluster
  names: {kind: NodeResourceTopology, plural: noderesourcetopologies}
  versions:
    - name: v1alpha2
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          required: [zones]
          properties:
            attributes:
              type: array
              items: {type: object, required: [name, value], properties: {name: &text {type: string}, value: *text}}
            zones:
              type: array
              items:
                type: object
                required: [name, type]
                properties:
                  name: *text
                  type: *text
                  costs:
                    type: array
                    items: {type: object, required: [name, value], properties: {name: *text, value: {type: integer}}}
                  resources:
                    type: array
                    items:
                      type: object
                      required: [name, capacity, allocatable, available]
                      properties:
                        name: *text
                        capacity: &quantity {x-kubernetes-int-or-string: true, pattern: "^[0-9]+$"}
                        allocatable: *quantity
                        available: *quantity
