dependencies:
  - type: olm.package
    value: {packageName: database, version: ">=1.0.0 <2.0.0"}
