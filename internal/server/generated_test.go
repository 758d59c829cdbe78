package server

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

// generatedProgram uses nothing of ours but the client that is generated beside it.
const generatedProgram = `
import io, sys
from shop import AuthenticatedClient
from shop.api.sessions import get_file, get_result, list_events, list_sessions, start_turn
from shop.models import Context, Speech, TurnForm, TurnInput
from shop.types import File

url, token, session, model = sys.argv[1:]
client = AuthenticatedClient(url, token, raise_on_unexpected_status=True, httpx_args={"trust_env": False})

turn = TurnInput(prompt="Shout it.", model=model, context=Context.from_dict({"customer": "ana"}))
form = TurnForm(input_=turn, files=[File(io.BytesIO(b"hello"), "in/note.txt")])
receipt = start_turn.sync(session, client=client, body=form)
result = get_result.sync(session, client=client, run_id=receipt.run_id, wait=300)
print(result.status, result.said, get_file.sync(session, "out.txt", client=client).payload.read())

receipt = start_turn.sync(session, client=client, body=TurnInput(prompt="Thanks.", nudge=False))
print(get_result.sync(session, client=client, run_id=receipt.run_id, wait=300).notes)
print([event.text for event in list_events.sync(session, client=client) if isinstance(event, Speech)])
print([(one.context["customer"], one.spend.requests) for one in list_sessions.sync(client=client, q=session)])
print(start_turn.sync(session, client=client, body=TurnInput(agent="nobody")).error.split(":")[0])
`

func TestAClientGeneratedByAnOutsideToolRunsATurn(t *testing.T) {
	python := testenv.Setting(t, "DORMOUSE_TEST_OPENAPI_PYTHON", "a Python that has openapi-python-client")
	c := newUser(t,
		modeltest.Code("text = open('in/note.txt').read().upper()\nopen('out.txt', 'w').write(text)\nawait local.send(text)"),
		modeltest.Text("Done."), modeltest.Text("You are welcome."))
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "openapi.json"), []byte(c.call("GET", "/v1/openapi.json", "").body), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(`{"post_hooks": []}`), 0o600)) // They only format the code.
	run := func(args ...string) string {
		cmd := exec.CommandContext(c.ctx, python, args...)
		cmd.Dir = dir
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", output)
		return string(output)
	}

	run("-m", "openapi_python_client", "generate", "--path", "openapi.json", "--config", "config.json", "--meta", "none", "--output-path", "shop", "--fail-on-warning")
	assert.Equal(t, "completed ['HELLO'] b'HELLO'\nYou are welcome.\n['HELLO']\n[('ana', 3)]\nagent\n", run("-c", generatedProgram, listenURL, token, c.session, c.model))
}
