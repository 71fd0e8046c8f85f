version: "2"

run:
  timeout: 10m
  tests: true

linters:
  default: standard
  enable:
    - bodyclose
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - makezero
    - nilnesserr
    - zerologlint
  settings:
    errorlint:
      errorf: false # %v hides a cause on purpose
  exclusions:
    generated: lax
    presets:
      - std-error-handling # Close, Flush, printing and os.Remove

formatters:
  enable:
    - gofmt
  exclusions:
    generated: lax

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
