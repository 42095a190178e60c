version: "2"

run:
  tests: true
  timeout: 10m

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable:
    - gofmt
    - goimports

linters:
  default: none
  enable:
    - copyloopvar
    - depguard
    - errcheck
    - errorlint
    - forbidigo
    - gocognit
    - gocritic
    - govet
    - ineffassign
    - misspell
    - nolintlint
    - revive
    - staticcheck
    - unconvert
    - unused

  settings:
    errcheck:
      # Printing for people has no better fallback. Other errors are handled or dropped with "_ =".
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    forbidigo:
      forbid:
        - pattern: '(?i)(^|\.)(hasty|solvent|spared|relieving|deserted|unopposed|doomed|hopeless|unfunded|indebted)$'
          msg: say what the state is in the field's own words, such as hasBudget or allPeersGone
        - pattern: '(?i)(^|\.)(owed|charged|gathered)$'
          msg: name a count by what it counts, such as bytesRead or receiveWindow
    gocognit:
      min-complexity: 30 # beyond this, a comment no longer makes a function plain
    gocritic:
      enabled-checks:
        - initClause # a condition has no side effect
    nolintlint:
      require-explanation: true
      require-specific: true
      allow-unused: true # some findings exist on one platform only
    revive:
      rules:
        - name: context-as-argument
          arguments:
            - allowTypesBefore: "*testing.T,*testing.B,testing.TB,*rapid.T"
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: error-strings
        - name: errorf
        - name: exported
          arguments: [disableStutteringCheck]
        - name: file-length-limit
          arguments: [{max: 600}]
        - name: import-shadowing
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: redefines-builtin-id
        - name: superfluous-else
        - name: time-naming
        - name: unexported-return
        - name: unreachable-code
        - name: var-declaration
        - name: var-naming

    # Imports point down this list, never up (test files aside):
    # cmd, docs, testsuite, components, framework, registry, params.
    depguard:
      rules:
        docs:
          files: ["${base-path}/docs/**", "!$test", "!**/mygomca/*"] # a third party's command imports cli
          deny:
            - &cmd {pkg: github.com/gomca/gomca/cmd, desc: "imports point down the folder list"}
        testsuite:
          files: ["${base-path}/testsuite/**", "!$test"]
          deny:
            - *cmd
            - &docs {pkg: github.com/gomca/gomca/docs, desc: "imports point down the folder list"}
        components:
          files: ["${base-path}/components/**", "!$test"]
          deny:
            - *cmd
            - *docs
            - &testsuite {pkg: github.com/gomca/gomca/testsuite, desc: "imports point down the folder list"}
        framework:
          files: ["${base-path}/framework/**", "!$test"]
          deny:
            - *cmd
            - *docs
            - *testsuite
            - &components {pkg: github.com/gomca/gomca/components, desc: "imports point down the folder list"}
        registry:
          files: ["${base-path}/registry/**", "!$test"]
          deny:
            - *cmd
            - *docs
            - *testsuite
            - *components
            - &framework {pkg: github.com/gomca/gomca/framework, desc: "imports point down the folder list"}
        params:
          files: ["${base-path}/params/**", "!$test"]
          deny:
            - *cmd
            - *docs
            - *testsuite
            - *components
            - *framework
            - {pkg: github.com/gomca/gomca/registry, desc: "imports point down the folder list"}
        # The engine's packages import down this list:
        # comm, collective, p2p and rma, link and heap and match, progress and wire.
        collective:
          files: ["${base-path}/framework/internal/collective/**"]
          deny:
            - &comm {pkg: github.com/gomca/gomca/framework/comm, desc: "the engine's imports point down"}
        p2p:
          files: ["${base-path}/framework/internal/p2p/**"]
          deny:
            - *comm
            - &collective {pkg: github.com/gomca/gomca/framework/internal/collective, desc: "the engine's imports point down"}
            - &rma {pkg: github.com/gomca/gomca/framework/internal/rma, desc: "the engine's imports point down"}
        rma:
          files: ["${base-path}/framework/internal/rma/**"]
          deny:
            - *comm
            - *collective
            - &p2p {pkg: github.com/gomca/gomca/framework/internal/p2p, desc: "the engine's imports point down"}
        link:
          files: ["${base-path}/framework/internal/link/**", "${base-path}/framework/internal/heap/**"]
          deny:
            - *comm
            - *collective
            - *p2p
            - *rma
        leaves:
          files:
            - "${base-path}/framework/internal/match/**"
            - "${base-path}/framework/internal/progress/**"
            - "${base-path}/framework/internal/wire/**"
          deny:
            - *comm
            - *collective
            - *p2p
            - *rma
            - {pkg: github.com/gomca/gomca/framework/internal/link, desc: "the engine's imports point down"}
            - {pkg: github.com/gomca/gomca/framework/internal/heap, desc: "the engine's imports point down"}
        coll:
          files: ["${base-path}/framework/coll/**"]
          deny:
            - *comm
            - *collective
            - *p2p
        grid:
          files: ["${base-path}/framework/grid/**", "!$test"]
          list-mode: strict
          allow: [$gostd, github.com/gomca/gomca/framework/comm$] # comm's public API alone
        value:
          files: ["${base-path}/framework/value/**", "!$test"]
          list-mode: strict
          allow: [$gostd, github.com/gomca/gomca/framework/comm$, github.com/fxamacker/cbor/v2]
        topic:
          files: ["${base-path}/framework/topic/**", "!$test"]
          deny:
            - *comm
            - *collective
            - *p2p
            - *rma
            - {pkg: github.com/gomca/gomca/framework/internal/link, desc: "a topic needs no job"}
        comm:
          files: ["${base-path}/framework/comm/**", "${base-path}/framework/internal/**", "!$test"]
          deny:
            - {pkg: google.golang.org/protobuf, desc: "comm moves bytes; package value encodes"}
            - {pkg: github.com/fxamacker/cbor, desc: "comm moves bytes; package value encodes"}
        plugin-only:
          files:
            - $all
            - "!${base-path}/framework/plugin/**"
            - "!${base-path}/framework/rpc/**"
            - "!${base-path}/testsuite/bench/**" # modules of their own
            - "!${base-path}/testsuite/interop/**"
          deny:
            - {pkg: github.com/hashicorp/go-plugin, desc: "only framework/plugin imports go-plugin"}
            - {pkg: google.golang.org/grpc, desc: "only framework/plugin and framework/rpc import gRPC"}

  exclusions:
    rules:
      - linters: [errcheck]
        source: '^\s*defer [\w.]+\.Close\(\)'
      - linters: [gocognit]
        path: _test\.go
