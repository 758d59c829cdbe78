package agent_test

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/agent"
	"github.com/dormouse/dormouse/internal/agent/inbox"
	"github.com/dormouse/dormouse/store"
)

// gate is a command that runs until the test calls [rig.openGate].
const gate = "until [ -e gate ]; do sleep 0.02; done"

const imports = "import asyncio, multiprocessing, os, subprocess, time\nGATE = '" + gate + "'\n" +
	"def gate():\n    while not os.path.exists('gate'): time.sleep(0.02)\n"

// fallAsleep takes a step whose cell waits.
func (r *rig) fallAsleep() *agent.Sleep {
	r.Helper()
	_, in := r.generate()
	result := r.runCell(in)
	require.NotNil(r, result.Sleep, result.Observation)
	return result.Sleep
}

// checkJobs waits for the end of a job, and checks.
func (r *rig) checkJobs(sleep *agent.Sleep) agent.CheckResult {
	r.Helper()
	_, err := r.WatchJobs(r.ctx, r.run, struct{}{})
	require.NoError(r, err)
	checked, err := r.Check(r.ctx, r.run, agent.CheckInput{Execution: sleep.Execution, Number: int(r.row().Head)})
	require.NoError(r, err)
	return checked
}

// sleepOn does what the workflow does until the wait is over.
func (r *rig) sleepOn(sleep *agent.Sleep) {
	r.Helper()
	require.True(r, sleep.HasJobs)
	checked := r.checkJobs(sleep)
	for checked.WakeText == "" && !checked.JobsEndWait {
		require.True(r, checked.HasJobs, "it would sleep for ever")
		checked = r.checkJobs(sleep)
	}
	wake := sleep.JobsMessage()
	if checked.WakeText != "" {
		wake = sleep.ConditionMessage(checked)
	}
	delivered, err := r.Deliver(r.ctx, r.run, agent.DeliverInput{Messages: []inbox.Message{wake}})
	require.NoError(r, err)
	r.inbox = delivered.Unread
}

// toldOfJobs returns the messages on jobs that the model has read.
func (r *rig) toldOfJobs() (text string) {
	for _, message := range bodies[store.UserMessage](r) {
		if message.Source == store.SourceJob {
			text += message.Text
		}
	}
	return text
}

func (r *rig) hibernates() bool {
	require.NoError(r, r.Workbench.Hibernate(r.ctx))
	return !r.Workbench.Lives(r.row().Kernel)
}

