package e2e_test

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

const (
	// hugeBytes is more than a command could read, let alone hold, before the test gives up on it.
	hugeBytes = 1 << 40
	// usualCapMiB counts all that a process maps for writing, with its threads' stacks.
	usualCapMiB = 512
)

// startCapped runs a line of shell in dir, with $dormouse set. Past capMiB, Linux refuses a process
// more memory, and Go ends with a trace.
func startCapped(t *testing.T, env testenv.Env, dir string, capMiB int, line string) *testenv.Process {
	t.Helper()
	// Threads come with cores, and each has a stack.
	env = env.With("dormouse="+testenv.Binary(t), "dir="+dir, "GOMAXPROCS=2")
	return testenv.StartProgram(t, env, "sh", "-c", fmt.Sprintf(`ulimit -s 1024 && ulimit -d %d && cd "$dir" && %s`, capMiB<<10, line))
}

// pastTheLimits writes the files that the table names. Each huge one starts as text, and the rest is a hole.
func pastTheLimits(t *testing.T) (dir string) {
	t.Helper()
	dir = t.TempDir()
	write := func(name, text string) string {
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o750))
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	for _, name := range []string{"huge.txt", "huge.md", "huge.jsonl", "huge.csv", "model/config.json"} {
		require.NoError(t, os.Truncate(write(name, `{"text": "`+strings.Repeat("a", 1<<17)), hugeBytes))
	}
	const task = "{template: {name: t, user_prompt_default: '{text}'}}"
	write("chain.yaml", "name: c\ntasks: ["+task+"]")
	write("long.yaml", "name: c\ntasks: ["+strings.Repeat(task+",", 5000)+"]")
	write("profile.yaml", "agents: {a: {system_file: huge.txt}}")
	write("schema.json", `{"description": "`+strings.Repeat("a", 900_000)+`"}`)
	write("record.jsonl", `{"text": "`+strings.Repeat("a", 8<<20)+`"}`)
	write("wide.csv", strings.Repeat("a,", 1<<20)+"\n1\n")
	// Each level is ten of the one before.
	aliases := []byte("a0: &a0 [x]\n")
	for i := range 12 {
		aliases = fmt.Appendf(aliases, "a%d: &a%[1]d [%s]\n", i+1, strings.Repeat("*a"+strconv.Itoa(i)+",", 10))
	}
	write("aliases.yaml", string(aliases))
	return dir
}

