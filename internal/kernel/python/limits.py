"""Every limit that a kernel enforces. docs/reference/limits.md lists them."""

OUTPUT_BYTES = 16 << 10  # maxOutput in output.go
SCREEN_BYTES = 64 << 10  # how far back in the output the cursor can go
SCREEN_LINES = 200
VIEW_BYTES = 15 << 10  # of the lines that workspace.read and workspace.search show
LINE_CHARS = 1000  # of each of those
TEXT_CHARS = 64 << 20  # that workspace.read returns, and that workspace.replace edits
MATCHES = 1000  # unless workspace.search is given another limit
COMMAND_BYTES = 16 << 20  # of the output of workspace.run
COMMAND_MARGIN_SECONDS = 2.0  # of a cell's budget, left over when workspace.run times out
SPEECH_BYTES = 256 << 10  # MaxSpeech in cell.go
SENDS_PER_CELL = 1000
FILES_PER_SEND = 100
PATHS_BYTES = 32 << 10  # of those files, as JSON
PATH_CHARS = 400  # of a picture's name
PICTURES_PER_CELL = 20  # attachment.MaxPerMessage in Go
PICTURE_BYTES = 64 << 20  # attachment.MaxFileBytes
FIGURE_CELLS = 10  # for which a closed figure can still be labelled or saved through pyplot
CALLS_PER_CELL = 1000  # of those that carry JSON: all but local.send and runtime.inspect
ARGUMENT_BYTES = 256 << 10
ARGUMENT_DEPTH = 100
FINISH_BYTES = 128 << 10
EVERY_SECONDS = (0.01, 366 * 24 * 3600)
CHECKS_REMEMBERED = 1000
WAIT_SECONDS = 10 * 365 * 24 * 3600
INSTALL_SECONDS = 7260.0  # beside the cell's budget: over twice packages.Timeout in Go
PROGRAM_SECONDS = 3600.0  # beside the cell's budget, while a tool's program is down
# The calls during which a cell's budget stands still, and for how long.
UNCOUNTED_SECONDS = {"runtime.install": INSTALL_SECONDS, "tools.wait": PROGRAM_SECONDS}
REASON_CHARS = 1000
NOTES = 10
NOTE_CHARS = 1000
UNCONNECTED_SOCKETS = 512  # where a cell has a network and no loopback of its own
RELAYED_CONNECTIONS = 512  # to listed names, at once
REQUEST_HEAD_BYTES = 256 << 10  # of plain HTTP to a listed name, and of TLS's first message
NAMES_REMEMBERED = 10_000
CONNECTIONS_LOGGED = 500  # of each status, in one result
CONNECTIONS_TOLD = 5  # to the model, in one note
JOBS = 256  # that are followed at once
COMMAND_CHARS = 200  # of a job's
JOB_OUTPUT_BYTES = 2 << 10  # the end of each of its streams, in the wake
JOB_OUTPUTS = 10  # maxToldOutputs in internal/agent
PIPE_BYTES = 64 << 20  # of a job's unread output, that is held in memory or in a snapshot

# The longest message from the runner: speech in which every byte needs a six-byte escape.
REPORT_BYTES = 7 * SPEECH_BYTES

STOP_REPEAT_SECONDS = 0.5  # how long a stopped cell may clean up before it is stopped again
STOP_GRACE_SECONDS = 2.0  # and before the kernel is killed
UNACKNOWLEDGED_SECONDS = 24 * 3600.0

# The worker limits a snapshot's time and total size.
SNAPSHOT_GRACE_SECONDS = 10.0  # how long a snapshot that is over its time may take to stop
# For one call of a class's own pickling code: at first, and if its objects cannot do without it.
SNAPSHOT_HOOK_SECONDS = (2.0, 20.0)
SNAPSHOT_SECTION_BYTES = 32 << 10  # a pickle or buffer of this size is stored on its own
SNAPSHOT_INLINE_BYTES = 256 << 10  # a smaller snapshot needs no spool
SNAPSHOT_DEPTH = 8000  # in calls, of which a level of nesting takes two to four
SNAPSHOT_NAMES = 1000  # maxNames in snapshot.go
NAME_CHARS = 100  # a quarter of maxNameBytes
LOSS_NAMES = 200  # in one list of what did not come back
LOSS_REASONS = 20
LOSS_NOTE_CHARS = 16_000
