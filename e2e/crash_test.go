package e2e_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/testkit/modeltest"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestSleeperSurvivesKillAndWakesOnItsTimer(t *testing.T) {
	modeltest.EachAPI(t, func(t *testing.T) {
		t.Parallel()
		model := modeltest.New(t, modeltest.Script(
			modeltest.Code("open('log', 'a').write('ran;')\nawait runtime.wait(8, reason='a nap')"),
			modeltest.Code("await local.send(open('log').read())"), ends))
		e := testenv.Serve(t, testenv.Options{
			Env: []string{"DORMOUSE_MODEL=p/stand-in"}, Config: "providers: {p: " + model.Config(modeltest.APIOf(t)) + "}",
		})
		u := user{t, e.Env, "alice"}
		u.sleep()

		e.Kill()
		require.Equal(t, "yielded", u.show().Status)
		require.Len(t, model.Requests(), 1)
		require.NoError(t, e.Restart())

		assert.Contains(t, model.Await(t, 2).Last().Content, "Woken by the timer: a nap")
		assert.Equal(t, "ran;\n", u.expect(0, "follow", u.session).Stdout, "the first cell ran once")
		assert.Len(t, model.Requests(), 3)
	})
}
