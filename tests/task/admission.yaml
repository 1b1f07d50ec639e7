# Stand-ins for a service mesh, which adds a container to pods, and for OpenShift, which refuses
# uid 1000. Each acts on the pods that ask for its kind of node.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: mesh}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  matchConditions: [{name: meshed, expression: "object.spec.?nodeSelector.kind.orValue('') == 'meshed'"}]
  reinvocationPolicy: Never
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >
          [JSONPatch{op: "copy", from: "/spec/containers/0", path: "/spec/containers/1"},
           JSONPatch{op: "replace", path: "/spec/containers/1/name", value: "proxy"}]
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: mesh}
spec: {policyName: mesh}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: constraint}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  validations:
    - expression: "object.spec.?nodeSelector.kind.orValue('') != 'constrained'"
      reason: Forbidden
      message: unable to validate against any security context constraint
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: constraint}
spec: {policyName: constraint, validationActions: [Deny]}
---
# A namespace without Pod Security, in which to see whether the two are in force yet.
{apiVersion: v1, kind: Namespace, metadata: {name: open}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: open}}