func TestInputPastEachLimitIsRefusedUnderACapOnMemory(t *testing.T) {
	t.Parallel()
	u, dir := newUser(t), pastTheLimits(t)
	const fileCapMiB = 1024 // A chain's file may have 256 MiB, and a pipe's size is known only by reading.
	for name, c := range map[string]struct {
		line, want string
		capMiB     int
	}{
		"prompt":            {line: `yes | $dormouse run -`, want: "limit of 32 MiB: send less"},
		"wake":              {line: `yes | $dormouse wake s -`, want: "limit of 32 MiB: send less"},
		"line of chat":      {line: `$dormouse chat <huge.txt`, want: "limit of 32 MiB: send less"},
		"session name":      {line: `$dormouse run -s "$(head -c 100000 huge.txt)" hi`, want: "1 to 200 bytes"},
		"model":             {line: `$dormouse run --model "openai/$(head -c 100000 /dev/zero | tr '\0' a)" hi`, want: "at most 1024 bytes"},
		"context":           {line: `$dormouse run --context "k=$(head -c 100000 /dev/zero | tr '\0' a)" hi`, want: "limit of 16384"},
		"cell's budget":     {line: `$dormouse run --cell-budget 366d hi`, want: "at most 365d"},
		"step's time":       {line: `$dormouse run --step-timeout 366d hi`, want: "at most 365d"},
		"folder":            {line: `$dormouse run --dir . hi`, want: "limit of 16 GiB"},
		"handed-in file":    {line: `$dormouse run --file huge.txt hi`, want: "limit of 2 GiB"},
		"schema file":       {line: `$dormouse run --result-schema huge.txt hi`, want: "limit of 1048576 bytes"},
		"schema":            {line: `$dormouse run --result-schema schema.json hi`, want: "limit of 65536"},
		"schedule's text":   {line: `head -c 30000000 huge.txt | $dormouse schedule add s --every 1h -`, want: "limit of 65536"},
		"interval":          {line: `$dormouse schedule add s --every 366d`, want: "from 1s to 365d"},
		"cron line":         {line: `$dormouse schedule add s --cron "$(head -c 100000 huge.txt)"`, want: "at most 1024 bytes"},
		"verdict":           {line: `head -c 30000000 huge.txt | $dormouse reject say_0 --reason -`, want: "at most 262144 bytes"},
		"verdict's by":      {line: `$dormouse reject say_0 --by "$(head -c 100000 huge.txt)"`, want: "at most 1024 bytes"},
		"config":            {line: `$dormouse ls --config huge.txt`, want: "limit of 1048576 bytes"},
		"system file":       {line: `$dormouse ls --config profile.yaml`, want: "up to 256 KiB"},
		"payload keys":      {line: `$dormouse ls --payload-key-file huge.txt`, want: "limit of 65536 bytes"},
		"number of keys":    {line: `yes ` + oldKey + ` | head -n 17 | $dormouse ls --payload-key-file /dev/stdin`, want: "the limit is 16"},
		"Temporal profiles": {line: `TEMPORAL_CONFIG_FILE=huge.txt $dormouse ls --profile p`, want: "limit of 1048576 bytes"},
		"token":             {line: `$dormouse serve --listen 0 --listen-token-file huge.txt`, want: "limit of 4096 bytes"},
		"model's config":    {line: `$dormouse run --model-path model hi`, want: "limit of 16777216 bytes"},
		"chain":             {line: `yes | $dormouse chain run -`, want: "limit of 268435456 bytes", capMiB: fileCapMiB},
		"template":          {line: `$dormouse template add huge.txt`, want: "limit of 268435456 bytes", capMiB: fileCapMiB},
		"tasks":             {line: `$dormouse chain add long.yaml`, want: "want 1 to 500"},
		"aliases":           {line: `$dormouse chain run chain.yaml --vars aliases.yaml`, want: "limit of 33554432 bytes"},
		"variable":          {line: `$dormouse chain run chain.yaml --var text=@huge.txt`, want: "limit of 33554432 bytes"},
		"row":               {line: `$dormouse chain run chain.yaml --each - <huge.jsonl`, want: "limit of 67108864 bytes"},
		"row of a table":    {line: `$dormouse chain run chain.yaml --each huge.csv`, want: "limit of 67108864 bytes"},
		"columns":           {line: `$dormouse chain run chain.yaml --each wide.csv`, want: "limit of 65536 cells"},
		"concurrency":       {line: `$dormouse chain run chain.yaml --each record.jsonl --concurrency 1000000`, want: "want 1 to 128"},
		"query":             {line: `head -c 30000000 huge.txt | $dormouse react -`, want: "limit of 1048576"},
		"ReAct's steps":     {line: `$dormouse react --max-steps 201 hi`, want: "want 1 to 200"},
		"hits":              {line: `$dormouse kb search --top-k 51 gout`, want: "give 1 to 50"},
		"trajectory":        {line: `$dormouse react eval --agent-data-file huge.jsonl`, want: "limit of 67108864 bytes"},
		"knowledge text":    {line: `$dormouse kb add --kb limits huge.md`, want: "limit of 67108864 bytes"},
		"knowledge record":  {line: `$dormouse kb add --kb limits record.jsonl`, want: "limit of 1048576 bytes"},
	} {
		t.Run(name, func(t *testing.T) {
			result := startCapped(t, u.env, dir, cmp.Or(c.capMiB, usualCapMiB), c.line).Wait(t)
			require.Less(t, len(result.Stderr), 600, "%.2000s", result.Stderr)
			assert.Equal(t, 2, result.Code)
			assert.Contains(t, result.Stderr, c.want)
			assert.Empty(t, result.Stdout)
		})
	}

	t.Run("HTTP", func(t *testing.T) {
		env := testenv.NewEnv(t).With("DORMOUSE_LISTEN_TOKEN="+listenToken, "DORMOUSE_TASK_QUEUE="+u.session)
		worker := startCapped(t, env, dir, usualCapMiB, "exec $dormouse worker --listen 0 --address "+u.env.Address())
		worker.WaitReady(t)
		ready, _ := worker.Output()
		_, address, _ := strings.Cut(strings.TrimSpace(ready), "HTTP API at http://")
		require.True(t, strings.HasPrefix(address, "127.0.0.1:"), ready)

		const head = "POST /v1/sessions/s/turns HTTP/1.1\r\nHost: dormouse\r\nAuthorization: Bearer " + listenToken + "\r\n"
		assert.Contains(t, sendEndless(t, address, head+"Long: "), "431 Request Header Fields Too Large")
		assert.Regexp(t, "^413 .* limit of 1048576 bytes", sendEndless(t, address, fmt.Sprintf("%sContent-Length: %d\r\n\r\n", head, hugeBytes)))
	})
}

// sendEndless sends the start of a request and then letters, until it has the answer's status and text.
func sendEndless(t *testing.T, address, start string) string {
	t.Helper()
	conn, err := net.DialTimeout("tcp", address, testenv.Timeout)
	require.NoError(t, err)
	defer conn.Close()
	go func() {
		letters := []byte(strings.Repeat("a", 1<<16))
		for _, err := io.WriteString(conn, start); err == nil; {
			_, err = conn.Write(letters)
		}
	}()
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body) // A reset may end it.
	return response.Status + " " + string(text)
}
