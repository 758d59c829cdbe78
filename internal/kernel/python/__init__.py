"""A dormouse kernel: two processes, on the standard library and, for snapshots, cloudpickle.

The supervisor talks to workers, and keeps the promises that must hold whatever a cell does. The
runner has the variables and runs the cells, so it is confined and not trusted.

Processes
    launcher         forks kernels, so that they share the cost of starting Python
    supervisor       serves workers, and runs each cell at most once. Start reading here
    running          the time limits of the cell or the snapshot that is under way
    runner_process   forks, signals and kills the runner; processes finds what cells started
    reports          checks each message of the runner
    runner           the runner's main loop
    jobs             the processes that cells leave running, which keep the kernel
    handles, pipes   the runner's objects for those, and their output between cells
    wire, limits     the messages between processes, and every limit

Running a cell
    notebook         the variables, and one cell from start to end. Start reading here
    parsing          finds the Python in what a model wrote; magics does IPython's magics
    rewrite          compiles it
    early_exit       ends a cell at runtime.wait, runtime.finish, its budget or an interrupt
    loop, output     its event loop and its standard streams
    terminal         resolves progress bars and colours in what it prints
    pictures         what it shows; figures adds matplotlib's, and pages HTML and SVG
    tracebacks       its errors as the model sees them; hints adds how to fix them
    imports          adapts a library when a cell imports it
    unpatched        keeps a cell's monkey patches from the kernel's own code

The calls in a cell
    api              `local`, and what it shares with the next two
    runtime, tools   `runtime` and `tools`
    json_values      their arguments and replies; validators carries a Pydantic class to a child
    packages         runtime.install and %pip, and the environment that cells import from
    channel          sends a call to the worker, by way of the supervisor

    The comment on `methods` in internal/agent/calls.go lists the steps to add a call.

`workspace`, whose calls stay in the cell
    workspace        the object and its manual; results has what its calls return
    commands         runs a command; background starts one as a job
    text_files       reads and writes a file as it was saved
    editing          shows its lines and replaces a piece; searching finds lines in many

Snapshots
    snapshot         takes one and restores one. Start reading here
    pack             pickles each variable apart; sections holds the bytes
    reducers         how to pickle each type, with classes, instances and builtin_types
    arrays, tensors  keep the memory that NumPy arrays share, and that PyTorch tensors do
    sets             keeps the order of sets
    rebuild          what those pickles call when they are loaded
    modules          the agent's own modules
    settings         the settings of installed modules; patches has what cells replaced in them
    environment      the working directory, os.environ and sys.path
    isolation        keeps pickling code from changing the variables, or from running for ever
    pickler, losses  finds cloudpickle; words the notes on what did not come back

    Stored pickles name things in api, background, commands, editing, environment, early_exit,
    figures, handles, modules, pack, rebuild, runtime, searching, sets, settings, snapshot, tools
    and wire. To rename one, see snapshot._keep_importable.

The sandbox
    sandbox          confines the runner, with Landlock, seccomp and limits
    namespaces       gives it a loopback, a /proc and a /dev/shm of its own
    broker           judges the system calls that seccomp refers to the supervisor, with
                     broker_files and broker_network
    seccomp, libc    one such call, and the C library
    quota            holds a session to its share of the disk

The way out of the sandbox
    broker_network   makes a cell's connections for it. Start reading here
    network_rules    where they may lead; host_files reads /etc/hosts and /etc/resolv.conf
    name_server      answers a cell's DNS
    relay            carries a connection to a listed name; relay_names holds it to that name
    connection_log   what was reached and refused, for the transcript and the model
    memory           holds all its processes together to its memory
"""

import sys

from . import unpatched

sys.meta_path.insert(0, unpatched.Finder())
