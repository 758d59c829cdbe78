version: "2"

run:
  timeout: 60m # The first run compiles the Temporal server.

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/dormouse/dormouse]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - intrange
    - makezero
    - modernize
    - nilerr
    - nolintlint
    - reassign
    - revive
    - rowserrcheck
    - testifylint
    - thelper
    - unconvert
    - usestdlibvars
    - usetesting
    - wastedassign

  exclusions:
    presets: [std-error-handling] # Close, Remove and printing.

  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    testifylint:
      disable: [require-error, float-compare] # A test may go on after a wrong error, to show more.
    thelper:
      test: { begin: false } # The functions in a table of cases are tests, not helpers.
      tb: { name: false }

    # Imports point one way. docs/architecture.md draws the layers.
    depguard:
      rules:
        only-the-engine-has-the-server:
          files: ["$all", "!**/internal/engine/**"]
          deny:
            - { pkg: go.temporal.io/server, desc: only internal/engine imports the Temporal server }
            - { pkg: github.com/temporalio/ui-server, desc: only internal/engine imports the Web UI }
        only-cmd-has-the-engine:
          files: ["$all", "!**/cmd/dormouse/**", "!**/internal/engine/**"]
          deny:
            - pkg: github.com/dormouse/dormouse/internal/engine
              desc: it compiles the Temporal server; tests run one with internal/testkit/testenv
        only-worker-and-cmd-name-a-store:
          files:
            - "$all"
            - "!$test"
            - "!${base-path}/{cmd,worker,bench,examples,internal/app/backend}/**"
          deny:
            - { pkg: github.com/dormouse/dormouse/store/sqlite, desc: use store.Store }
            - { pkg: github.com/dormouse/dormouse/store/mongo, desc: use store.Store }
        only-tests-have-testenv:
          files: ["$all", "!$test", "!${base-path}/{bench,e2e}/**", "!**/*test/*.go"]
          deny:
            - { pkg: github.com/dormouse/dormouse/internal/testkit/testenv, desc: it is for tests and benchmarks }
        api:
          files: ["${base-path}/api/**", "!$test"]
          deny:
            - { pkg: github.com/dormouse/dormouse, desc: api imports nothing of ours }
        starter:
          files: ["${base-path}/starter/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/dormouse/dormouse/api$
            - github.com/dormouse/dormouse/store$
            - github.com/dormouse/dormouse/internal/agent/inbox$
          deny:
            - { pkg: github.com/dormouse/dormouse, desc: "starter imports only api, store and the inbox" }
        workflows:
          files: ["${base-path}/workflows/**", "!$test"]
          deny:
            - { pkg: github.com/dormouse/dormouse/worker, desc: imports point down }
            - { pkg: github.com/dormouse/dormouse/starter, desc: imports point down }
        activities:
          files: ["${base-path}/activities/**", "!$test"]
          deny:
            - { pkg: github.com/dormouse/dormouse/worker, desc: imports point down }
            - { pkg: github.com/dormouse/dormouse/workflows, desc: imports point down }
            - { pkg: github.com/dormouse/dormouse/starter, desc: imports point down }
        below-activities:
          files:
            - "${base-path}/internal/{agent,chain,react,inbox}/**"
            - "${base-path}/{llm,prompt,delivery,tools,store,api}/**"
            - "!$test"
          deny:
            - { pkg: go.temporal.io, desc: nothing below activities imports Temporal }
            - { pkg: github.com/dormouse/dormouse/worker, desc: imports point down }
            - { pkg: github.com/dormouse/dormouse/workflows, desc: imports point down }
            - { pkg: github.com/dormouse/dormouse/activities, desc: imports point down }
            - { pkg: github.com/dormouse/dormouse/starter, desc: imports point down }
        parts:
          files: ["${base-path}/{llm,prompt,delivery,tools,store}/**", "!$test"]
          deny:
            - { pkg: github.com/dormouse/dormouse/internal/agent, desc: imports point down }
            - { pkg: github.com/dormouse/dormouse/internal/chain, desc: imports point down }
            - { pkg: github.com/dormouse/dormouse/internal/react, desc: imports point down }
        only-cmd-has-a-terminal-and-settings:
          files: ["$all", "!$test", "!${base-path}/{cmd,bench}/**"]
          deny:
            - { pkg: github.com/dormouse/dormouse/internal/app/config, desc: a library takes its settings as arguments }
            - { pkg: github.com/dormouse/dormouse/internal/engine/daemon, desc: a library starts no engine }
            - { pkg: github.com/dormouse/dormouse/internal/render, desc: a library prints nothing }
