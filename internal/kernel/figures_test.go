package kernel_test

import (
	"fmt"
	"image/png"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/kernel"
	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestFigureIsSavedOnceAndItsPathIsShown(t *testing.T) {
	t.Parallel()
	python := testenv.SciencePython(t)
	s := startWith(t, kernel.Config{Dir: t.TempDir(), Python: python})
	workspace := filepath.Join(s.dir, "workspaces", "alice")
	earlier := filepath.Join(workspace, "figure-1.png")
	require.NoError(t, os.WriteFile(earlier, []byte("from an earlier kernel"), 0o600))

	assert.Equal(t, "False", s.eval(t, "import sys\n'matplotlib' in sys.modules"))
	s.eval(t, "import matplotlib\nmatplotlib.use('TkAgg')\nimport matplotlib.pyplot as plt\nplt.rc('figure', figsize=(1, 1))")

	last := 1
	for _, tc := range []struct {
		name, code string
		figures    int
	}{
		{"show", "plt.plot([1]); plt.show()", 1},
		{"show in a loop", "for n in 1, 2: plt.plot([n]); plt.show(block=False)", 2},
		{"left open", "plt.plot([1]);", 1},
		{"the last value", "fig, ax = plt.subplots()\nfig", 1},
		{"the last value in a later cell", "ax.plot([2])\nfig", 1},
		{"every way at once", "fig, _ = plt.subplots()\nfig.show(); display(fig); plt.show()\nfig", 1},
		{"without pyplot", "fig = matplotlib.figure.Figure()\nfig.text(0, 0, 'a')\nfig", 1},
		{"pandas", "import pandas\npandas.Series([1]).plot();", 1},
		{"before a wait", "plt.plot([1])\nawait runtime.wait()", 1},
		{"a GUI backend", "matplotlib.use('QtAgg'); plt.ion(); plt.plot([1]);", 1},
		{"saved by the cell", "plt.plot([1]); plt.savefig('mine.png'); plt.show()", 0},
		{"saved, cleared and drawn again", "plt.plot([1]); plt.savefig('mine.png'); plt.clf(); plt.plot([2]);", 1},
		{"closed", "plt.plot([1]); plt.close()", 0},
		{"empty", "plt.figure();", 0},
	} {
		t.Run(tc.name, func(t *testing.T) {
			outcome := s.run(t, tc.code)
			var want strings.Builder
			for range tc.figures {
				last++
				fmt.Fprintf(&want, "[figure saved: figure-%d.png]\n", last)
			}
			assert.Equal(t, want.String(), outcome.Output, "%+v", outcome)
			assert.Empty(t, outcome.Error)
			assert.NoFileExists(t, filepath.Join(workspace, fmt.Sprintf("figure-%d.png", last+1)))
		})
	}

	file, err := os.Open(filepath.Join(workspace, fmt.Sprintf("figure-%d.png", last)))
	require.NoError(t, err)
	_, err = png.Decode(file)
	require.NoError(t, err)
	require.NoError(t, file.Close())
	kept, err := os.ReadFile(earlier)
	require.NoError(t, err)
	assert.Equal(t, "from an earlier kernel", string(kept))

	assert.Regexp(t, `\[figure saved: /.*/alice/figure-\d+\.png\]`, s.eval(t, "%mkdir sub\n%cd sub\nplt.plot([1]);"))

	broken := s.run(t, `plt.title(r"$\nope$");`)
	require.Len(t, broken.Notes, 1)
	assert.Contains(t, broken.Notes[0], "A figure could not be saved")

	endless := cell("class Slow(matplotlib.artist.Artist):\n  def draw(self, _):\n    while True: pass\nplt.ioff(); plt.figure().add_artist(Slow());")
	endless.Budget = patience / 60
	assert.Equal(t, kernel.OverBudget, s.runCell(t, endless).Status)
	assert.Equal(t, "[]", s.eval(t, "plt.get_fignums()"))
}
