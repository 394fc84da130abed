dependencies:
- type: olm.package
  value: {packageName: bank, version: ">=1.0.0"}
- type: olm.gvk
  value: {group: bank.example.com, version: v1, kind: Till}
