# Temporal dynamic config that suits agents, whose steps are short and come one after another.
# The embedded engine uses the same values; internal/engine/tuning.go gives the reason for each.
system.enableActivityEagerExecution:
  - value: true
history.transferProcessorMaxPollRPS:
  - value: 1000
history.timerProcessorMaxPollRPS:
  - value: 1000
history.timerProcessorMaxTimeShift:
  - value: 10ms
matching.numTaskqueueReadPartitions:
  - value: 1
matching.numTaskqueueWritePartitions:
  - value: 1
frontend.enableServerVersionCheck:
  - value: false
