version: "2"

run:
  allow-parallel-runners: true
  build-tags: [cluster]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - asciicheck
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - funlen
    - gocheckcompilerdirectives
    - gocognit
    - gocritic
    - intrange
    - makezero
    - misspell
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - reassign
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    depguard:
      rules:
        olm:
          deny:
            - pkg: github.com/operator-framework/operator-lifecycle-manager
              desc: davit replaces OLM, and shares only its API
            - pkg: github.com/operator-framework/operator-controller
              desc: davit replaces OLM, and shares only its API
            - pkg: github.com/operator-framework/operator-sdk
              desc: davit replaces OLM, and shares only its API
    errcheck:
      exclude-functions:
        # These keep a finding, and return it so that a remedy can be added.
        - (*github.com/davit/davit/internal/compose.report).add
        - (*github.com/davit/davit/internal/compose.report).conflict
        - (*github.com/davit/davit/internal/compose.report).doubtful
        - (*github.com/davit/davit/internal/compose.report).invalid
        - (*github.com/davit/davit/internal/compose.report).leftOut
        - (*github.com/davit/davit/internal/lint.subject).add
        # These return their receiver, which happens to be an error.
        - (*github.com/davit/davit/internal/finding.Finding).AsWarning
        - (*github.com/davit/davit/internal/finding.Finding).Because
        - (*github.com/davit/davit/internal/finding.Finding).WithRemedy
    funlen:
      lines: 80
      statements: 50
    gocognit:
      min-complexity: 30
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling # Close, Flush, Remove and printing.
    rules:
      # A table of cases is long without being hard to read.
      - path: _test\.go
        linters: [funlen, gocognit, unparam]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/davit/davit]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