func TestJobKeepsItsKernelAndItsEndWakes(t *testing.T) {
	tests := map[string]struct {
		start, told, then, gives string
		// unsavable means that the next cell needs the kernel that had the job.
		unsavable bool
	}{
		"workspace.start": {
			start: "job = workspace.start(GATE + '; echo built; exit 3')\nawait runtime.wait(until=job)",
			told:  "^Your process `until .*exit 3` has ended with exit status 3. Its output ends:\nbuilt$",
			then:  "job.returncode, job.ok, job.output", gives: `(3, False, 'built\n')`,
		},
		"pipes that nobody reads": {
			start: "p = subprocess.Popen('seq 200000; seq 50000 >&2; ' + GATE, shell=True, stdout=-1, stderr=-1, text=True)\n" +
				"first = p.stdout.readline()\nawait runtime.wait(until=p)",
			told: "(?s)exit status 0.*\n200000\n.*\n50000$",
			then: "(first + p.stdout.read()).split() == [str(n + 1) for n in range(200000)], len(p.communicate()[1].split()), p.wait()", gives: "(True, 50000, 0)",
		},
		"a pipeline, and the last of a list": {
			start: "a = subprocess.Popen(['seq', '200000'], stdout=-1)\nb = subprocess.Popen(GATE + '; wc -l', shell=True, stdin=a.stdout, stdout=-1)\n" +
				"await runtime.wait(until=[a, b])",
			told: "(?s)`seq 200000` has ended.*200000$", then: "int(b.stdout.read())", gives: "200000",
		},
		"a condition": {
			start: "p = subprocess.Popen(GATE + '; exit 4', shell=True)\nawait runtime.wait(until=lambda: p.poll() is not None, every=86400)",
			told:  "exit status 4", then: "p.returncode", gives: "4",
		},
		"a condition that its failure leaves false": {
			start: "subprocess.Popen(GATE + '; kill $$', shell=True)\nawait runtime.wait(until=lambda: False, every=86400)",
			told:  `died of signal 15 \(terminated\)`, then: "1", gives: "1",
		},
		"an orphan that prints much": {
			start: "os.system(f'({GATE}; seq 200000) &')\nawait runtime.wait()",
			told:  "(?s)have printed:\n1\n.*\n200000$", then: "1", gives: "1",
		},
		"asyncio": {
			start: "p = await asyncio.create_subprocess_shell('seq 200000; ' + GATE, stdout=-1)\nawait runtime.wait(until=p)",
			told:  "(?s)exit status 0.*\n200000$", then: "p.returncode, len((await p.stdout.read()).split())", gives: "(0, 200000)", unsavable: true,
		},
		"multiprocessing": {
			start: "p = multiprocessing.get_context('fork').Process(target=gate, name='gate')\np.start()\nawait runtime.wait(until=p)",
			told:  "gate` has ended with exit status 0", then: "p.exitcode", gives: "0", unsavable: true,
		},
		"a busy pool": {
			start: "from concurrent.futures import ProcessPoolExecutor as Pool\npool = Pool(2, multiprocessing.get_context('fork'))\n" +
				"task = pool.submit(gate)\nawait runtime.wait()",
			told: "^Your process `the tasks of a process pool` has ended.$", then: "task.done()", gives: "True", unsavable: true,
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, cells(imports+test.start, "print(("+test.then+"))"+nap)...)
			sleep := r.fallAsleep()
			require.False(t, r.hibernates())
			r.restart()
			r.openGate()
			r.sleepOn(sleep)
			if !test.unsavable {
				require.True(t, r.hibernates())
			}
			assert.Equal(t, test.gives+"\nYielded: wait", r.step())
			assert.Regexp(t, test.told, r.toldOfJobs())
			assert.True(t, r.hibernates())
		})
	}
}

func TestJobThatEndsBeforeItsWaitStillWakes(t *testing.T) {
	r := newRig(t, cells(imports+"job = workspace.start('exit 5')\njob.wait()\nawait runtime.wait(until=job)", "1")...)
	r.sleepOn(r.fallAsleep())
	r.step()
	assert.Equal(t, "Your process `exit 5` has ended with exit status 5.", r.toldOfJobs())
}

func TestIdleHelpersKeepNoKernel(t *testing.T) {
	r := newRig(t, cells(imports+`
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import resource_tracker
fork = multiprocessing.get_context('fork')
pool, executor = fork.Pool(2), ProcessPoolExecutor(2, fork)
pool.map(abs, [1]), list(executor.map(abs, [1])), resource_tracker.ensure_running(), subprocess.run('true')
await runtime.wait()`)...)
	assert.False(t, r.fallAsleep().HasJobs)
	assert.True(t, r.hibernates())
	assert.Empty(t, bodies[store.Jobs](r))
}

func TestEndThatWakesNobodyIsSavedAndToldLater(t *testing.T) {
	r := newRig(t, cells(imports+"workspace.start(GATE + '; echo kept > out')\nawait runtime.wait(until=lambda: False, every=86400)", "open('out').read()")...)
	sleep := r.fallAsleep()
	r.openGate()
	assert.Equal(t, agent.CheckResult{}, r.checkJobs(sleep))
	assert.True(t, r.hibernates())

	r.moveHost()
	assert.Equal(t, `'kept\n'`, r.step())
	assert.Contains(t, r.toldOfJobs(), "exit status 0")
}

func TestLostJobIsToldOnceAndDiesWithItsKernel(t *testing.T) {
	r := newRig(t, cells(imports+"job = workspace.start('echo began; touch began; sleep 999')\nwhile not os.path.exists('began'): time.sleep(0.01)\n"+
		"open('pids', 'w').write(f'{os.getppid()} {job.pid}')\nawait runtime.wait(until=job)", "job.lost, job.output", "job.wait()")...)
	sleep := r.fallAsleep()
	var pids []int
	for field := range strings.FieldsSeq(r.read("pids")) {
		pid, err := strconv.Atoi(field)
		require.NoError(t, err)
		pids = append(pids, pid)
	}
	require.NoError(t, syscall.Kill(pids[0], syscall.SIGKILL))
	r.sleepOn(sleep)

	assert.Equal(t, `(True, 'began\n')`, r.step())
	assert.Regexp(t, "^These child processes were running, and no longer are: `echo began; touch began; sleep 999`. [^`]*$", r.toldOfJobs())
	assert.Contains(t, r.step(), "was lost with its Python process")
	r.eventually("the job has died", func() bool {
		stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pids[1]) + "/stat")
		return !strings.Contains(string(stat), ") S ")
	})
}

