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

    # Imports point down the list in docs/architecture.md. Each "below" rule keeps one layer from
    # all that are under it. Tests may reach up, to build what they test.
    depguard:
      rules:
        below-render:
          files: ["$all", "!$test", "!${base-path}/{cmd,bench,examples}/**", "!${base-path}/internal/{render,testkit}/**"]
          deny: [{ pkg: github.com/dormouse/dormouse/internal/render, desc: imports point down }]
        below-app:
          files: ["$all", "!$test", "!${base-path}/{cmd,bench,examples}/**", "!${base-path}/internal/{render,app,testkit}/**"]
          deny: [{ pkg: github.com/dormouse/dormouse/internal/app, desc: imports point down }]
        below-server:
          files: ["$all", "!$test", "!${base-path}/{cmd,bench,examples}/**", "!${base-path}/internal/{render,app,server,testkit}/**"]
          deny: [{ pkg: github.com/dormouse/dormouse/internal/server, desc: imports point down }]
        below-engine:
          files: ["$all", "!$test", "!${base-path}/{cmd,bench,examples}/**", "!${base-path}/internal/{render,app,server,engine,testkit}/**"]
          deny: [{ pkg: github.com/dormouse/dormouse/internal/engine, desc: imports point down }]
        below-data:
          files: ["$all", "!$test", "!${base-path}/{cmd,bench,examples}/**", "!${base-path}/internal/{render,app,server,engine,data,testkit}/**"]
          deny: [{ pkg: github.com/dormouse/dormouse/internal/data, desc: imports point down }]
        below-worker:
          files: ["$all", "!$test", "!${base-path}/{cmd,bench,examples,worker}/**", "!${base-path}/internal/{render,app,server,engine,data,testkit}/**"]
          deny: [{ pkg: github.com/dormouse/dormouse/worker, desc: imports point down }]
        below-workflows:
          files: ["$all", "!$test", "!${base-path}/{cmd,bench,examples,worker,workflows}/**", "!${base-path}/internal/{render,app,server,engine,data,testkit}/**"]
          deny: [{ pkg: github.com/dormouse/dormouse/workflows, desc: imports point down }]
        below-activities:
          files: ["$all", "!$test", "!${base-path}/{cmd,bench,examples,worker,workflows,activities}/**", "!${base-path}/internal/{render,app,server,engine,data,testkit}/**"]
          deny: [{ pkg: github.com/dormouse/dormouse/activities, desc: imports point down }]
        below-starter:
          files: ["$all", "!$test", "!${base-path}/{cmd,bench,examples,worker,workflows,activities,starter}/**", "!${base-path}/internal/{render,app,server,engine,data,testkit}/**"]
          deny: [{ pkg: github.com/dormouse/dormouse/starter, desc: imports point down }]
        below-temporal:
          files: ["$all", "!$test", "!${base-path}/{cmd,bench,examples,worker,workflows,activities,starter}/**", "!${base-path}/internal/{render,app,server,engine,data,temporal,testkit}/**"]
          deny: [{ pkg: github.com/dormouse/dormouse/internal/temporal, desc: imports point down }]
        no-temporal-below:
          files: ["$all", "!$test", "!${base-path}/{cmd,bench,examples,worker,workflows,activities,starter,seal}/**", "!${base-path}/internal/{render,app,server,engine,data,temporal,testkit}/**"]
          deny: [{ pkg: go.temporal.io, desc: what a job means does not depend on Temporal }]
        below-jobs:
          files: ["$all", "!$test", "!${base-path}/{cmd,bench,examples,worker,workflows,activities,starter}/**", "!${base-path}/internal/{render,app,server,engine,data,temporal,agent,chain,react,testkit}/**"]
          deny:
            - { pkg: github.com/dormouse/dormouse/internal/agent, desc: imports point down }
            - { pkg: github.com/dormouse/dormouse/internal/chain, desc: imports point down }
            - { pkg: github.com/dormouse/dormouse/internal/react, desc: imports point down }
        below-toolbox:
          files: ["$all", "!$test", "!${base-path}/{cmd,bench,examples,worker,workflows,activities,starter}/**", "!${base-path}/internal/{render,app,server,engine,data,temporal,agent,chain,react,toolbox,testkit}/**"]
          list-mode: lax
          allow:
            - github.com/dormouse/dormouse/internal/toolbox/secret$ # tools/mcp hides keys too.
          deny: [{ pkg: github.com/dormouse/dormouse/internal/toolbox, desc: imports point down }]
        below-job:
          files: ["$all", "!$test", "!${base-path}/{cmd,bench,examples,worker,workflows,activities,starter}/**", "!${base-path}/internal/{render,app,server,engine,data,temporal,agent,chain,react,toolbox,job,testkit}/**"]
          list-mode: lax
          allow:
            - github.com/dormouse/dormouse/internal/job/limits$ # It imports nothing of ours, and the stores and api must agree with it.
            - github.com/dormouse/dormouse/internal/job/tokens$ # Providers estimate sizes too.
          deny: [{ pkg: github.com/dormouse/dormouse/internal/job, desc: imports point down }]
        below-kernel:
          files: ["$all", "!$test", "!${base-path}/{cmd,bench,examples,worker,workflows,activities,starter}/**", "!${base-path}/internal/{render,app,server,engine,data,temporal,agent,chain,react,toolbox,job,kernel,testkit}/**"]
          deny: [{ pkg: github.com/dormouse/dormouse/internal/kernel, desc: imports point down }]
        api-is-the-bottom:
          files: ["${base-path}/api/**", "!$test"]
          list-mode: lax
          allow: # None imports anything of ours, so any package may import api.
            - github.com/dormouse/dormouse/internal/job/limits$
            - github.com/dormouse/dormouse/internal/text/keyname$
            - github.com/dormouse/dormouse/internal/text/requirement$
          deny: [{ pkg: github.com/dormouse/dormouse, desc: "api imports only limits, keyname and requirement" }]
        starter-runs-no-work:
          files: ["${base-path}/starter/**", "!$test"]
          deny:
            - { pkg: github.com/dormouse/dormouse/internal/agent$, desc: a client needs neither Python nor a model }
            - { pkg: github.com/dormouse/dormouse/internal/chain$, desc: a client needs neither Python nor a model }
            - { pkg: github.com/dormouse/dormouse/internal/react$, desc: a client needs neither Python nor a model }
        only-the-engine-has-the-server:
          files: ["$all", "!${base-path}/internal/engine/*.go"]
          deny:
            - { pkg: go.temporal.io/server, desc: only internal/engine imports the Temporal server }
            - { pkg: github.com/temporalio/ui-server, desc: only internal/engine imports the Web UI }
        only-cmd-has-the-engine:
          files: ["$all", "!${base-path}/cmd/**", "!${base-path}/internal/engine/*.go"]
          deny:
            - { pkg: github.com/dormouse/dormouse/internal/engine$, desc: it compiles the Temporal server; tests run one with testenv }
        only-cmd-has-cobra:
          files: ["$all", "!${base-path}/cmd/**"]
          deny: [{ pkg: github.com/spf13/cobra, desc: the HTTP API must be able to call the same rules }]
        only-backend-names-a-store:
          files: ["$all", "!$test", "!${base-path}/{bench,examples,internal/app/backend}/**"]
          deny:
            - { pkg: github.com/dormouse/dormouse/store/sqlite, desc: use store.Store }
            - { pkg: github.com/dormouse/dormouse/store/mongo, desc: use store.Store }
        only-tests-have-the-testkit:
          files: ["$all", "!$test", "!${base-path}/{bench,internal/testkit}/**", "!**/*test/*.go"]
          deny: [{ pkg: github.com/dormouse/dormouse/internal/testkit, desc: it is for tests and benchmarks }]