func TestJobIsKilledAtItsLimit(t *testing.T) {
	r := newRig(t, cells("job = workspace.start('sleep 999')\nawait runtime.wait(until=lambda: False, every=86400)", "job.returncode")...)
	r.bench.MaxJobTime = time.Millisecond
	r.restart()
	r.sleepOn(r.fallAsleep())
	assert.Equal(t, "-9", r.step())
	assert.Equal(t, "Your process `sleep 999` was killed unfinished, as it had run for the limit of 1ms.", r.toldOfJobs())
}

func TestJobOutlivesALaterTimeoutButNotItsTurn(t *testing.T) {
	r := newRig(t, cells("job = workspace.start('sleep 999')", "workspace.start('sleep 998').wait()", "job.poll()", "1", "2")...)
	r.step()
	r.budget = 100 * time.Millisecond
	assert.Contains(t, r.step(), "outran its budget")
	r.budget = time.Hour
	assert.Equal(t, "(executed with no output)", r.step())
	require.False(t, r.hibernates())

	r.settle(0)
	require.True(t, r.hibernates())
	r.run.ID = "next"
	_, err := r.Open(r.ctx, r.run, agent.OpenInput{})
	require.NoError(t, err)
	assert.Regexp(t, "^1\nNote: These child processes were running, and no longer are: `sleep 999`. [^`]*$", r.step())
	assert.Equal(t, "2", r.step())
}

func TestOutdatedKernelKeepsItsJobsUntilTheNextCell(t *testing.T) {
	r := newRig(t, cells(imports+"job, other = workspace.start(GATE), workspace.start('sleep 999')\nawait runtime.wait(until=job)", "job.returncode")...)
	sleep := r.fallAsleep()
	old := r.row().Kernel
	require.NoError(t, os.Remove(filepath.Join(r.bench.Dir, "kernels", "live", old, "fingerprint")))
	r.openGate()
	r.sleepOn(sleep)

	assert.Regexp(t, "^0\nNote: These child processes were running, and no longer are: `sleep 999`", r.step())
	assert.Contains(t, r.toldOfJobs(), "exit status 0")
	assert.False(t, r.Workbench.Lives(old))
}

func TestJobThatACellTerminatesWakesNobody(t *testing.T) {
	for name, end := range map[string]string{
		"a timer":     "p = subprocess.Popen(['sleep', '999'])\np.terminate()\nawait runtime.wait(3600)",
		"a condition": "p = workspace.start(['sleep', '999'])\np.terminate()\nawait runtime.wait(until=lambda: False)",
		"asyncio":     "p = await asyncio.create_subprocess_exec('sleep', '999')\np.kill()\nawait runtime.wait(3600)",
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, cells(imports+end)...)
			assert.Equal(t, agent.CheckResult{}, r.checkJobs(r.fallAsleep()))
			assert.True(t, r.hibernates())
		})
	}
}

// snapshotFails is a store whose worker dies before each snapshot is in it.
type snapshotFails struct{ store.Store }

func (snapshotFails) SaveSnapshot(context.Context, store.Fence, store.Snapshot, [][]byte) error {
	return io.ErrClosedPipe
}

func TestCancelEndsTheJobsOfACheckThatWasNotSaved(t *testing.T) {
	r := newRig(t, cells(imports+"workspace.start(GATE), workspace.start('sleep 999')\nawait runtime.wait()")...)
	sleep := r.fallAsleep()
	r.openGate()
	_, err := r.WatchJobs(r.ctx, r.run, struct{}{})
	require.NoError(t, err)
	sound := r.Store
	r.Store = snapshotFails{sound}
	_, err = r.Check(r.ctx, r.run, agent.CheckInput{Execution: sleep.Execution, Number: 1})
	require.ErrorIs(t, err, io.ErrClosedPipe)

	r.Store = sound
	r.cancel()
	assert.True(t, r.hibernates())
}
